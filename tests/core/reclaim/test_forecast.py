"""What preemption would do, asked without doing it."""

import pytest

from tests.support.insight import explain, fingerprint
from tests.support.preemption import DELAY, Arena, budget, member, pod, queue


@pytest.fixture
def arena():
    arena = Arena(queue("owner", guaranteed={"vcore": 2}), queue("guest"), nodes=[3])
    arena.run(*(pod(f"g{n}", "guest", labels={"kind": "web"}) for n in range(3)))
    return arena


def forecast_for(arena, name):
    return explain(arena, f"pod/{name}")["preemption"]


@pytest.mark.parametrize("askers", [[pod("m0", "owner", 2)], [member(f"m{n}", "owner", "gang", 2) for n in range(2)]])
def test_it_foretells_the_real_search_and_changes_nothing(arena, askers):
    arena.apply(*askers)
    arena.advance(1)
    before = fingerprint(arena)
    forecast = forecast_for(arena, "m0")
    assert fingerprint(arena) == before
    assert forecast["text"] == (
        f"in {DELAY - 1} s, when its queue's delay is over, it will preempt 2 pods: "
        "queue root.owner is guaranteed 2 vcore"
    )
    assert (
        sorted(victim["name"].removeprefix("default/") for victim in forecast["victims"])
        == arena.contend()
        == ["g1", "g2"]
    )
    assert forecast_for(arena, "m0")["text"] == "already under way: room is being made for it on n1"


@pytest.mark.parametrize(
    ("objects", "objection"),
    [
        ([pod("a", "guest")], "queue root.guest has no guarantee"),
        ([pod("a", "owner", 3)], "queue root.owner is guaranteed 2 vcore and would use 3"),
        ([pod("a", "owner", preemptionPolicy="Never")], "its preemptionPolicy is Never"),
        ([pod("a", "owner", claims=["missing"])], "no other pod is in its way"),
        ([pod("a", "owner", priority=-1)], "no pod may be evicted: 3 of higher priority"),
        (
            [pod("a", "owner", 2), budget("web", 1, kind="web")],
            "evicting the 1 pod(s) that may go would not make it fit; 2 protected by disruption budget default/web",
        ),
    ],
)
def test_it_says_why_preemption_does_not_apply(arena, objects, objection):
    arena.apply(*objects)
    assert forecast_for(arena, "a")["text"] == objection
