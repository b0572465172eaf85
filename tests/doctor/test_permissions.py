"""How missing permissions are worded."""

from shim.doctor.permissions import Permission, spell


def test_permissions_with_the_same_verbs_are_said_together():
    reads = [Permission(verb, "", resource) for resource in ("pods", "nodes") for verb in ("list", "watch")]
    lease = Permission("get", "coordination.k8s.io", "leases", "ns", "lock")
    assert spell([*reads, lease]) == "list/watch pods, nodes; get leases.coordination.k8s.io lock in ns"
