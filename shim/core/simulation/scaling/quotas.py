"""What the queues would admit of a whole plan."""

from dataclasses import dataclass

from shim.core.state.accounts import Account
from shim.core.state.applications import Application
from shim.core.state.diagnosis import Cause
from shim.model.resources import Resources


@dataclass(slots=True)
class _Left:
    room: dict[str, int]
    starts: int


class Quotas:
    """An account is read when it is first met, which is before the plan has placed anything that it pays for."""

    def __init__(self) -> None:
        self._left: dict[Account, _Left] = {}
        self._started: dict[Application, None] = {}

    def objection(self, app: Application, amounts: Resources) -> Cause | None:
        for account, left in self._capped(app):
            if account.max_applications and left.starts <= 0 and self._has_to_start(app):
                return account.full()
            for resource, room in left.room.items():
                if amounts.get(resource, 0) > room and resource in account.max:
                    return account.spent(resource)
        return None

    def charge(self, app: Application, amounts: Resources) -> None:
        for _, left in self._capped(app):
            left.starts -= self._has_to_start(app)
            for resource in left.room:
                left.room[resource] -= amounts.get(resource, 0)
        self._started[app] = None

    def _has_to_start(self, app: Application) -> bool:
        return not app.running and app not in self._started

    def _capped(self, app: Application) -> list[tuple[Account, _Left]]:
        capped = [account for account in app.accounts if account.max or account.max_applications]
        for account in capped:
            if account not in self._left:
                room = {resource: account.room(resource) for resource in account.max}
                self._left[account] = _Left(room, account.max_applications - len(account.running))
        return [(account, self._left[account]) for account in capped]
