"""The pods that wait: their order, their equivalence classes, and when an unschedulable class is tried again."""
