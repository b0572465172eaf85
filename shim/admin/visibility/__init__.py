"""The port that the API server calls on behalf of users, whom it has already authenticated and authorised."""
