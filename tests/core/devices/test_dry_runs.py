"""What gangs and preemption need of the device rule."""

import pytest

from shim.model.resources import DEVICES_SUFFIX
from shim.model.rules import PodClaim
from tests.support.devices import Bench, allocated, claim, cluster, device, gpus, has, pool, want


@pytest.fixture
def bench():
    return Bench(*cluster(n1=gpus(2)), claim("wanted", want(2)))


def running(bench, name, *devices, users):
    bench.apply(allocated(claim(name), "n1", *devices, users=users))
    return [bench.place(bench.ask(user, name), "n1") for user in users]


def evict(bench, ask):
    bench.lift(ask)
    bench.plugin.set_cleaned_up(ask, True)


def picked(found):
    return [result.device for grant in found[1].claims for result in grant.allocation.devices.results]


def test_a_shared_claim_is_freed_only_with_its_last_user(bench):
    first, second = running(bench, "c", "g0", users=["a", "b"])
    asker = bench.ask("p", "wanted")
    assert bench.plugin.holders(asker, first.node) == [first, second]
    assert bench.plugin.sharers(first) == [second]
    evict(bench, first)
    assert bench.find(asker) is None
    evict(bench, second)
    assert picked(bench.find(asker)) == ["g0", "g1"]
    bench.plugin.set_cleaned_up(second, False)
    assert bench.find(asker) is None


def test_a_claim_reserved_for_a_stranger_is_never_freed(bench):
    [user] = running(bench, "c", "g0", users=["a"])
    bench.apply(allocated(claim("c"), "n1", "g0", users=["a", "stranger"]))
    assert bench.plugin.sharers(user) is None
    evict(bench, user)
    assert bench.find(bench.ask("p", "wanted")) is None


def test_a_preemptor_holds_devices_that_its_victim_still_has(bench):
    [victim] = running(bench, "c", "g0", users=["a"])
    asker = bench.ask("p", "wanted")
    evict(bench, victim)
    found = bench.find(asker)
    bench.plugin.set_cleaned_up(victim, False)
    bench.place(victim, "n1")
    bench.place(asker, *found)
    bench.lift(victim)
    bench.apply(allocated(claim("c"), "n1", "g0"), claim("c"), claim("third"))
    assert bench.outbox.take() == []
    assert bench.find(bench.ask("q", "third")) is None


def test_holders_are_those_in_the_way_of_a_usable_device(bench):
    board = {"board": {"memory": 2}}
    listed = [device("whole", size=2, draws=board), device("half", size=1, draws={"board": {"memory": 1}})]
    bench.apply(
        pool("n1", [*listed, device("other", size=0)], counters=board), claim("wanted", want(1, has("size", 2)))
    )
    [overlapping] = running(bench, "a", "half", users=["a"])
    running(bench, "b", "other", users=["b"])
    assert bench.plugin.holders(bench.ask("p", "wanted"), overlapping.node) == [overlapping]


def test_placeholders_get_private_copies_of_a_claim_even_after_it_is_gone(bench):
    bench.apply(claim("model"))
    first, second, third = (bench.ask(key, PodClaim("gpu", "", "=model"), placeholder=True) for key in "abc")
    bench.plugin.apply("default/model", "ResourceClaim", None)
    assert bench.plugin.signature(first) == bench.plugin.signature(second)
    for ask in (first, second):
        bench.place(ask, *bench.find(ask))
    assert bench.find(third) is None
    assert bench.charges == {key: {"gpu" + DEVICES_SUFFIX: 1} for key in "ab"}
    bench.lift(first)
    assert picked(bench.find(third)) == ["g0"]


def test_a_placeholder_may_name_a_template_and_share_a_claim(bench):
    ask = bench.ask("p", PodClaim("own", "", "one"), "shared", placeholder=True)
    bench.apply(claim("shared"))
    assert bench.filter(ask).diagnosis().describe(ask) == "claim own: template one does not exist"
    bench.apply(claim("one") | {"kind": "ResourceClaimTemplate", "spec": {"spec": claim("one")["spec"]}})
    bench.place(ask, *bench.find(ask))
    assert len(picked(bench.find(bench.ask("q", "shared")))) == 1
    assert [record.state for record in bench.plugin.inventory()] == ["reserved"] * 2


def test_a_claim_that_is_made_again_does_not_hold_what_was_decided_for_its_namesake():
    bench = Bench(*cluster(n1=gpus(1)), claim("c"), claim("rival"))
    ask = bench.ask("p", "c")
    bench.place(ask, *bench.find(ask))
    rival = bench.ask("q", "rival")
    assert bench.find(rival) is None
    bench.apply(claim("c", uid="another"))
    assert bench.find(rival)
