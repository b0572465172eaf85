"""Small queue documents, written as the one part that a test is about."""


def partition(fields):
    return f"partitions: [{{{fields}}}]"


def root(fields):
    return partition(f"queues: [{{name: root, {fields}}}]")


def queue(fields):
    """A document whose root has the one child `a`."""
    return root(f"queues: [{{name: a, {fields}}}]")


def nested(outer, inner):
    """`root.a.b.c`, where `b` sets nothing."""
    return queue(f"{outer}, queues: [{{name: b, queues: [{{name: c, {inner}}}]}}]")


def rule(fields):
    """One rule, over a leaf, an explicit parent and a parent only by having children."""
    queues = "[{name: leaf}, {name: users, parent: true}, {name: teams, queues: [{name: red}]}, {name: Mixed}]"
    return partition(f"placementrules: [{{{fields}}}], queues: {queues}")
