"""The queue configuration and the settings."""
