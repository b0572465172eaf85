"""The parts that several explanations share."""

from collections.abc import Iterable

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.devices.claim import Claim
from shim.core.nodes import Node
from shim.core.partition import Partition
from shim.core.queues.accounts import Account
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict
from shim.core.views.view import Record
from shim.model.devices import Allocation, DeviceGrant

MAX_LISTED = 20


def causes(ask: Ask, verdict: Verdict) -> list[Record]:
    return [{"code": cause.code, "text": cause.describe(ask)} for cause in verdict.causes[-MAX_LISTED:]]


def quotas(accounts: Iterable[Account], verdict: Verdict | None = None) -> list[Record]:
    """Those that cap anything."""
    blocker = verdict.blocker if verdict else None
    return [
        {
            "account": account.title,
            "max": dict(account.max),
            "used": {name: account.allocated.get(name, 0) for name in account.max},
            "maxApplications": account.max_applications,
            "runningApplications": len(account.running),
            "inTheWay": blocker is not None and account in blocker.waits,
        }
        for account in accounts
        if account.max or account.max_applications
    ]


def gang(app: Application) -> Record | None:
    if app.gang is None:
        return None
    return {
        "state": "waiting" if app.gang.waiting else "dissolved" if app.gang.dissolved else "admitted",
        "style": "Hard" if app.gang.hard else "Soft",
        "timeoutSeconds": app.gang.timeout,
        "groups": [
            {
                "name": name,
                "minMember": group.spec.min_member,
                "pods": len(group.members),
                "placed": sum(ask.node is not None for ask in group.members.values()),
                "keptFor": sum(ask.node is not None for ask in group.stand_ins.values()),
                "succeeded": group.succeeded,
            }
            for name, group in app.gang.groups.items()
        ],
    }


def reasons(lanes: Iterable[tuple[Lane, Ask, int]]) -> list[Record]:
    """Given each lane with one of its asks and a count: why they wait, the commonest reason first."""
    found: dict[str, tuple[Ask, int]] = {}
    for lane, ask, count in lanes:
        text = lane.verdict.describe(ask) if lane.verdict and lane.parked else "in line to be tried"
        example, before = found.get(text, (ask, 0))
        found[text] = (example, before + count)
    ranked = sorted(found.items(), key=lambda item: -item[1][1])[:MAX_LISTED]
    return [{"pods": count, "example": repr(example), "text": text} for text, (example, count) in ranked]


def pods_in(lane: Lane, app: Application) -> tuple[Ask, int]:
    """The first of the application's pods in the lane, and their number. A gang's stand-ins are not pods."""
    asks = lane.asks[app]
    pods = [ask for ask in asks if not ask.stand_in] if app.gang else []
    return (pods[0], len(pods)) if pods else (asks.first(), 0 if app.gang else len(asks))


def holder(claim: Claim, node: Node, devices: list[str]) -> Record:
    pods = [f"room kept for {ask!r}" if ask.stand_in else repr(ask) for ask in claim.placed]
    return {
        "node": node.name,
        "devices": devices,
        "claim": claim.key if claim.current else "",
        "pods": pods[:MAX_LISTED],
    }


def granted_devices(partition: Partition, ask: Ask) -> list[Record]:
    """Of a placed ask."""
    devices = partition.placer.devices
    if not devices.concerns(ask):
        return []
    grant = ask.grants.get(devices.name)
    allocations = {claim.name: claim.allocation for claim in grant.claims} if isinstance(grant, DeviceGrant) else {}
    return [
        {"claim": claim.name, **device}
        for claim in devices.book.used_by(ask)
        for device in allocated_devices(claim.held or allocations.get(claim.name))
    ]


def allocated_devices(allocation: Allocation | None) -> list[Record]:
    return [
        {"request": result.request, "driver": result.driver, "pool": result.pool, "device": result.device}
        for result in (allocation.devices.results if allocation else ())
    ]


def victim(ask: Ask) -> Record:
    return {"name": repr(ask), "node": str(ask.node), "queue": ask.app.queue.path if ask.app else ""}
