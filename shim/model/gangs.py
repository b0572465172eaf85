"""A gang's task groups, as the core is told them."""

from shim.model.meta import Slim
from shim.model.rules import PodRules

DEFAULT_TIMEOUT_SECONDS = 900
MAX_GANG_SIZE = 10_000
HARD_STYLE = "Hard"
GANG_EVENT = "GangScheduling"


class Topology(Slim, frozen=True):
    key: str  # the node label whose value all members share
    required: bool = True


class TaskGroup(Slim, frozen=True):
    name: str
    min_member: int
    min_resource: dict[str, int]  # of one member, in the interface's units
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    rules: PodRules = PodRules()
    claim_template: str = ""
    topology: Topology | None = None


def placeholder_prefix(app_id: str, group: str) -> str:
    return f"tg-{app_id[:28]}-{group[:20]}-"
