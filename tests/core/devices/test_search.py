"""Claims that defeat a naive search. Each must be settled within the first budget of steps."""

import pytest

from shim.core.plugins.devices.plugin import RETRY_SECONDS
from shim.sandbox.manifests import node, pod
from tests.support.devices import (
    Bench,
    claim,
    cluster,
    device,
    device_class,
    gpus,
    granted,
    has,
    job,
    pool,
    shareable,
    want,
)
from tests.support.rig import Rig


def islands(count, size):
    return [device(f"i{island}-{index}", island=island) for island in range(count) for index in range(size)]


def partitions(boards):
    """Boards of seven slots, each offered whole, in overlapping runs of three and two, and singly."""
    listed = [
        device(f"b{board}-{size}-{start}", size=size, draws={f"b{board}": {f"s{start + at}": 1 for at in range(size)}})
        for board in range(boards)
        for size, starts in {7: [0], 3: [0, 4], 2: [0, 2, 4], 1: range(7)}.items()
        for start in starts
    ]
    counters = {f"b{board}": {f"s{slot}": 1 for slot in range(7)} for board in range(boards)}
    return pool("n1", listed, counters=counters)


def sized(count, size):
    return want(count, has("size", size))


def outcome(inventory, *claims):
    """How many devices are granted, or the code of the refusal."""
    bench = Bench(
        device_class(), node("n1"), pool("n1", inventory) if isinstance(inventory, list) else inventory, *claims
    )
    ask = bench.ask("p", *(each["metadata"]["name"] for each in claims))
    if found := bench.find(ask):
        return sum(len(grant.allocation.devices.results) for grant in found[1].claims)
    return bench.filter(ask).diagnosis().causes[0].code


UNIQUE = [device(f"g{index}", index=index, board=index // 2) for index in range(30)]
SHARED = [shareable(f"g{index}", "10") for index in range(8)]
CASES = {
    "17 of 16": (gpus(16), [claim("c", want(17))], "no-device"),
    "17 singles of 16": (gpus(16), [claim("c", *[want()] * 17)], "devices-held"),
    "13 of islands of 12 and 13": (
        gpus(12, "a", island=0) + gpus(13, "b", island=1),
        [claim("c", want(13), same="island")],
        13,
    ),
    "14 of 15 and one in particular": (UNIQUE[:15], [claim("c", want(14), want(1, has("index", 0)))], 15),
    "16 of 15, else 2": (gpus(15), [claim("c", [want(16), want(2)])], 2),
    "twenty choices, one device short": (gpus(19), [claim("c", *[[want(2), want(1)]] * 20)], "devices-held"),
    "twelve choices that must mostly settle": (gpus(14), [claim("c", *[[want(2), want(1)]] * 12)], 14),
    "9 triples from 8 islands of 4": (
        islands(8, 4),
        [claim(f"c{index}", want(3), same="island") for index in range(9)],
        "constraint",
    ),
    "8 triples and 8 singles from 8 islands of 4": (
        islands(8, 4),
        [claim(f"c{index}", want(1 if index < 8 else 3), same="island") for index in range(16)],
        32,
    ),
    "16 distinct of 15 values": (UNIQUE, [claim("c", want(16), distinct="board")], "constraint"),
    "15 distinct singles of 15 values": (UNIQUE, [claim("c", *[want()] * 15, distinct="board")], 15),
    "17 shares where 16 fit": (SHARED, [claim("c", *[want(memory="4")] * 17)], "capacity-spent"),
    "shares that fit only as 6 + 4": (SHARED, [claim("c", *[want(memory="4")] * 8, *[want(memory="6")] * 8)], 16),
    "every slot of four boards": (partitions(4), [claim("c", sized(7, 1), sized(2, 7), sized(1, 3), sized(2, 2))], 12),
    "one slot more than eight boards have": (
        partitions(8),
        [claim("c", sized(4, 7), sized(10, 2), sized(9, 1))],
        "counter-spent",
    ),
    "nine whole boards of eight, behind singles": (
        partitions(8),
        [claim("c", sized(1, 1), sized(8, 7))],
        "counter-spent",
    ),
    "singles, then six whole boards": (partitions(8), [claim("c", sized(14, 1), sized(6, 7))], 20),
    "32 partitions of any size": (partitions(8), [claim("c", want(32))], 32),
}


@pytest.mark.parametrize(("inventory", "claims", "expected"), CASES.values(), ids=CASES)
def test_hard_claims_are_settled(inventory, claims, expected):
    assert outcome(inventory, *claims) == expected


def test_a_claim_holds_at_most_32_devices():
    assert outcome(gpus(40), claim("c", want(33))) == "claim-invalid"
    assert outcome(gpus(40), claim("c", want("all"))) == "no-device"
    assert outcome(gpus(40), claim("c", want(30), [want(3), want(2)])) == 32
    assert outcome(gpus(40), claim("a", want(30)), claim("b", want(10))) == 40


def test_list_attributes_match_by_a_common_value_and_are_distinct_when_disjoint():
    listed = [
        {"name": name, "attributes": {"roots": {"ints": roots}}}
        for name, roots in {"a": [1, 2], "b": [2, 3], "c": [3, 1], "d": [4]}.items()
    ]
    assert outcome(listed, claim("c", want(2), same="roots")) == 2
    assert outcome(listed, claim("c", want(3), same="roots")) == "constraint"
    assert outcome(listed, claim("c", want(2), distinct="roots")) == 2
    assert outcome(listed, claim("c", want(3), distinct="roots")) == "constraint"


def packing(devices, shares):
    """Shares of even sizes, on devices of odd sizes that add up to just enough."""
    sizes = [20 + 2 * index for index in range(shares)]
    each = (sum(sizes) // devices + 1) | 1
    return [shareable(f"g{index}", str(each)) for index in range(devices)], [want(memory=str(size)) for size in sizes]


def test_a_search_that_runs_out_of_steps_says_so_and_lets_others_pass():
    inventory, wants = packing(5, 19)
    rig = Rig()
    rig.apply(*cluster(n1=inventory), *job("hard", *wants), pod("plain"))
    assert "ran out of steps" in rig.reason("hard")
    assert rig.node_of("plain") == "n1"
    attempts = rig.core.cycle.attempts
    rig.advance(RETRY_SECONDS)
    assert rig.core.cycle.attempts == attempts + 1


def test_retries_continue_the_search_until_it_finds_the_answer():
    inventory, wants = packing(7, 23)
    rig = Rig()
    rig.apply(*cluster(n1=inventory), *job("hard", *wants))
    assert "ran out of steps" in rig.reason("hard")
    for _ in range(4):
        rig.advance(RETRY_SECONDS)
    assert len(granted(rig, "hard")) == len(wants)
