"""Notices that a device we granted is held by another claim, as when a second scheduler was quicker."""

from collections.abc import Iterator
from contextlib import contextmanager

from shim.dispatch.steps import StaleDecision
from shim.model.devices import Allocation


class Clashes:
    """Claims are named by key. Admin access and shares of a device never clash."""

    def __init__(self) -> None:
        self._written = _Holders()
        self._being_written = _Holders()
        # These have lost a clash and threaten nobody, so of two claims of ours one always stays.
        self._giving_way: set[str] = set()

    def observe(self, key: str, allocation: Allocation | None) -> list[str]:
        """Note what the claim holds now. Returns the claims that it clashes with."""
        self._written.record(key, allocation)
        return [rival for _, rival in self._written.rivals(key, allocation)] if allocation else []

    @contextmanager
    def writing(self, key: str, allocation: Allocation) -> Iterator[None]:
        self._being_written.record(key, allocation)
        try:
            yield
        finally:
            self._being_written.record(key, None)

    def require_none(self, key: str, allocation: Allocation) -> None:
        """Raise StaleDecision if the claim must give way, which it then does until `gave_way`."""
        for holders in (self._written, self._being_written):
            for device, rival in holders.rivals(key, allocation):
                if rival not in self._giving_way:
                    self._giving_way.add(key)
                    raise StaleDecision(f"device {device} was taken by claim {rival}")
        self._giving_way.discard(key)

    def gave_way(self, key: str) -> None:
        self._giving_way.discard(key)


class _Holders:
    def __init__(self) -> None:
        self._claims_of: dict[str, list[str]] = {}
        self._devices_of: dict[str, tuple[str, ...]] = {}

    def record(self, key: str, allocation: Allocation | None) -> None:
        for device in self._devices_of.pop(key, ()):
            self._claims_of[device].remove(key)
            if not self._claims_of[device]:
                del self._claims_of[device]
        if allocation:
            self._devices_of[key] = _exclusive_devices(allocation)
            for device in self._devices_of[key]:
                self._claims_of.setdefault(device, []).append(key)

    def rivals(self, key: str, allocation: Allocation) -> Iterator[tuple[str, str]]:
        """Each device of the allocation that another claim holds, with that claim."""
        for device in _exclusive_devices(allocation):
            yield from ((device, holder) for holder in self._claims_of.get(device, ()) if holder != key)


def _exclusive_devices(allocation: Allocation) -> tuple[str, ...]:
    return tuple(
        f"{result.driver}/{result.pool}/{result.device}"
        for result in allocation.devices.results
        if not result.admin_access and not result.share_id
    )
