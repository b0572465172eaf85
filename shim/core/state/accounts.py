"""Usage held against caps. A queue, a user in a queue and a group in a queue are all accounts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from shim.core.state.applications import Application
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.model.resources import Resources, add_into, spell_amount

DEVICE_QUOTA = "device-quota"
QUOTA_RESERVED = "quota-reserved"


@dataclass(slots=True, eq=False)
class Account:
    """It is also the hint that is announced when its usage falls."""

    title: str
    is_queue: bool = False
    max: Resources = field(default_factory=dict)
    max_applications: int = 0
    allocated: dict[str, int] = field(default_factory=dict)
    promised: dict[str, int] = field(default_factory=dict)  # to jobs with a backfill reservation
    running: dict[Application, None] = field(default_factory=dict)
    members: int = 0

    @property
    def is_capped(self) -> bool:
        return bool(self.max or self.max_applications)

    def remaining(self, resource: str) -> int:
        return max(0, self.max[resource] - self.allocated.get(resource, 0))

    def unpromised(self, resource: str) -> int:
        return max(0, self.remaining(resource) - self.promised.get(resource, 0))

    def obstacle(self, app: Application, resources: Resources) -> Cause | None:
        if 0 < self.max_applications <= len(self.running) and not (app.running or app in self.running):
            return self.full()
        for resource in self.max:
            if resources.get(resource, 0) > self.remaining(resource):
                return self.spent(resource)
        return None

    def spent(self, resource: str) -> Cause:
        cap = spell_amount(resource, self.max[resource])
        text = f"waiting for quota: {self.title} has too little left of its maximum of {cap} {resource}"
        return Cause("queue-max" if self.is_queue else "limit-max", text, (self,), quota=True)

    def reserved(self, resource: str) -> Cause:
        text = f"waiting for quota: the {resource} that {self.title} has left is reserved for an earlier job"
        return Cause(QUOTA_RESERVED, text, (self,), quota=True)

    def full(self) -> Cause:
        text = f"waiting for quota: {self.title} already runs its maximum of {self.max_applications} application(s)"
        return Cause("max-applications", text, (self,), quota=True)


def is_capped(app: Application) -> bool:
    return any(account.max or account.max_applications for account in app.accounts)


def awaits_a_start(app: Application) -> bool:
    """Whether a cap on the number of running applications could hold it back."""
    return not app.running and any(account.max_applications for account in app.accounts)


def over_quota(app: Application, resources: Resources) -> Cause | None:
    for account in app.accounts:
        if cause := account.obstacle(app, resources):
            return cause
    for account in app.accounts:
        for resource in account.promised:
            if resource in account.max and resources.get(resource, 0) > account.unpromised(resource):
                return account.reserved(resource)
    return None


def headroom(app: Application) -> dict[str, int]:
    remaining: dict[str, int] = {}
    for account in app.accounts:
        for resource in account.max:
            remaining[resource] = min(account.unpromised(resource), remaining.get(resource, account.max[resource]))
    return remaining


def name_device_quota(app: Application, diagnosis: Diagnosis) -> Diagnosis:
    """The device plugin knows only which resource ran out. Say whose cap that is."""
    resources = [cause.text for cause in diagnosis.causes if cause.code == DEVICE_QUOTA]
    capping = [(account, resource) for resource in resources for account in app.accounts if resource in account.max]
    if not capping:
        return diagnosis
    tightest, resource = min(capping, key=lambda pair: pair[0].unpromised(pair[1]))
    hints = (*diagnosis.hints, *(account for account, _ in capping))
    blocker = (
        tightest.reserved(resource)
        if resource in tightest.promised and tightest.remaining(resource)
        else tightest.spent(resource)
    )
    return replace(diagnosis, blocker=blocker, nodes=0, removed=(), extra_hints=hints)


class QuotaTally:
    """What the quotas would admit of many waiting pods together. It charges copies, each made when it is first met."""

    def __init__(self) -> None:
        self._copies: dict[Account, Account] = {}

    def objection(self, app: Application, amounts: Resources) -> Cause | None:
        return next(filter(None, (account.obstacle(app, amounts) for account in self._accounts(app))), None)

    def charge(self, app: Application, amounts: Resources) -> None:
        for account in self._accounts(app):
            add_into(account.allocated, amounts)
            account.running[app] = None

    def _accounts(self, app: Application) -> list[Account]:
        capped = [account for account in app.accounts if account.is_capped]
        for account in capped:
            if account not in self._copies:
                running = dict(account.running) if account.max_applications else {}
                self._copies[account] = replace(account, allocated=dict(account.allocated), running=running)
        return [self._copies[account] for account in capped]
