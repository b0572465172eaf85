"""Why a demand has no answer on a node. The words name nothing that differs between like nodes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from shim.core.plugins.devices.pools import positions
from shim.core.plugins.devices.problem import LimitGroup, LimitKind, Problem
from shim.core.plugins.devices.requests import AttributeConstraint, ClaimRefusal, Option
from shim.core.plugins.devices.search import Request, Search, affordable
from shim.model.devices import MAX_DEVICES_PER_CLAIM
from shim.model.selectors import tolerated

_STEPS = 200
_SHORTAGES = {
    LimitKind.COUNTER: ("counter-spent", "shared counter"),
    LimitKind.CAPACITY: ("capacity-spent", "capacity"),
}


class _Probe:
    """Searches that share one small budget. One that is cut short does not count as failed."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._steps_left = _STEPS

    def fails(self, requests: Sequence[Request], constraints: Sequence[AttributeConstraint]) -> bool:
        search = Search(self.problem, requests, constraints)
        search.run(max(1, self._steps_left // 4))
        self._steps_left -= search.steps
        return search.finished and search.picks is None


def explain(problem: Problem) -> ClaimRefusal:
    """The first request that fails alone, or else the first that fails beside those before it."""
    requests = problem.demand.requests
    for request in requests:
        if refusal := _alone(problem, request):
            return refusal
    probe, constraints = _Probe(problem), problem.demand.constraints
    last = bisect_left(range(1, len(requests)), True, key=lambda end: probe.fails(requests[:end], constraints))
    return _together(probe, requests[: last + 1])


def _alone(problem: Problem, request: Request) -> ClaimRefusal | None:
    reasons = []
    for option in request:
        reason = next(_obstacles(problem, option), None)
        if reason is None:
            return None
        reasons.append((reason[0], f"request {option.name}: {reason[1]}"))
        if problem.offers[option].error and not problem.offers[option].selected:
            break
    return ClaimRefusal(reasons[-1][0], "; ".join(text for _, text in reasons), request[0].claim)


def _obstacles(problem: Problem, option: Option) -> Iterator[tuple[str, str]]:
    """In the order in which devices are weeded out."""
    offer, need = problem.offers[option], problem.needs[option]
    count = need.missing
    if offer.error and (option.takes_all or offer.adequate.bit_count() < count):
        yield "selector-error", f"a selector fails: {offer.error}"
    if offer.unusable and (option.takes_all or offer.adequate.bit_count() < count):
        yield "pool-unusable", offer.unusable
    if offer.selected.bit_count() < count:
        wanted = f"class {option.spec.device_class_name}" + (" and the selector" if option.spec.selectors else "")
        yield (
            "no-device",
            f"fewer than {count} devices match {wanted}" if offer.selected else f"no device matches {wanted}",
        )
    if offer.adequate.bit_count() < count:
        yield "no-device", "the matching devices cannot give the requested capacity"
    if count > MAX_DEVICES_PER_CLAIM:
        yield "no-device", f"it would take more than the {MAX_DEVICES_PER_CLAIM} devices that a claim can hold"
    tolerable = problem.tolerable(option, offer.adequate)
    if tolerable.bit_count() < count:
        taints = (taint for position in positions(offer.adequate) for taint in problem.devices[position].taints)
        barring = next(taint for taint in taints if not tolerated(taint, option.spec.tolerations))
        yield "device-tainted", f"matching devices have the untolerated taint {barring}"
    if not option.spec.admin_access and (tolerable & ~problem.taken).bit_count() < count:
        yield "devices-held", "matching devices are held by other claims"
    if need.mask.bit_count() < count:
        attributes = " or ".join(constraint.attribute for constraint in option.constraints)
        yield "constraint", f"matching devices lack the attribute {attributes}"
    if problem.compatible(need, ()).bit_count() < count:
        yield "counter-spent", "matching devices share no compatibility group with the partitions in use"
    if affordable(problem, need, problem.left, 0).bit_count() < count:
        costs = (cost for position in positions(need.mask) for cost in problem.price(option, position, 0))
        yield _shortage(next(problem.limit_groups[limit] for limit, amount in costs if amount > problem.left[limit]))


def _shortage(limit_group: LimitGroup) -> tuple[str, str]:
    code, noun = _SHORTAGES[limit_group.kind]
    return code, f"too little is left of the {noun} {limit_group.name}"


def _together(probe: _Probe, requests: Sequence[Request]) -> ClaimRefusal:
    problem, last = probe.problem, requests[-1]
    options = [option for request in requests for option in request]
    constraints = list(dict.fromkeys(constraint for option in reversed(options) for constraint in option.constraints))
    about = f"request {last[0].request}: "
    # Loosen one thing after another. The one that lets an answer through is what was in the way.
    for dropped, constraint in enumerate(constraints, 1):
        problem.waive(LimitGroup(LimitKind.DISTINCT, constraint))
        if not probe.fails(requests, constraints[dropped:]):
            wanted = "distinct values" if constraint.distinct else "the same value"
            text = f"too few free devices have {wanted} of {constraint.attribute}"
            return ClaimRefusal(
                "constraint", (about if constraint.claim == last[0].claim else "") + text, constraint.claim
            )
    problem.waive(LimitGroup(LimitKind.COUNTER_SET))
    for limit_group in dict.fromkeys(
        limit_group for limit_group in problem.limit_groups if limit_group.kind in _SHORTAGES
    ):
        problem.waive(limit_group)
        if not probe.fails(requests, ()):
            code, text = _shortage(limit_group)
            return ClaimRefusal(code, about + text, last[0].claim)
    if problem.grouped:
        problem.grouped = 0
        if not probe.fails(requests, ()):
            return ClaimRefusal(
                "counter-spent", f"{about}too few free devices share a compatibility group", last[0].claim
            )
    return ClaimRefusal(
        "devices-held", f"{about}too few devices are left beside the pod's other requests", last[0].claim
    )
