"""The parts that several explanations share."""

from collections.abc import Iterable

from shim.core.partition import Partition
from shim.core.plugins.devices.claims import Claim
from shim.core.queueing.classes import EquivalenceClass
from shim.core.simulation.query import Record
from shim.core.state.accounts import Account
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang
from shim.core.state.reservations import Reservation
from shim.model.devices import Allocation, DeviceGrant, deletion
from shim.model.times import rfc3339

MAX_LISTED = 20


def causes(ask: Ask, diagnosis: Diagnosis) -> list[Record]:
    return [{"code": cause.code, "text": cause.describe(ask)} for cause in diagnosis.causes[-MAX_LISTED:]]


def quotas(accounts: Iterable[Account], diagnosis: Diagnosis | None = None) -> list[Record]:
    """Those that cap anything."""
    blocker = diagnosis.blocker if diagnosis else None
    return [
        {
            "account": account.title,
            "max": dict(account.max),
            "used": {name: account.allocated.get(name, 0) for name in account.max},
            "maxApplications": account.max_applications,
            "runningApplications": len(account.running),
            "inTheWay": blocker is not None and blocker.text in _own_texts(account),
        }
        for account in accounts
        if account.is_capped
    ]


def _own_texts(account: Account) -> list[str]:
    """A cause's hints can name other accounts too, as a change in any of them may help."""
    causes = (cause(resource) for resource in account.max for cause in (account.spent, account.reserved))
    return [cause.text for cause in (account.full(), *causes)]


def gang(group: Gang | None) -> Record | None:
    if group is None:
        return None
    return {
        "name": group.id,
        "reason": group.reason,
        "state": "admitted" if group.admitted else group.state.lower(),
        "style": "Hard" if group.must_be_whole else "Soft",
        "timeoutSeconds": group.timeout,
        "groups": [
            {
                "name": name,
                "minMember": each.spec.min_member,
                "pods": len(each.members),
                "placed": sum(ask.node is not None for ask in each.members.values()),
                "keptFor": sum(ask.node is not None for ask in each.placeholders.values()),
                "succeeded": each.succeeded,
            }
            for name, each in group.subgroups.items()
        ],
    }


def reservation(own: Reservation | None) -> Record | None:
    if not (own and own.ready):
        return None
    return {
        "reason": own.reason.name.lower(),
        "since": rfc3339(own.since),
        "nodes": [node.name for node in own.nodes()][:MAX_LISTED],
        "quotas": [account.title for account in own.quota],
    }


def reasons(classes: Iterable[tuple[EquivalenceClass, Ask, int]]) -> list[Record]:
    """Given each class with one of its asks and a count: why they wait."""
    return by_frequency((waiting_reason(eclass, ask), ask, count) for eclass, ask, count in classes)


def waiting_reason(eclass: EquivalenceClass, ask: Ask) -> str:
    return eclass.diagnosis.describe(ask) if eclass.diagnosis and eclass.unschedulable else "in line to be tried"


def by_frequency(given: Iterable[tuple[str, Ask, int]]) -> list[Record]:
    """Each reason is given with one of its pods and their number. The commonest comes first."""
    found: dict[str, tuple[Ask, int]] = {}
    for text, ask, count in given:
        example, before = found.get(text, (ask, 0))
        found[text] = (example, before + count)
    ranked = sorted(found.items(), key=lambda item: -item[1][1])[:MAX_LISTED]
    return [{"pods": count, "example": repr(example), "text": text} for text, (example, count) in ranked]


def pods_in(eclass: EquivalenceClass, app: Application) -> tuple[Ask, int]:
    """The first of the application's pods in the class, and their number. A gang's placeholders are not pods."""
    asks = eclass.asks[app]
    pods = [ask for ask in asks if not ask.reservation] if app.gangs else []
    return (pods[0], len(pods)) if pods else (asks.first(), 0 if app.gangs else len(asks))


def holder(claim: Claim, node: Node, devices: list[str]) -> Record:
    pods = [f"reserved for {ask!r}" if ask.reservation else repr(ask) for ask in claim.placed]
    return {
        "node": node.name,
        "devices": devices,
        "claim": claim.key if claim.current else "",
        "pods": pods[:MAX_LISTED],
    } | ({"deleting": why} if (why := deletion(claim.current)) else {})


def granted_devices(partition: Partition, ask: Ask) -> list[Record]:
    """Of a placed ask."""
    devices = partition.framework.devices
    if not devices.applies_to(ask):
        return []
    grant = ask.grants.get(devices.name)
    allocations = {claim.name: claim.allocation for claim in grant.claims} if isinstance(grant, DeviceGrant) else {}
    return [
        {"claim": claim.name, **device}
        for claim in devices.store.used_by(ask)
        for device in allocated_devices(claim.held or allocations.get(claim.name))
    ]


def allocated_devices(allocation: Allocation | None) -> list[Record]:
    return [
        {"request": result.request, "driver": result.driver, "pool": result.pool, "device": result.device}
        for result in (allocation.devices.results if allocation else ())
    ]


def victim(ask: Ask, node: Node) -> Record:
    return {"name": repr(ask), "node": node.name, "queue": ask.app.queue.path if ask.app else ""}
