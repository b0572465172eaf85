"""Waiting for devices with binding conditions."""

import asyncio

import pytest

from shim.dispatch.steps import BindFailure, StaleDecision
from tests.support.claims import (
    ATTACH_FAILED,
    ATTACHED,
    BINDING_CONDITIONS,
    UNTOUCHED,
    allocated_claim,
    allocation,
    report,
)

GPU_0, GPU_1 = (allocation(device, **BINDING_CONDITIONS) for device in ("gpu-0", "gpu-1"))


async def waiting(decision):
    await decision.prepare()
    settling = asyncio.create_task(decision.settle())
    await decision.stepped_aside.wait()
    return settling


async def test_the_pod_waits_for_every_claim(bench):
    bench.claim("a")
    bench.claim("b")
    settling = await waiting(bench.decide("p", a=GPU_0, b=GPU_1))
    assert bench.known("a").status.allocation.allocation_timestamp
    report(bench.cluster, "a", ATTACHED)
    bench.watch()
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    assert not settling.done()
    report(bench.cluster, "b", ATTACHED)
    bench.watch()
    await settling


async def test_a_failure_condition_ends_the_wait_and_the_allocation(bench):
    bench.claim("a")
    bench.claim("b")
    decision = bench.decide("p", a=GPU_0, b=GPU_1)
    settling = await waiting(decision)
    report(bench.cluster, "b", ATTACH_FAILED, "no free port")
    bench.watch()
    with pytest.raises(BindFailure, match=f"device gpu-1 of claim b reports {ATTACH_FAILED}: no free port"):
        await settling
    await decision.undo()
    assert [bench.cluster.get("ResourceClaim", name)["status"] for name in "ab"] == [{}, {}]


async def test_the_wait_times_out(bench):
    bench.restart(binding_timeout=0.05)
    bench.claim("c")
    with pytest.raises(BindFailure, match=f"in vain for device gpu-0 of claim c to report {ATTACHED}"):
        await bench.decide("p", c=GPU_0).carry_out()


async def test_the_timeout_counts_from_the_allocation_which_is_then_cleared_whoever_made_it(bench):
    bench.add(allocated_claim("c", GPU_0 | {"allocationTimestamp": "2020-01-01T00:00:00Z"}))
    decision = bench.decide("p", c=GPU_0, fresh=False)
    with pytest.raises(BindFailure, match="waited 600 s"):
        await decision.carry_out()
    await decision.undo()
    assert bench.state("c") == UNTOUCHED


async def test_a_device_that_is_ready_needs_no_wait_however_old(bench):
    bench.add(allocated_claim("c", GPU_0 | {"allocationTimestamp": "2020-01-01T00:00:00Z"}))
    report(bench.cluster, "c", ATTACHED)
    decision = bench.decide("p", c=GPU_0, fresh=False)
    await decision.carry_out()
    assert not decision.stepped_aside.is_set()


@pytest.mark.parametrize(
    ("upset", "saying"),
    [
        (lambda cluster: cluster.create(allocated_claim("theirs", allocation("gpu-0"))), "was taken"),
        (lambda cluster: cluster.delete("ResourceClaim", "c"), "being deleted"),
        (lambda cluster: cluster.patch_status("ResourceClaim", "c", {"reservedFor": None}), "no longer reserved"),
    ],
)
async def test_the_wait_ends_when_the_decision_goes_stale(bench, upset, saying):
    bench.claim("c")
    settling = await waiting(bench.decide("p", c=GPU_0))
    upset(bench.cluster)
    bench.watch()
    with pytest.raises(StaleDecision, match=saying):
        await settling


async def test_a_cancelled_wait_is_undone(bench):
    bench.claim("c")
    decision = bench.decide("p", c=GPU_0)
    (await waiting(decision)).cancel()
    await decision.undo()
    assert bench.state("c") == UNTOUCHED
