"""Consolidate: move running pods to other nodes, so that a job which fits only in sum can start."""
