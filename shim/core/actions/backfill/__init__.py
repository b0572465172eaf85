"""Backfill: a job that is passed over gets a reservation, which others may use if they will be gone in time."""
