"""The volumes that no claim has, sorted for the kinds of claim that were matched most recently."""

from typing import NamedTuple, Self

from shim.core.plugins.volumes import hints as hints
from shim.core.plugins.volumes.index import Index
from shim.core.plugins.volumes.offers import Offers
from shim.core.plugins.volumes.reach import Topology
from shim.core.state.columns import Recent
from shim.core.state.hints import RequeueHints
from shim.model.selectors import Requirement
from shim.model.volumes import PersistentVolume, VolumeClaim

MAX_KINDS = 64


class ClaimKind(NamedTuple):
    """All that a claim asks of a volume, apart from its size."""

    class_name: str
    volume_mode: str
    attributes_class: str
    access_modes: tuple[str, ...]
    selector: tuple[Requirement, ...]

    @classmethod
    def of(cls, claim: VolumeClaim) -> Self:
        spec = claim.spec
        modes, selector = tuple(sorted(spec.access_modes)), spec.selector.requirements()
        return cls(claim.class_name, spec.volume_mode, spec.volume_attributes_class_name, modes, selector)

    def is_same_sort(self, volume: PersistentVolume) -> bool:
        """All that is asked of a volume which is already meant for the claim."""
        return (
            self.class_name == volume.class_name
            and self.volume_mode == volume.spec.volume_mode
            and self.attributes_class == volume.spec.volume_attributes_class_name
        )

    def accepts(self, volume: PersistentVolume) -> bool:
        return (
            self.is_same_sort(volume)
            and all(mode in volume.spec.access_modes for mode in self.access_modes)
            and all(requirement.matches(volume.metadata.labels) for requirement in self.selector)
        )


class FreeVolumes:
    def __init__(self, topology: Topology, hints: RequeueHints) -> None:
        self._topology, self._hints = topology, hints
        self._volumes: dict[str, PersistentVolume] = {}
        self._by_class: Index[str, str] = Index()
        self._by_label: Index[tuple[str, str], str] = Index()
        self._offers: Recent[ClaimKind, Offers] = Recent(MAX_KINDS)

    def update(self, name: str, volume: PersistentVolume | None) -> None:
        """`None` if the volume is not free."""
        before = self._volumes.get(name)
        if before == volume:
            return
        if before:
            self._remove(name, before)
        if volume:
            self._add(name, volume)

    def offers(self, kind: ClaimKind) -> Offers:
        return self._offers.get(kind, lambda: self._gather(kind))

    def _gather(self, kind: ClaimKind) -> Offers:
        selected = [
            self._by_label[each.key, each.values[0]]
            for each in kind.selector
            if each.operator == "In" and len(each.values) == 1
        ]
        offers = Offers(self._topology)
        for name in min([self._by_class[kind.class_name], *selected], key=len):
            if kind.accepts(volume := self._volumes[name]):
                offers.add(name, volume.size, volume.reach)
        return offers

    def _add(self, name: str, volume: PersistentVolume) -> None:
        self._volumes[name] = volume
        self._by_class.add(volume.class_name, name)
        for label in volume.metadata.labels.items():
            self._by_label.add(label, name)
        for kind, offers in self._offers.kept.items():
            if kind.accepts(volume):
                offers.add(name, volume.size, volume.reach)
        self._hints.announce(hints.volume_freed(volume.class_name))

    def _remove(self, name: str, volume: PersistentVolume) -> None:
        del self._volumes[name]
        self._by_class.remove(volume.class_name, name)
        for label in volume.metadata.labels.items():
            self._by_label.remove(label, name)
        for offers in self._offers.kept.values():
            offers.discard(name)
