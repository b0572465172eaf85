"""Which pods make us wary of another scheduler, and for how long."""

import time

import msgspec
from freezegun import freeze_time

from shim.cache.rivals import MEMORY_SECONDS, Rivals
from shim.kube.objects import Pod
from shim.sandbox import manifests


def foreign(**fields):
    return msgspec.convert(manifests.pod("p", scheduler="default-scheduler", **fields), Pod)


def test_a_pod_is_a_rival_while_it_waits_for_devices_and_a_little_longer():
    with freeze_time() as clock:
        rivals = Rivals(time.monotonic)
        rivals.watched("default/plain", foreign())
        rivals.watched("default/running", foreign(claims=["gpu"], nodeName="n1"))
        assert not rivals.around

        rivals.watched("default/p", foreign(claims=["gpu"]))
        assert rivals.around
        rivals.watched("default/p", foreign(claims=["gpu"], nodeName="n1"))
        assert (rivals.around, rivals.quiet_for) == (True, 0)
        clock.tick(MEMORY_SECONDS)
        assert not rivals.around
