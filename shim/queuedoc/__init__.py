"""YuniKorn's queues.yaml: reading, validation and advice."""
