"""What the core knows. It announces its changes as events and hints, and calls nothing above it."""
