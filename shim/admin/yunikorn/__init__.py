"""YuniKorn's REST API, under `/ws/v1`."""
