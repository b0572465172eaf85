"""The admission webhook: records pods' users, routes pods to the scheduler and validates the queue configuration."""
