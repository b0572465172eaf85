"""Puts each pod where it strands the fewest devices for the work that the cluster usually sees."""
