"""The claim step on a real API server, behind a proxy. The tests play both the watches and the core."""

import asyncio
import json
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest

from shim.cache.mirror import Mirror
from shim.dispatch.claims import ClaimStep
from shim.dispatch.steps import Binding
from shim.kube.client import connect
from shim.kube.objects import Pod
from shim.model.devices import ResourceClaim
from shim.sandbox import manifests
from tests.support.claims import EXTENDED_RESOURCE, state
from tests.support.cluster import paused
from tests.support.proxy import Proxy


class Decision:
    def __init__(self, step, pod, grant, contested):
        self.stepped_aside = asyncio.Event()
        self._step = step
        self._arguments = Binding(pod, "n1", self.stepped_aside.set, lambda: contested), json.dumps(grant).encode()

    async def prepare(self):
        await self._step.prepare(*self._arguments)

    async def settle(self):
        await self._step.settle(*self._arguments)

    async def undo(self):
        await self._step.undo(*self._arguments)

    async def carry_out(self):
        await self.prepare()
        await self.settle()


class Bench:
    """The step sees a change that it did not make only after `watch`, so every race can be staged."""

    def __init__(self, cluster, proxy, client):
        self.cluster, self.proxy = cluster, proxy
        self.mirror = Mirror(lambda: None, lambda change: self.mirror.apply(change))
        self.contested = False
        self._client = client
        self._pods = {}
        self.restart()

    def restart(self, binding_timeout=600):
        self.step = ClaimStep(self._client, self.mirror, binding_timeout, self._pods.get)

    def watch(self):
        listed = [_slim(claim, ResourceClaim) for claim in self.cluster.list("ResourceClaim")]
        current = {claim.metadata.key: claim for claim in listed}
        for key in {claim.metadata.key for claim in self.mirror.all("ResourceClaim", ResourceClaim)} | current.keys():
            self.mirror.watched("ResourceClaim", key, current.get(key))
        self._pods.clear()
        self._pods.update({pod["metadata"]["uid"]: _slim(pod, Pod) for pod in self.cluster.list("Pod")})

    def add(self, manifest):
        created = self.cluster.create(manifest)
        self.watch()
        return created

    def claim(self, name):
        return self.add(manifests.gpu_claim(name))

    def pod(self, name, **options):
        return self.add(manifests.pod(name, resources={EXTENDED_RESOURCE: "1"}, **options))

    def bind(self, name):
        binding = {"metadata": {"name": name}, "target": {"name": "n1"}}
        self.cluster.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)

    def decide(self, pod, *, fresh=True, extended=None, charges="", **allocations):
        """The core's decision for a pod, with an allocation per claim name. The pod is made if need be."""
        manifest = self.cluster.find("Pod", pod) or self.pod(pod)
        claims = [
            {"name": name, "uid": self.known(name).metadata.uid, "allocation": allocation, "fresh": fresh}
            | {"charges": charges}
            for name, allocation in allocations.items()
        ]
        return Decision(self.step, _slim(manifest, Pod), {"claims": claims, "extended": extended}, self.contested)

    def known(self, name):
        return self.mirror.get("ResourceClaim", f"default/{name}", ResourceClaim)

    def state(self, name):
        return state(self.cluster, name)

    async def until_sent(self, fault):
        await asyncio.to_thread(self.cluster.eventually, lambda: fault.hits)


def _slim(manifest, slim_type):
    return msgspec.json.decode(json.dumps(manifest), type=slim_type)


@pytest.fixture(scope="module")
def proxy(sandbox, tmp_path_factory):
    with Proxy(sandbox.kubeconfig, tmp_path_factory.mktemp("proxy")) as proxy:
        yield proxy


@pytest.fixture
def controllers(sandbox):
    """Paused, as the claim controller drops a reservation if it still knows an earlier test's pod of that name."""
    with ExitStack() as pause:
        pause.enter_context(paused(sandbox.controllers))
        yield SimpleNamespace(resume=pause.close)


@pytest.fixture
async def bench(shared_cluster, proxy, controllers):
    proxy.requests.clear()
    async with await connect(str(proxy.kubeconfig)) as client:
        yield Bench(shared_cluster, proxy, client)
    proxy.heal()
    # Much quicker than wiping every kind.
    for claim in shared_cluster.list("ResourceClaim"):
        if "finalizers" in claim["metadata"]:
            shared_cluster.patch("ResourceClaim", claim["metadata"]["name"], {"metadata": {"finalizers": None}})
    shared_cluster.request("DELETE", "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims")
    shared_cluster.request("DELETE", "/api/v1/namespaces/default/pods", {"gracePeriodSeconds": 0})
