"""The claim behind a pod's extended resources."""

import asyncio
import json

import pytest

from shim.dispatch.steps import StaleDecision
from shim.kube.errors import ApiError
from shim.kube.objects import Pod
from shim.model.devices import DeviceClass
from shim.model.meta import Metadata
from shim.sandbox import manifests
from tests.support.claims import MAPPINGS, allocation, claim_in_status, is_claim_status_cleared

GRANT = {"spec": manifests.gpu_claim("c")["spec"], "allocation": allocation("gpu-0"), "requestMappings": MAPPINGS}


@pytest.mark.parametrize("name", ["p", "p" * 34 + "." + "p" * 200])
async def test_the_claim_is_made_for_the_pod_and_noted_in_its_status(bench, name):
    await bench.decide(name, extended=GRANT).carry_out()
    pod, claim = bench.cluster.pod(name), claim_in_status(bench.cluster, name)
    assert pod["status"]["extendedResourceClaimStatus"]["requestMappings"] == MAPPINGS
    assert bench.state(claim) == (["n1/gpu-0"], [name], True)
    assert bench.known(claim).extended_for == pod["metadata"]["uid"]
    assert len(bench.proxy.requests) == 3


async def test_a_lost_reply_makes_no_second_claim(bench):
    lost = bench.proxy.drop_reply("POST .*/resourceclaims")
    await bench.decide("p", extended=GRANT).carry_out()
    names = [claim["metadata"]["name"] for claim in bench.cluster.list("ResourceClaim")]
    assert (lost.hits, names) == (1, [claim_in_status(bench.cluster, "p")])


@pytest.mark.parametrize("write", ["POST", "PATCH .*/resourceclaims/", "PATCH .*/pods/"])
async def test_a_refused_write_leaves_no_claim(bench, write):
    bench.proxy.answer(write, 403)
    decision = bench.decide("p", extended=GRANT)
    with pytest.raises(ApiError):
        await decision.prepare()
    await decision.undo()
    assert bench.cluster.list("ResourceClaim") == []


async def test_a_failed_bind_leaves_no_claim_and_the_next_attempt_starts_afresh(bench):
    decision = bench.decide("p", extended=GRANT)
    await decision.carry_out()
    await decision.undo()
    assert bench.cluster.list("ResourceClaim") == []
    assert is_claim_status_cleared(bench.cluster, "p")
    await bench.decide("p", extended=GRANT).carry_out()
    assert bench.state(claim_in_status(bench.cluster, "p")) == (["n1/gpu-0"], ["p"], True)


async def test_a_pod_that_turns_out_to_be_bound_keeps_its_claim(bench):
    decision = bench.decide("p", extended=GRANT)
    await decision.carry_out()
    bench.bind("p")
    await decision.undo()
    assert bench.state(claim_in_status(bench.cluster, "p")) == (["n1/gpu-0"], ["p"], True)


async def test_a_note_that_the_server_drops_leaves_no_claim_and_turns_the_feature_off_until_it_is_back(bench):
    decision = bench.decide("p", extended=GRANT)
    bench.proxy.answer("PATCH .*/pods/", 200, body=json.dumps(bench.cluster.pod("p")).encode())
    with pytest.raises(StaleDecision, match="DRAExtendedResource off"):
        await decision.prepare()
    await decision.undo()
    gate = bench.step.feature_gate
    assert (bench.cluster.list("ResourceClaim"), gate.off) == ([], True)
    bench.mirror.watched("DeviceClass", "gpu", DeviceClass(Metadata("gpu")))
    following = asyncio.create_task(gate.follow(lambda: Pod(Metadata("p", "default"))))
    await asyncio.to_thread(bench.cluster.eventually, lambda: not gate.off)
    following.cancel()
