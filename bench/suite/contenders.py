"""Who binds the pods: a scheduler's process, or the ceiling."""

import asyncio
import sys
from itertools import cycle

from bench.processes import cpu_seconds, resident_mib
from shim.kube import kinds
from shim.model.devices import CLAIM_FINALIZER
from shim.sandbox import manifests
from shim.sandbox.control_plane import free_port

YKSHIM, KUBE_SCHEDULER, CEILING = CONTENDERS = ("ykshim", "kube-scheduler", "ceiling")
WRITERS = 64  # as many as ykshim has pods in flight
QUIET_SHARE, QUIET_SECONDS = 0.05, 1.0


class Scheduler:
    """With its default settings, but for kube-scheduler's rate limit."""

    def __init__(self, sandbox, name):
        if name == KUBE_SCHEDULER:
            self.process = sandbox.start_kube_scheduler("yunikorn")
        else:
            flags = ["--kubeconfig", sandbox.kubeconfig, "--listen", f"127.0.0.1:{free_port()}"]
            self.process = sandbox.spawn(name, [sys.executable, "-m", "shim", "run", *flags])

    def offer(self, pod):
        """A scheduler finds its pods by itself."""

    def cpu_seconds(self):
        self.process.check()
        return cpu_seconds(self.process.pid)

    def peak_mib(self):
        return resident_mib(self.process.pid, peak=True)

    async def until_quiet(self):
        while True:
            before = self.cpu_seconds()
            await asyncio.sleep(QUIET_SECONDS)
            if self.cpu_seconds() - before < QUIET_SHARE * QUIET_SECONDS:
                return

    def stop(self):
        self.process.kill()


class Ceiling:
    """Only the writes that binding needs: no start-up, no reads, no decisions and no events."""

    def __init__(self, client, node_names):
        self._client, self._nodes = client, cycle(node_names)
        self._offered = asyncio.Queue()
        self._writers = [asyncio.create_task(self._write()) for _ in range(WRITERS)]

    def offer(self, pod):
        self._offered.put_nowait(pod)

    def stop(self):
        for writer in self._writers:
            writer.cancel()

    async def _write(self):
        while True:
            pod, node = await self._offered.get(), next(self._nodes)
            for entry in pod["spec"].get("resourceClaims", ()):
                await self._allocate(entry["resourceClaimName"], node)
            name = pod["metadata"]["name"]
            binding = {"metadata": {"name": name}, "target": {"name": node}}
            await self._client.post(kinds.POD.path("default", name, "binding"), binding)

    async def _allocate(self, claim, node):
        path = kinds.RESOURCE_CLAIM.path("default", claim)
        result = {"request": "gpu", "driver": manifests.GPU_DRIVER, "pool": node, "device": "gpu-0"}
        await self._client.patch(path, {"metadata": {"finalizers": [CLAIM_FINALIZER]}})
        await self._client.patch(f"{path}/status", {"status": {"allocation": {"devices": {"results": [result]}}}})
