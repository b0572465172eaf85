"""Fixtures for node groups. A conftest.py imports `mcm_kinds` and `mcm` from here."""

import pytest

from shim.sandbox.mcm import StandIn, definitions, manifests


@pytest.fixture(scope="session")
def mcm_kinds(sandbox, shared_cluster):
    """MCM's kinds, which stay from one test to the next."""
    definitions.install(sandbox.api)
    shared_cluster._built_in.update(
        ("CustomResourceDefinition", None, f"{plural}.{definitions.GROUP}") for plural in definitions.PLURALS.values()
    )
    shared_cluster._built_in.add(("APIService", None, f"{definitions.VERSION}.{definitions.GROUP}"))


@pytest.fixture
def mcm(sandbox, mcm_kinds, cluster):
    """The stand-in, at rest: call `settle()`, or let it run in a `with` block."""
    return StandIn(sandbox.api)


def roll(cluster, name, class_name, **machine):
    """Start a rolling update of a group to a new class. A long `join_seconds` keeps it rolling."""
    cluster.create(manifests.machine_class(class_name, **machine))
    cluster.patch("MachineDeployment", name, {"spec": {"template": {"spec": {"class": {"name": class_name}}}}})


def replicas(cluster, name):
    return cluster.get("MachineDeployment", name)["spec"].get("replicas", 0)


def names(cluster, kind):
    return sorted(one["metadata"]["name"] for one in cluster.list(kind))
