"""The node planner's queries to the core, their answers, and its report. Pods are named by their UIDs."""

from msgspec import field

from shim.model.devices import SliceSpec
from shim.model.meta import Slim
from shim.model.resources import Resources
from shim.model.selectors import Taint

GROWTH_QUERY = "growth"
EMPTYING_QUERY = "emptying"

# Pods below this priority neither get nodes nor keep them.
EXPENDABLE_BELOW = -10


class Offer(Slim, frozen=True):
    """The nodes that one group could supply."""

    group: str
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    allocatable: dict[str, int] = {}
    slices: tuple[SliceSpec, ...] = ()
    upcoming: int = 0  # nodes that have been requested and are not ready yet
    headroom: int = field(default=0, name="room")  # how many more may be requested
    obstacle: str = ""  # what limits `headroom`
    counts_as: dict[str, int] = {}  # what one node counts against the cluster's limits
    features: frozenset[str] | None = None  # what its nodes declare; if unknown, whatever any node of the cluster does


class GrowthQuestion(Slim, frozen=True):
    offers: tuple[Offer, ...]
    allowance: dict[str, int] = {}  # what is left under each of the cluster's limits
    ignored: frozenset[str] = frozenset()


class Growth(Slim, frozen=True):
    new: dict[str, int] = {}  # nodes to ask for, by group
    served: dict[str, list[str]] = {}  # the pods that its new and upcoming nodes are for, by group
    unserved: dict[str, list[str]] = {}  # by the reason why no node will come
    relied_on: tuple[str, ...] = ()  # existing nodes whose free resources the plan uses


class NodeRemoval(Slim, frozen=True):
    node: str
    moved: tuple[str, ...] = ()  # the pods that need another node
    waived: frozenset[str] = frozenset()  # those that may move even with devices, or out of a running gang


class EmptyingQuestion(Slim, frozen=True):
    removals: tuple[NodeRemoval, ...] = field(name="departures")  # each is tried by itself
    leaving: tuple[str, ...] = ()  # nodes that can take no pods


class Emptying(Slim, frozen=True):
    obstacles: dict[str, str] = {}  # by node; empty for one that can go


class GroupReport(Slim, frozen=True, omit_defaults=False):
    """A group as the API shows it. Times are in seconds since the epoch."""

    id: str
    min: int
    max: int
    target: int
    ready: int
    upcoming: int
    state: str
    reason: str  # for the state
    unneeded: dict[str, float]  # since when, by node
    draining: tuple[str, ...]
    kept: dict[str, str]  # why, by node; only those that are little used
    last_decision: str
    last_decision_time: float | None
    nodes_added: int
    nodes_removed: int
    failures: int


def plugin_gpus(resources: Resources) -> int:
    return sum(amount for name, amount in resources.items() if name.endswith("/gpu"))
