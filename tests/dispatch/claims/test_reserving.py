"""Allocating and reserving claims, and taking that back."""

import asyncio

import pytest

from shim.dispatch.steps import StaleDecision
from shim.kube.errors import ApiError, KubeError
from shim.kube.kinds import RESOURCE_CLAIM
from shim.model.devices import CHARGES_ANNOTATION, CLAIM_FINALIZER, MAX_RESERVATIONS
from shim.sandbox import manifests
from tests.support.claims import UNTOUCHED, allocated_claim, allocation, consumer
from tests.support.proxy import ALWAYS

GPU_0, GPU_1 = allocation("gpu-0"), allocation("gpu-1")
FINALIZER_WRITE, STATUS_WRITE = r"PATCH .*/resourceclaims/\w+$", r"PATCH .*/resourceclaims/\w+/status"


async def test_a_fresh_claim_takes_two_requests_and_the_mirror_learns_of_them(bench):
    bench.claim("c")
    decision = bench.decide("p", c=GPU_0)
    await decision.carry_out()
    assert bench.state("c") == (["n1/gpu-0"], ["p"], True)
    assert len(bench.proxy.requests) == 2
    assert bench.known("c").status.reserved_for[0].name == "p"
    assert not decision.stepped_aside.is_set()


async def test_the_allocation_is_written_as_granted_and_other_fields_stay(bench):
    claim = manifests.gpu_claim("c")
    claim["metadata"] |= {"finalizers": ["example.com/hold"], "labels": {"team": "a"}}
    created = bench.add(claim)
    parameters = {"unset": None, "nested": [{"unset": None}], "big": 2**53 + 1}
    granted = allocation("gpu-0")
    granted["devices"]["config"] = [{"source": "FromClass", "opaque": {"driver": "d.io", "parameters": parameters}}]
    decision = bench.decide("p", c=granted)
    await decision.carry_out()
    assert bench.cluster.get("ResourceClaim", "c")["status"]["allocation"] == granted
    await decision.undo()
    after = bench.cluster.get("ResourceClaim", "c")
    assert (after["metadata"]["finalizers"], after["metadata"]["labels"]) == (["example.com/hold"], {"team": "a"})
    assert (after["spec"], after["status"]) == (created["spec"], {})


@pytest.mark.parametrize("lost_replies", [0, 1])
async def test_a_claim_whose_parameters_were_written_with_spaces_is_protected_and_released(bench, lost_replies):
    claim = manifests.gpu_claim("c")
    claim["metadata"]["labels"] = {"team": "a"}
    claim["spec"]["devices"]["config"] = [{"opaque": {"driver": "d.io", "parameters": {"z": "<", "a": [1, 2]}}}]
    created = bench.add(claim)
    bench.proxy.drop_reply("PUT", times=lost_replies)
    decision = bench.decide("p", c=GPU_0)
    await decision.carry_out()
    assert bench.state("c") == (["n1/gpu-0"], ["p"], True)
    await decision.undo()
    after = bench.cluster.get("ResourceClaim", "c")
    assert (bench.state("c"), after["spec"], after["metadata"]["labels"]) == (UNTOUCHED, created["spec"], {"team": "a"})


@pytest.mark.parametrize("config", [[], [{"opaque": {"driver": "d.io", "parameters": {"a": [1, 2]}}}]])
@pytest.mark.parametrize("finalizers", [[], [CLAIM_FINALIZER]], ids=["new", "after a crash"])
async def test_the_charges_are_stored_ahead_of_the_allocation(bench, config, finalizers):
    claim = manifests.gpu_claim("c")
    claim["metadata"] |= {"annotations": {"team": "a", CHARGES_ANNOTATION: "old"}, "finalizers": finalizers}
    claim["spec"]["devices"]["config"] = config
    bench.add(claim)
    decision = bench.decide("p", c=GPU_0, charges="new")
    await decision.carry_out()
    assert bench.cluster.get("ResourceClaim", "c")["metadata"]["annotations"] == {
        "team": "a",
        CHARGES_ANNOTATION: "new",
    }
    assert (bench.state("c"), bench.proxy.count("PATCH")) == ((["n1/gpu-0"], ["p"], True), 2)
    await decision.undo()


async def test_an_allocation_whose_parameters_were_written_with_spaces_is_shared(bench):
    granted = allocation("gpu-0")
    granted["devices"]["config"] = [{"source": "FromClass", "opaque": {"driver": "d.io", "parameters": {"a": 1}}}]
    status = {"allocation": granted, "reservedFor": [consumer(bench.pod("user", nodeName="n1"))]}
    path = RESOURCE_CLAIM.path("default", "c", "status")
    bench.cluster.request("PUT", path, bench.claim("c") | {"status": status})
    decision = bench.decide("p", c=granted, fresh=False)
    await decision.carry_out()
    assert bench.state("c")[1] == ["p", "user"]
    await decision.undo()
    assert bench.cluster.get("ResourceClaim", "c")["status"] == status
    assert bench.proxy.count("PUT") == 2


async def test_a_claim_without_requests_is_allocated_too(bench):
    bench.add(manifests.gpu_claim("c") | {"spec": {}})
    await bench.decide("p", c={}).carry_out()
    assert bench.state("c") == ([], ["p"], True)


async def test_a_change_that_the_watch_has_not_shown_is_read_and_kept(bench):
    bench.claim("c")
    decision = bench.decide("p", c=GPU_0)
    bench.cluster.patch("ResourceClaim", "c", {"metadata": {"finalizers": ["example.com/hold"]}})
    await decision.carry_out()
    assert bench.known("c").metadata.finalizers == ("example.com/hold", CLAIM_FINALIZER)


@pytest.mark.parametrize("write", [FINALIZER_WRITE, STATUS_WRITE])
@pytest.mark.parametrize("fault", ["drop_reply", "reset"])
async def test_a_lost_request_or_reply_is_made_good(bench, write, fault):
    bench.claim("c")
    struck = getattr(bench.proxy, fault)(write)
    await bench.decide("p", c=GPU_0).carry_out()
    assert (struck.hits, bench.state("c")) == (1, (["n1/gpu-0"], ["p"], True))


async def test_undo_finds_a_write_that_was_never_answered(bench):
    bench.claim("c")
    bench.proxy.drop_reply(STATUS_WRITE, times=ALWAYS)
    decision = bench.decide("p", c=GPU_0)
    with pytest.raises(KubeError):
        await decision.prepare()
    with pytest.raises(KubeError) as failure:
        await decision.undo()
    assert failure.value.transient
    bench.proxy.heal()
    await decision.undo()
    assert bench.state("c") == UNTOUCHED


async def test_a_claim_that_never_stops_conflicting_is_given_up(bench):
    bench.claim("c")
    bench.proxy.answer("PATCH", 409, times=ALWAYS)
    with pytest.raises(ApiError, match="claim c keeps being changed"):
        await bench.decide("p", c=GPU_0).prepare()


async def test_a_failing_second_claim_leaks_nothing(bench):
    bench.claim("a")
    bench.claim("b")
    bench.proxy.answer("PATCH .*/b/status", 403)
    decision = bench.decide("p", a=GPU_0, b=GPU_1)
    with pytest.raises(ApiError):
        await decision.prepare()
    await decision.undo()
    assert [bench.state("a"), bench.state("b")] == [UNTOUCHED, UNTOUCHED]
    assert bench.known("a").status.allocation is None


async def test_a_claim_that_cannot_be_undone_does_not_hold_up_the_next(bench):
    bench.claim("a")
    bench.claim("b")
    decision = bench.decide("p", a=GPU_0, b=GPU_1)
    await decision.carry_out()
    bench.proxy.answer("PATCH .*/a/status", 403)
    with pytest.raises(ApiError):
        await decision.undo()
    assert bench.state("b") == UNTOUCHED


async def test_undo_spares_a_pod_that_turns_out_to_be_bound(bench):
    bench.claim("c")
    decision = bench.decide("p", c=GPU_0)
    await decision.carry_out()
    bench.bind("p")
    await decision.undo()
    assert bench.state("c") == (["n1/gpu-0"], ["p"], True)


async def test_an_allocation_made_ahead_is_only_reserved_and_outlives_failed_bindings(bench):
    bench.add(allocated_claim("c", GPU_0))
    decisions = [bench.decide(pod, c=GPU_0, fresh=False) for pod in "pq"]
    for decision in decisions:
        await decision.carry_out()
    assert bench.state("c") == (["n1/gpu-0"], ["p", "q"], True)
    for decision in decisions:
        await decision.undo()
    assert bench.state("c") == (["n1/gpu-0"], [], True)


@pytest.mark.parametrize("watched", [False, True])
async def test_a_claim_allocated_by_someone_else_is_left_alone(bench, watched):
    bench.claim("c")
    decision = bench.decide("p", c=GPU_0)
    bench.cluster.patch("ResourceClaim", "c", {"metadata": {"finalizers": [CLAIM_FINALIZER]}})
    bench.cluster.patch_status("ResourceClaim", "c", {"allocation": GPU_1})
    if watched:
        bench.watch()
    with pytest.raises(StaleDecision, match="allocated by someone else"):
        await decision.prepare()
    await decision.undo()
    assert bench.state("c") == (["n1/gpu-1"], [], True)


async def test_an_allocation_that_was_cleared_is_not_brought_back(bench):
    bench.add(allocated_claim("c", GPU_0))
    decision = bench.decide("p", c=GPU_0, fresh=False)
    bench.cluster.patch_status("ResourceClaim", "c", {"allocation": None})
    with pytest.raises(StaleDecision, match="lost its allocation"):
        await decision.prepare()


@pytest.mark.parametrize("replaced", [False, True])
async def test_a_deleted_claim_leaves_the_mirror_and_its_successor_is_not_written(bench, replaced):
    bench.claim("c")
    decision = bench.decide("p", c=GPU_0)
    bench.cluster.delete("ResourceClaim", "c")
    if replaced:
        bench.cluster.create(manifests.gpu_claim("c"))
    with pytest.raises(StaleDecision, match="claim c was deleted"):
        await decision.prepare()
    await decision.undo()
    assert bench.known("c") is None
    assert not replaced or bench.state("c") == UNTOUCHED


async def test_a_claim_being_deleted_is_not_reserved(bench):
    bench.add(allocated_claim("c", GPU_0, bench.pod("user", nodeName="n1")))
    decision = bench.decide("p", c=GPU_0, fresh=False)
    bench.cluster.delete("ResourceClaim", "c")
    with pytest.raises(StaleDecision, match="being deleted"):
        await decision.prepare()
    await decision.undo()
    assert bench.state("c") == (["n1/gpu-0"], ["user"], True)


async def test_pods_that_share_a_claim_are_reserved_together_without_conflicts(bench):
    bench.claim("c")
    names = [f"p{index}" for index in range(8)]
    await asyncio.gather(*(bench.decide(name, c=GPU_0).carry_out() for name in names))
    assert bench.state("c") == (["n1/gpu-0"], names, True)
    assert len(bench.proxy.requests) == 2


async def test_the_last_place_of_a_full_claim_goes_to_one_pod(bench):
    claim = allocated_claim("c", GPU_0)
    jobs = [{"resource": "jobs", "name": f"j{index}", "uid": f"u{index}"} for index in range(MAX_RESERVATIONS - 1)]
    claim["status"]["reservedFor"] = jobs
    bench.add(claim)
    decisions = [bench.decide(pod, c=GPU_0, fresh=False) for pod in "pq"]
    first, second = await asyncio.gather(*(decision.prepare() for decision in decisions), return_exceptions=True)
    reserved = bench.cluster.get("ResourceClaim", "c")["status"]["reservedFor"]
    assert (first, type(second)) == (None, StaleDecision)
    assert reserved == [*jobs, consumer(bench.cluster.pod("p"))]


async def test_a_shared_allocation_goes_with_the_last_failed_binding(bench):
    bench.claim("c")
    first, second = (bench.decide(pod, c=GPU_0) for pod in "pq")
    await first.carry_out()
    await second.carry_out()
    await first.undo()
    assert bench.state("c") == (["n1/gpu-0"], ["q"], True)
    await second.undo()
    assert bench.state("c") == UNTOUCHED


async def test_an_allocation_is_kept_for_a_sibling_that_is_about_to_reserve_it(bench):
    bench.claim("shared")
    bench.claim("own")
    first = bench.decide("p", shared=GPU_0)
    await first.carry_out()
    second = bench.decide("q", own=GPU_1, shared=GPU_0)
    stalled = bench.proxy.stall("PATCH .*/own")
    preparing = asyncio.create_task(second.prepare())
    await bench.until_sent(stalled)
    await first.undo()
    assert bench.state("shared") == (["n1/gpu-0"], [], True)
    preparing.cancel()
    await second.undo()
    assert [bench.state("shared"), bench.state("own")] == [UNTOUCHED, UNTOUCHED]
