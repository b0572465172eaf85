"""Reclaim: a queue below its guarantee evicts pods of queues above theirs, and reserves what they free."""
