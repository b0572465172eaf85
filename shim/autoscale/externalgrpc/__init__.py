"""Serves a provider of node groups to a stock cluster-autoscaler."""
