"""A fresh control plane for one run, and a stopwatch on its bindings."""

import asyncio
import contextlib
import json
import time

import numpy as np
import uvloop

from bench.suite.contenders import CEILING, WRITERS, Ceiling, Scheduler
from bench.suite.violations import violations
from shim.kube import kinds
from shim.kube.client import connect
from shim.kube.informer import Informer
from shim.model.meta import KubeObject
from shim.sandbox import Sandbox, manifests


def in_fresh_arena(measure, *arguments):
    async def run(sandbox):
        async with await connect(str(sandbox.kubeconfig)) as client:
            arena = Arena(sandbox, client)
            watching = asyncio.create_task(arena.bindings.run())
            try:
                await arena.bindings.synced.wait()
                return await measure(arena, *arguments)
            finally:
                watching.cancel()

    with Sandbox(kubelet=False) as sandbox:
        sandbox.controllers.stop()  # they would only compete for the cores
        sandbox.api.create(manifests.namespace("yunikorn"))
        return uvloop.run(run(sandbox))


def percentiles(seconds, name, scale=1):
    return {f"p{rank}{name}": scale * float(np.percentile(seconds, rank)) for rank in (50, 90, 99) if seconds}


class Arena:
    def __init__(self, sandbox, client):
        self.sandbox, self.client = sandbox, client
        self.bound_at = {}  # by name, for the pods of the default namespace
        self.bindings = Informer(
            client, kinds.POD, KubeObject, self._seen_bound, namespace="default", field_selector="spec.nodeName!="
        )
        self._node_names = []
        self._awaited, self._all_bound = set(), asyncio.Event()

    async def create(self, manifest):
        kind, metadata = kinds.BY_NAME[manifest["kind"]], manifest["metadata"]
        await self.client.post(kind.path(metadata.get("namespace", "")), manifest)
        if kind is kinds.NODE:
            self._node_names.append(metadata["name"])

    async def create_all(self, objects):
        todo = iter(objects)

        async def writer():
            for manifest in todo:
                await self.create(manifest)

        await asyncio.gather(*(writer() for _ in range(WRITERS)))

    @contextlib.contextmanager
    def running(self, name):
        contender = Ceiling(self.client, self._node_names) if name == CEILING else Scheduler(self.sandbox, name)
        try:
            yield contender
        finally:
            contender.stop()

    async def until_bound(self, names, limit):
        """Whether all were bound within the limit."""
        self._awaited = set(names) - self.bound_at.keys()
        self._all_bound.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit):
                while self._awaited:
                    await self._all_bound.wait()
        return not self._awaited

    async def listed(self, kind, query=""):
        return json.loads(await self.client.get(f"{kind.path()}?{query}"))["items"] or []

    async def count(self, kind):
        page = json.loads(await self.client.get(f"{kind.path()}?limit=1"))
        return len(page["items"] or ()) + page["metadata"].get("remainingItemCount", 0)

    async def violations(self):
        read = (kinds.NODE, kinds.POD, kinds.RESOURCE_CLAIM, kinds.RESOURCE_SLICE)
        return violations(*[await self.listed(kind) for kind in read])

    def _seen_bound(self, key, pod):
        name = key.partition("/")[2]
        self.bound_at.setdefault(name, time.monotonic())
        self._awaited.discard(name)
        if not self._awaited:
            self._all_bound.set()
