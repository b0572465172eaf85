"""Gets a pod's unbound volume claims bound, by reserving the chosen volumes or asking for new ones on its node."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import ClassVar, NamedTuple

import msgspec

from shim.cache.mirror import Mirror
from shim.dispatch.steps import BindFailure, Binding, StaleDecision, Waiters
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.kinds import PERSISTENT_VOLUME, VOLUME_CLAIM, Kind
from shim.model.volumes import (
    BOUND_BY_CONTROLLER,
    KINDS,
    SELECTED_NODE,
    PersistentVolume,
    VolumeChoice,
    VolumeClaim,
    VolumeGrant,
    reaches,
)

MAX_CONFLICTS = 5


class _Edit(NamedTuple):
    target: PersistentVolume | VolumeClaim
    annotations: dict[str, str | None]
    spec: dict[str, object]


class VolumeStep:
    """Only ever starts a binding. Kubernetes' volume controller, or the class's provisioner, completes it."""

    name: ClassVar[str] = "volumes"

    def __init__(
        self,
        client: KubeClient,
        mirror: Mirror,
        timeout: Callable[[], float],
        node_labels: Callable[[str], Mapping[str, str] | None],
    ) -> None:
        self._client, self._mirror, self._timeout, self._node_labels = client, mirror, timeout, node_labels
        self._started: dict[VolumeChoice, set[str]] = {}  # what we may have written, and the pods that rely on it
        self._waiters = Waiters()
        for kind in (VOLUME_CLAIM, PERSISTENT_VOLUME):
            mirror.listen(kind.name, partial(self._changed, kind.name))

    async def prepare(self, binding: Binding, grant: bytes) -> None:
        choices = _choices(grant)
        for choice in choices:
            self._start(choice, binding.node)  # A claim that gets bound pins the pod, so check all before writing any.
        for choice in choices:
            if choice in self._started or self._start(choice, binding.node):
                self._started.setdefault(choice, set()).add(binding.pod.metadata.uid)
            if not await self._write(partial(self._start, choice, binding.node)):
                raise _stale(choice, "it or its volume is gone, or keeps changing")

    async def settle(self, binding: Binding, grant: bytes) -> None:
        choices = _choices(grant)
        if self._unsettled(choices, binding.node):
            binding.step_aside()
            await self._await_bound(choices, binding.node)
        for choice in choices:
            self._started.pop(choice, None)

    async def undo(self, binding: Binding, grant: bytes) -> None:
        choices = [choice for choice in _choices(grant) if choice in self._started]
        for choice in choices:
            self._started[choice].discard(binding.pod.metadata.uid)
        for choice in choices:
            if self._is_abandoned(choice):
                await self._take_back(choice, binding.node)
            if self._is_abandoned(choice):  # Another pod may have come to rely on it meanwhile.
                del self._started[choice]

    def _is_abandoned(self, choice: VolumeChoice) -> bool:
        return self._started.get(choice) == set()

    def _start(self, choice: VolumeChoice, node: str) -> _Edit | None:
        """What is still to be written for the choice."""
        claim = self._claim(choice)
        if claim.spec.volume_name:
            return None
        if claim.selected_node is not None and (choice.volume or claim.selected_node != node):
            raise _stale(choice, f"now being provisioned for node {claim.selected_node}")
        if not choice.volume:
            return None if claim.selected_node else _Edit(claim, {SELECTED_NODE: node}, {})
        volume = self._volume(choice.volume)
        if volume and volume.is_for(claim):
            return None
        if not volume or not volume.free:
            raise _stale(choice, f"volume {choice.volume} is no longer free")
        names = {"namespace": claim.metadata.namespace, "name": claim.metadata.name, "uid": choice.uid}
        reference = {"apiVersion": VOLUME_CLAIM.group_version, "kind": VOLUME_CLAIM.name, **names}
        return _Edit(volume, {BOUND_BY_CONTROLLER: "yes"}, {"claimRef": reference})

    async def _take_back(self, choice: VolumeChoice, node: str) -> None:
        # The mirror may not have seen a write whose reply was lost.
        kind, key = (PERSISTENT_VOLUME, choice.volume) if choice.volume else (VOLUME_CLAIM, choice.claim)
        if await self._read(kind, key):
            await self._write(partial(self._reversal, choice, node))

    def _reversal(self, choice: VolumeChoice, node: str) -> _Edit | None:
        """Nothing once the controller has begun to bind, which it does by moving the volume out of `Available`."""
        if not self._is_abandoned(choice):
            return None
        if choice.volume:
            volume = self._volume(choice.volume)
            reference = volume.spec.claim_ref if volume and volume.status.phase == "Available" else None
            if volume and reference and reference.uid == choice.uid:
                return _Edit(volume, {BOUND_BY_CONTROLLER: None}, {"claimRef": None})
            return None
        claim = self._mirror.get(VOLUME_CLAIM.name, choice.claim, VolumeClaim)
        if claim and claim.metadata.uid == choice.uid and claim.selected_node == node and not claim.spec.volume_name:
            return _Edit(claim, {SELECTED_NODE: None}, {})
        return None

    async def _await_bound(self, choices: tuple[VolumeChoice, ...], node: str) -> None:
        seconds = self._timeout()
        try:
            async with asyncio.timeout(seconds):
                while unsettled := self._unsettled(choices, node):
                    with self._waiters.watching(self._subjects(unsettled)) as changed:
                        await changed.wait()
        except TimeoutError:
            if unsettled := self._unsettled(choices, node):
                raise BindFailure(_about(unsettled[0], f"not bound within {seconds:g} s")) from None

    def _unsettled(self, choices: tuple[VolumeChoice, ...], node: str) -> list[VolumeChoice]:
        return [choice for choice in choices if not self._is_settled(choice, node)]

    def _is_settled(self, choice: VolumeChoice, node: str) -> bool:
        """Raises BindFailure if it never will be."""
        claim = self._claim(choice)
        if not claim.spec.volume_name and not choice.volume:
            if claim.selected_node != node:
                raise BindFailure(_about(choice, f"the provisioner gave up on node {node}"))
            return False
        name = claim.spec.volume_name or choice.volume
        volume = self._volume(name)
        if name == choice.volume and not (volume and volume.is_for(claim)):
            raise _stale(choice, f"volume {name} is no longer reserved for it")
        if not volume or not claim.bound:  # The watch of volumes may lag behind that of claims.
            return False
        labels = self._node_labels(node)
        if labels is None:
            raise StaleDecision(f"node {node} is gone")
        if not reaches(volume.reach, labels):
            raise BindFailure(_about(choice, f"its volume {name} cannot be reached from node {node}"))
        return True

    def _subjects(self, choices: list[VolumeChoice]) -> set[tuple[str, str]]:
        """The kind and the key of each of their claims and volumes."""
        subjects = {(VOLUME_CLAIM.name, choice.claim) for choice in choices}
        subjects |= {(PERSISTENT_VOLUME.name, self._claim(each).spec.volume_name or each.volume) for each in choices}
        return subjects

    def _changed(self, kind: str, key: str) -> None:
        self._waiters.notify((kind, key))

    def _claim(self, choice: VolumeChoice) -> VolumeClaim:
        claim = self._mirror.get(VOLUME_CLAIM.name, choice.claim, VolumeClaim)
        if claim is None or claim.metadata.uid != choice.uid or claim.metadata.deletion_timestamp:
            raise _stale(choice, "deleted")
        if claim.status.phase == "Lost":
            raise _stale(choice, "has lost its volume")
        return claim

    def _volume(self, name: str) -> PersistentVolume | None:
        return self._mirror.get(PERSISTENT_VOLUME.name, name, PersistentVolume)

    async def _write(self, next_edit: Callable[[], _Edit | None]) -> bool:
        """Edit until nothing is left to do. False if the object is gone, or others keep getting in first."""
        for _ in range(MAX_CONFLICTS):
            edit = next_edit()
            if edit is None:
                return True
            kind = VOLUME_CLAIM if isinstance(edit.target, VolumeClaim) else PERSISTENT_VOLUME
            key = edit.target.metadata.key
            metadata = {"resourceVersion": edit.target.metadata.resource_version, "annotations": edit.annotations}
            try:
                self._show(kind, await self._client.patch(kind.path_of(key), {"metadata": metadata, "spec": edit.spec}))
            except KubeError as error:
                overtaken = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                if not (overtaken or error.transient):
                    raise
                if not await self._read(kind, key):
                    return False
                if not overtaken and next_edit() == edit:  # else the lost reply may have been a conflict
                    raise
        return next_edit() is None

    async def _read(self, kind: Kind, key: str) -> bool:
        """Bring the mirror up to date. False if the object is gone."""
        if (reply := await self._client.find(kind.path_of(key))) is not None:
            self._show(kind, reply)
        return reply is not None

    def _show(self, kind: Kind, reply: bytes) -> None:
        self._mirror.replied(kind.name, msgspec.json.decode(reply, type=KINDS[kind.name]))


def _choices(grant: bytes) -> tuple[VolumeChoice, ...]:
    return msgspec.json.decode(grant, type=VolumeGrant).choices


def _about(choice: VolumeChoice, text: str) -> str:
    return f"volume claim {choice.claim.rpartition('/')[2]}: {text}"


def _stale(choice: VolumeChoice, text: str) -> StaleDecision:
    return StaleDecision(_about(choice, text))
