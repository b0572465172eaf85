"""Stranded allocations, and claims that an earlier run left half written."""

import asyncio

import pytest

from shim.dispatch.retries import ATTEMPTS
from tests.support.claims import (
    MAPPINGS,
    UNTOUCHED,
    allocated_claim,
    allocation,
    consumer,
    extended_claim,
    is_claim_status_cleared,
)

GPU_0 = allocation("gpu-0")


async def release(bench, pod, name="c"):
    claim = bench.known(name).metadata
    await bench.step.release_stranded(claim.key, claim.uid, pod["metadata"]["uid"])


async def tidy(bench):
    bench.watch()
    await bench.step.tidy(lambda pod: pod.spec.scheduler_name == "yunikorn")


def note(bench, pod, claim):
    status = {"extendedResourceClaimStatus": {"resourceClaimName": claim, "requestMappings": MAPPINGS}}
    bench.cluster.patch_status("Pod", pod, status)


@pytest.mark.parametrize("reserved", [False, True])
async def test_a_stranded_allocation_is_cleared(bench, reserved):
    pod = bench.pod("p")
    bench.add(allocated_claim("c", GPU_0, *[pod] * reserved))
    await release(bench, pod)
    assert bench.state("c") == UNTOUCHED
    assert bench.known("c").status.allocation is None


async def test_the_release_outlasts_an_outage(bench):
    pod = bench.pod("p")
    bench.add(allocated_claim("c", GPU_0))
    bench.proxy.answer("PATCH", 503, times=ATTEMPTS)
    await release(bench, pod)
    assert bench.state("c") == UNTOUCHED


async def test_an_allocation_that_another_pod_has_just_reserved_stays(bench):
    pod, other = bench.pod("p"), bench.pod("other", scheduler="another")
    bench.add(allocated_claim("c", GPU_0))
    bench.cluster.patch_status("ResourceClaim", "c", {"reservedFor": [consumer(other)]})
    await release(bench, pod)
    assert bench.state("c") == (["n1/gpu-0"], ["other"], True)


async def test_the_allocation_of_a_pod_that_has_just_been_bound_stays(bench):
    pod = bench.pod("p")
    bench.add(allocated_claim("c", GPU_0, pod))
    bench.bind("p")
    await release(bench, pod)
    assert bench.state("c") == (["n1/gpu-0"], ["p"], True)


async def test_the_allocation_of_a_pod_that_is_being_bound_stays(bench):
    pod = bench.pod("p")
    bench.add(allocated_claim("c", GPU_0, pod))
    await bench.decide("p", c=GPU_0, fresh=False).carry_out()
    await release(bench, pod)
    assert bench.state("c") == (["n1/gpu-0"], ["p"], True)


async def test_a_binding_that_begins_during_the_release_wins(bench):
    pod = bench.pod("p")
    bench.add(allocated_claim("c", GPU_0))
    await asyncio.gather(release(bench, pod), bench.decide("q", c=GPU_0, fresh=False).carry_out())
    assert bench.state("c") == (["n1/gpu-0"], ["q"], True)


async def test_a_stranded_extended_claim_is_deleted(bench):
    pod = bench.pod("p")
    bench.add(extended_claim("c", GPU_0, pod))
    await release(bench, pod)
    assert bench.cluster.list("ResourceClaim") == []


async def test_one_pending_pod_keeps_its_claim_and_is_completed_without_a_write(bench):
    bench.add(allocated_claim("c", GPU_0, bench.pod("p")))
    await tidy(bench)
    await bench.decide("p", c=GPU_0, fresh=False).carry_out()
    assert (bench.state("c"), bench.proxy.requests) == ((["n1/gpu-0"], ["p"], True), [])


async def test_pending_pods_of_ours_stop_blocking_each_other(bench):
    first, second = bench.pod("p"), bench.pod("q")
    bench.add(allocated_claim("pending", GPU_0, first, second))
    bench.add(allocated_claim("used", allocation("gpu-1"), first, bench.pod("user", nodeName="n1")))
    await tidy(bench)
    assert [bench.state(name)[1] for name in ("pending", "used")] == [["p"], ["user"]]


async def test_a_pending_pod_does_not_hold_up_the_deletion_of_its_claim(bench, controllers):
    bench.add(allocated_claim("c", GPU_0, bench.pod("p")))
    bench.cluster.delete("ResourceClaim", "c")
    await tidy(bench)
    controllers.resume()
    bench.cluster.wait_gone("ResourceClaim", "c")


@pytest.mark.parametrize("noted", [False, True])
async def test_the_extended_claim_of_a_pending_pod_is_deleted(bench, noted):
    bench.add(extended_claim("c", GPU_0, bench.pod("p")))
    if noted:
        note(bench, "p", "c")
    await tidy(bench)
    assert bench.cluster.list("ResourceClaim") == []
    assert is_claim_status_cleared(bench.cluster, "p")


async def test_a_bound_pod_keeps_only_the_extended_claim_that_it_uses(bench):
    pod = bench.pod("p", nodeName="n1")
    bench.add(extended_claim("used", GPU_0, pod))
    bench.add(extended_claim("abandoned", allocation("gpu-1"), pod))
    note(bench, "p", "used")
    await tidy(bench)
    assert [claim["metadata"]["name"] for claim in bench.cluster.list("ResourceClaim")] == ["used"]


async def test_the_claims_of_another_scheduler_are_not_touched(bench):
    first, second = (bench.pod(name, scheduler="another") for name in "pq")
    bench.add(allocated_claim("shared", GPU_0, first, second))
    bench.add(extended_claim("extended", allocation("gpu-1"), first))
    await tidy(bench)
    assert bench.proxy.count("PATCH|PUT|DELETE") == 0


async def test_a_claim_that_cannot_be_tidied_does_not_stop_the_rest(bench):
    bench.add(extended_claim("a", GPU_0, bench.pod("p")))
    bench.add(extended_claim("b", allocation("gpu-1"), bench.pod("q")))
    bench.proxy.answer("PATCH .*/a/status", 403)
    await tidy(bench)
    assert [claim["metadata"]["name"] for claim in bench.cluster.list("ResourceClaim")] == ["a"]
