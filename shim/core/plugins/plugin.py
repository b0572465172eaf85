"""What a plugin is. To add one, subclass `Plugin` in a module of its own and list it in `registry.py`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from shim.core.plugins.candidates import Candidates, Counts
from shim.core.plugins.pod_index import PodIndex
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.events import EventBus, SignatureChanged
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import Node, NodeTable
from shim.core.state.outbox import Outbox
from shim.core.state.transaction import Transaction
from shim.model.meta import KubeObject
from shim.util.timers import Timers
from si_proto.extensions_pb2 import Options


@dataclass(frozen=True)
class Context:
    """The parts of the core that plugins may use."""

    nodes: NodeTable
    hints: RequeueHints
    timers: Timers
    outbox: Outbox
    options: Options
    bus: EventBus  # a plugin's handlers hear only of what really happens, never of a dry run
    transaction: Transaction

    @cached_property
    def pod_index(self) -> PodIndex:
        """`PodAffinity` keeps it up to date."""
        return PodIndex(self.hints, self.reclassify)

    def reclassify(self, ask: Ask) -> None:
        """The ask's signature may have changed. It is harmless if the ask is not pending."""
        self.bus.emit(SignatureChanged(ask))


class Plugin:
    """Every hook is optional, and is called only for the asks that `applies_to` accepts.

    An ask's life is `track`, then any number of `reserve` and `unreserve` pairs, then `untrack`. A transaction calls
    the pair for a dry run, so each must exactly undo the other, and neither may write to the outbox.
    """

    name: ClassVar[str] = ""  # the key of its grants, for a plugin that makes any
    grant_type: ClassVar[type] = object
    kinds: ClassVar[Mapping[str, type[KubeObject]]] = {}  # the objects that it reads

    def __init__(self, context: Context) -> None:
        self.context = context

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        """An object of one of `kinds` was added, changed or removed."""

    def applies_to(self, ask: Ask) -> bool:
        """Called once for each ask, so it may depend on the ask alone."""
        return True

    def track(self, ask: Ask) -> None:
        """The ask is known, and not placed yet. Most asks arrive bound, so leave costly work for `filter`."""

    def untrack(self, ask: Ask) -> None:
        pass

    def signature(self, ask: Ask) -> Hashable:
        """Whatever its answer depends on beyond the ask's resources, namespace and `rules`.

        Pending asks that are equal in all of those form an equivalence class, of which only the first is tried.
        """
        return None

    def serves(self, ask: Ask) -> tuple[str, ...]:
        """The ask's resources that it provides on nodes which list none of their own."""
        return ()

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        """Remove the nodes that the ask may not use."""

    def admits(self, ask: Ask, node: Node) -> bool:
        """False if `filter` would remove the node for a `local` cause."""
        return True

    def limit_copies(self, ask: Ask, copies: Counts) -> None:
        """Lower, in place, the most asks like this one that each node could take. It orders a gang's domains."""

    def score(self, ask: Ask, candidates: Candidates) -> None:
        """Score the nodes that passed every filter."""

    def choose(self, ask: Ask, node: Node, candidates: Candidates) -> Cause | object | None:
        """Choose what the ask would get on a candidate node, or say why it cannot go there. Changes nothing."""
        return None

    def refused(self, ask: Ask, diagnosis: Diagnosis) -> None:
        """The ask found no node in its turn. In a dry run, the outbox and the timers are the run's own."""

    def reserve(self, ask: Ask, node: Node) -> None:
        """Count the ask, with `ask.grants.get(name)`. One that arrives bound has no grant, and may fail `filter`."""

    def unreserve(self, ask: Ask, node: Node) -> None:
        pass

    def set_cleaned_up(self, ask: Ask, gone: bool) -> None:
        """In a transaction, after `unreserve`: whether to assume that controllers have cleaned up after the pod."""
