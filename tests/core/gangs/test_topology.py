"""Task groups that keep to one value of a node label."""

from shim.sandbox.manifests import node, pod
from tests.support.devices import claim, device_class, gpus, pool, want
from tests.support.gangs import Gang, group, placed, reserved
from tests.support.rig import Rig

REQUIRED, PREFERRED = {"key": "rack"}, {"key": "rack", "mode": "Preferred"}


def racks(**cpus):
    """Each node is in the rack of its first letter."""
    return [node(name, cpu=cpu, labels={"rack": name[0]}) for name, cpu in cpus.items()]


def test_the_tightest_domain_that_fits_is_chosen():
    rig = Rig()
    rig.apply(*racks(a1=8, b1=2, b2=2, c1=2), node("bare"), *Gang("g", group(topology=REQUIRED)).pods(3))
    assert set(placed(rig, "g-")) == {"b1", "b2"}


def test_tightness_counts_free_gpus():
    rig, gang = Rig(), Gang("g", group(size=2, topology=REQUIRED))
    rig.apply(device_class(), *racks(a1=4, b1=8, c1=4), pool("a1", gpus(8)), pool("b1", gpus(5)), pool("c1", gpus(3)))
    rig.apply(claim("c0", want(2)), claim("c1", want(2)), *(gang.pod(i, claims=[f"c{i}"]) for i in range(2)))
    assert placed(rig, "g-") == {"b1": 2}


def test_members_that_share_a_claim_need_its_devices_once():
    rig, gang = Rig(), Gang("g", group(topology=REQUIRED))
    rig.apply(device_class(), *racks(a1=2, b1=8), pool("a1", gpus(8)), pool("b1", gpus(1)))
    rig.apply(claim("shared"), *gang.pods(3, claims=["shared"]))
    assert placed(rig, "g-") == {"b1": 3}


def test_a_required_domain_is_waited_for():
    rig = Rig()
    rig.apply(*racks(a1=2, b1=2), *Gang("g", group(topology=REQUIRED)).pods(3))
    assert "outside the gang's rack domain" in rig.reason("g-0")
    rig.apply(node("b1", cpu=2, labels={"rack": "a"}))
    assert placed(rig, "g-").total() == 3


def test_a_preferred_domain_is_not():
    rig = Rig()
    rig.apply(*racks(a1=2, b1=2), *Gang("g", group(topology=PREFERRED)).pods(3))
    assert placed(rig, "g-").total() == 3


def test_unequal_members_find_a_domain_that_holds_few_of_the_largest():
    rig, gang = Rig(), Gang("g", group(topology=REQUIRED))
    rig.apply(*racks(a1=4, b1=6), gang.pod(0, cpu=4), gang.pod(1), gang.pod(2))
    assert placed(rig, "g-") == {"b1": 3}


def test_later_members_keep_to_the_domain_and_hold_up_nobody_else():
    rig, gang = Rig(), Gang("g", group(topology=REQUIRED))
    rig.apply(*racks(a1=3, b1=8), *gang.pods(3))
    rig.apply(gang.pod("extra"), pod("other", cpu=1))
    assert (rig.node_of("g-extra"), rig.node_of("other")) == (None, "b1")


def test_the_reservation_is_rebuilt_in_a_domain_that_holds_the_whole_group():
    rig, gang = Rig(), Gang("g", group("driver", 1), group(topology=REQUIRED))
    rig.apply(*racks(a1=2, b1=3, c1=8), gang.pod("driver", nodeName="a1"))
    assert reserved(rig) == {"b1": 3}


def test_a_required_domain_outlasts_a_soft_timeout():
    rig, gang = Rig(), Gang("g", group(topology=REQUIRED), parameters="placeholderTimeoutInSeconds=10")
    rig.apply(*racks(a1=1, b1=2), *gang.pods(3))
    rig.advance(11)
    assert placed(rig, "g-") == {"b1": 2}
    rig.apply(pod("other", cpu=1, labels={"applicationId": "other"}))
    assert rig.node_of("other") == "a1"
    rig.apply(*racks(b2=1))
    assert placed(rig, "g-") == {"b1": 2, "b2": 1}
