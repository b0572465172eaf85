"""A small cluster for the volume plugin."""

import pytest

from shim.sandbox import manifests
from tests.support import volumes
from tests.support.rig import Rig


@pytest.fixture
def rig():
    """Nodes n0 to n2, each in a zone of its own; a class of existing volumes, and one that is provisioned."""
    rig = Rig()
    rig.apply(*(manifests.node(f"n{index}", labels={volumes.ZONE: f"z{index}"}) for index in range(3)))
    rig.apply(volumes.storage_class("local"), volumes.storage_class("dynamic", volumes.DRIVER))
    return rig
