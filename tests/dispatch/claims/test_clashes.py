"""A granted device that another claim holds."""

import asyncio

import msgspec
import pytest

from shim.dispatch.claims.reservations import Clashes
from shim.dispatch.steps import StaleDecision
from shim.model.devices import Allocation
from tests.support.claims import UNTOUCHED, allocated_claim, allocation

GPU_0 = allocation("gpu-0")


async def test_a_clash_seen_before_the_write_writes_nothing(bench):
    bench.claim("ours")
    bench.add(allocated_claim("theirs", GPU_0))
    with pytest.raises(StaleDecision, match="n1/gpu-0 was taken by claim default/theirs"):
        await bench.decide("p", ours=GPU_0).prepare()
    assert bench.proxy.requests == []


async def test_a_clash_seen_after_the_write_withdraws_ours(bench):
    bench.claim("ours")
    decision = bench.decide("p", ours=GPU_0)
    await decision.prepare()
    bench.add(allocated_claim("theirs", GPU_0))
    with pytest.raises(StaleDecision):
        await decision.settle()
    await decision.undo()
    assert [bench.state("ours"), bench.state("theirs")] == [UNTOUCHED, (["n1/gpu-0"], [], True)]


async def beside_a_rival(bench):
    """Our claim is written, and its watch has not said so yet."""
    bench.contested = True
    bench.claim("ours")
    decision = bench.decide("p", ours=GPU_0)
    settling = asyncio.create_task(decision.carry_out())
    await decision.stepped_aside.wait()
    return settling


async def test_beside_a_rival_its_late_write_is_awaited(bench):
    settling = await beside_a_rival(bench)
    bench.add(allocated_claim("theirs", GPU_0))
    with pytest.raises(StaleDecision, match="taken by claim default/theirs"):
        await settling


async def test_beside_a_rival_the_pod_goes_ahead_once_the_watch_shows_no_clash(bench):
    settling = await beside_a_rival(bench)
    bench.watch()
    await settling
    assert bench.state("ours") == (["n1/gpu-0"], ["p"], True)


async def test_a_device_is_free_again_once_its_holder_lets_go(bench):
    bench.claim("ours")
    bench.add(allocated_claim("theirs", GPU_0))
    bench.cluster.patch_status("ResourceClaim", "theirs", {"allocation": None})
    await bench.decide("p", ours=GPU_0).carry_out()
    assert bench.state("ours") == (["n1/gpu-0"], ["p"], True)


async def test_shares_of_one_device_do_not_clash(bench):
    shares = [allocation("gpu-0", shareID=f"00000000-0000-4000-8000-00000000000{index}") for index in (1, 2)]
    bench.claim("ours")
    bench.add(allocated_claim("theirs", shares[0]))
    await bench.decide("p", ours=shares[1]).carry_out()
    assert bench.state("ours") == (["n1/gpu-0"], ["p"], True)


async def test_a_claim_that_running_pods_use_does_not_give_way(bench):
    bench.add(allocated_claim("ours", GPU_0, bench.pod("user", nodeName="n1")))
    bench.add(allocated_claim("theirs", GPU_0))
    await bench.decide("p", ours=GPU_0, fresh=False).carry_out()
    assert bench.state("ours") == (["n1/gpu-0"], ["p", "user"], True)


async def test_of_two_writes_in_flight_the_first_stays(bench):
    bench.claim("a")
    bench.claim("b")
    decisions = [bench.decide("p", a=GPU_0), bench.decide("q", b=GPU_0)]
    first, second = await asyncio.gather(*(decision.carry_out() for decision in decisions), return_exceptions=True)
    assert (first, type(second)) == (None, StaleDecision)
    assert bench.state("b") == UNTOUCHED


async def test_of_two_half_written_claims_one_stays(bench):
    bench.add(allocated_claim("a", GPU_0, bench.pod("p")))
    bench.add(allocated_claim("b", GPU_0, bench.pod("q")))
    loser = bench.decide("p", a=GPU_0, fresh=False)
    with pytest.raises(StaleDecision):
        await loser.prepare()
    await bench.decide("q", b=GPU_0, fresh=False).carry_out()
    await loser.undo()
    assert [bench.state("a"), bench.state("b")] == [UNTOUCHED, (["n1/gpu-0"], ["q"], True)]


@pytest.mark.parametrize(("held", "wanted"), [(True, False), (False, True)])
def test_admin_access_clashes_with_nothing(held, wanted):
    clashes = Clashes()
    theirs, ours = (msgspec.convert(allocation("gpu-0", adminAccess=admin), Allocation) for admin in (held, wanted))
    clashes.observe("default/theirs", theirs)
    assert clashes.observe("default/ours", ours) == []
