"""One plan, from the user's request to the answer. The caller takes the query to the core."""

from math import ceil
from typing import NamedTuple, Self

import msgspec

from shim.admin.explain.inquiry import Unknown, plural
from shim.admin.plan.policies import Policies, read_policies
from shim.admin.plan.submissions import Submissions
from shim.admin.queries import Record
from shim.cache.cache import Cache
from shim.kube.client import KubeClient
from shim.manifests.reading import Manifest, objects_in
from shim.model.plans import Drain, DryRunResult, Proposal
from shim.util.errors import UserError
from shim.util.text import listed

_STAYING_OWNERS = ("DaemonSet", "Node")


class Query(NamedTuple):
    name: str
    arguments: dict[str, object]


class PlanRequest(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    objects: list[Record] = []
    namespace: str = "default"
    queues: str | None = None
    drain: str | list[str] = ""
    consolidate: bool = False
    dry_runs: dict[str, DryRunResult] = {}  # by the workload's kind and key

    def manifests(self) -> list[Manifest]:
        places = enumerate(self.objects, 1)
        return [each for number, given in places for each in objects_in(given, f"object {number}", self.namespace)]


class Planning:
    """Raises UserError and Unknown."""

    def __init__(self, cache: Cache, request: PlanRequest, policies: Policies) -> None:
        self._cache, self._request = cache, request
        drains = [request.drain] if isinstance(request.drain, str) else request.drain
        self._nodes = list(filter(None, dict.fromkeys(drains)))
        queue_text = cache.reader.settings.queue_text if request.queues is None else request.queues
        submissions = Submissions(cache, request.manifests(), policies, request.dry_runs, queue_text)
        self._submissions = submissions
        work = submissions.work()
        self._has_work = bool(work.asks or submissions.held)
        if not (self._has_work or self._nodes or request.queues is not None or request.consolidate):
            raise UserError("there is nothing to plan: " + ("; ".join(submissions.notes) or "no manifest makes a pod"))
        self._notes = list(submissions.notes)
        proposal = Proposal(work, request.queues, tuple(map(self._drain, self._nodes)), request.consolidate)
        self.query = Query("plan", {"encoded": msgspec.json.encode(proposal).decode()})

    @classmethod
    async def begin(cls, cache: Cache, client: KubeClient, request: PlanRequest) -> Self:
        named = dict.fromkeys(each.namespace for each in request.manifests())
        namespaces = [name for name in named if cache.reader.find("Namespace", name)]
        return cls(cache, request, await read_policies(client, namespaces) if named else Policies())

    def answer(self, found: Record) -> Record:
        """`found` is the core's record."""
        found["pods"] = [*map(self._submissions.with_extended_claim, found["pods"]), *self._submissions.held]
        if found.pop("cutShort"):
            self._notes.append("the plan reached its limit of work, so some pods were not tried in full")
        if untried := found.pop("untried", 0):
            self._notes.append(f"{plural(untried, 'waiting pod')} further back in line were not tried")
        self._notes += self._cache.unoffered_quotas(self._request.queues)
        parts = []
        if self._request.queues is not None:
            parts.append(_of_queues(found["queueChanges"], found["started"]))
        if self._nodes:
            parts.append(_of_drain(self._nodes, found["drained"]))
        if self._request.consolidate and (found["moves"] or not self._has_work):
            parts.append(_of_moves(found["moves"], found["movesFor"]))
        # Only the pods that the moves are for count as helped by them.
        helped = found.pop("helped", ())
        if self._has_work and not all(pod["name"] in helped for pod in found["pods"]):
            parts.append(_of_work([pod for pod in found["pods"] if pod["name"] not in helped]))
        fits = all(good for good, _ in parts)
        unknown = list(self._submissions.unknowns.reasons) if fits else []
        clauses = [clause for _, clause in parts]
        clauses += [f"the drain would break {listed(map(_broken, gangs))}"] if (gangs := found["brokenGangs"]) else []
        clauses += [f"{plural(len(found['victims']), 'pod')} would be preempted"] if found["victims"] else []
        lead = "Unknown, but as far as can be told" if unknown else "Yes" if fits else "No"
        return {
            "yes": fits and not unknown,
            "summary": f"{lead}: {'; '.join(clauses)}.",
            "unknown": unknown,
            **found,
            "notes": self._notes,
        }

    def _drain(self, name: str) -> Drain:
        cache = self._cache
        if name not in cache.nodes.by_name:
            raise Unknown("node", name, cache.nodes.by_name)
        evicted = []
        for task in cache.tasks.loads.tasks_on(name):
            owner = task.pod.metadata.controller
            if owner is None:
                self._notes.append(f"pod {task.name} has no controller, so nothing would make it again")
            if owner is None or owner.kind not in _STAYING_OWNERS:
                evicted.append(task.uid)
        return Drain(name, tuple(evicted))


def _of_work(pods: list[Record]) -> tuple[bool, str]:
    placed = [pod for pod in pods if "node" in pod]
    if len(placed) < len(pods):
        return False, f"{_share(len(pods) - len(placed), len(pods))} would not start"
    delays = [pod["afterSeconds"] for pod in placed if "afterSeconds" in pod]
    when = f"once others have left, in {ceil(max(delays))} s at the earliest" if delays else "now"
    return True, f"{_share(len(pods), len(pods))} would start {when}"


def _of_moves(moves: list[Record], job: str) -> tuple[bool, str]:
    if not moves:
        return False, "no moves would let a waiting job start"
    return True, f"{plural(len(moves), 'move')} would let {job} start"


def _of_drain(nodes: list[str], pods: list[Record]) -> tuple[bool, str]:
    node = ", ".join(nodes)
    if protected := sum(pod.get("protected", False) for pod in pods):
        return False, f"{_share(protected, len(pods))} on {node} could not be evicted"
    if stuck := sum("node" not in pod or pod["node"] in nodes for pod in pods):
        return False, f"{_share(stuck, len(pods))} on {node} would find no other node"
    return (
        True,
        f"{_share(len(pods), len(pods))} on {node} would fit elsewhere" if pods else f"no pod has to leave {node}",
    )


def _broken(gang: Record) -> str:
    outcome = "its members would fit elsewhere" if gang["repaired"] else "it could not be made whole again"
    return f"{gang['name']} ({outcome})"


def _of_queues(changes: list[Record], started: list[Record]) -> tuple[bool, str]:
    harms = sum(change["harmful"] for change in changes)
    clause = f"the configuration makes {plural(len(changes) - harms, 'change')}"
    clause += f", lets {plural(len(started), 'waiting pod')} start" if started else ""
    return not harms, clause + (
        f" and has {plural(harms, 'conflict')} with running work" if harms else " and harms no running work"
    )


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} pods" if part < whole else "the pod" if whole == 1 else f"all {whole} pods"
