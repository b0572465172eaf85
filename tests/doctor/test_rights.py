"""How missing rights are worded."""

from shim.doctor.rights import Right, spell


def test_rights_with_the_same_verbs_are_said_together():
    reads = [Right(verb, "", resource) for resource in ("pods", "nodes") for verb in ("list", "watch")]
    lease = Right("get", "coordination.k8s.io", "leases", "ns", "lock")
    assert spell([*reads, lease]) == "list/watch pods, nodes; get leases.coordination.k8s.io lock in ns"
