"""Unschedulable classes, by the hints that they wait on and by the room that they need."""

from collections.abc import Iterator

from shim.core.queueing.classes import EquivalenceClass
from shim.core.queueing.needs import NeedTable
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.hints import NODE_OPENED, ROOM, Hint


class UnschedulableClasses:
    def __init__(self) -> None:
        self.needs = NeedTable()
        # They still cannot run, but their diagnoses may read otherwise by now.
        self.outdated: dict[EquivalenceClass, None] = {}
        self._classes: dict[Hint, dict[EquivalenceClass, None]] = {}
        self._hints_of: dict[EquivalenceClass, dict[Hint, None]] = {}
        self._told_by_needs: dict[EquivalenceClass, None] = {}  # nothing can help them unless it shows in `needs`

    def add(self, eclass: EquivalenceClass, ask: Ask, diagnosis: Diagnosis) -> None:
        hints = self._hints_of[eclass] = dict.fromkeys(diagnosis.hints)
        for hint in hints:
            self._classes.setdefault(hint, {})[eclass] = None
        alone = ask.app and not (ask.app.gangs or ask.app.stock_gang)
        if alone and (account := _only_account(diagnosis)):
            self.needs.add_for_quota(eclass, ask, account)
            self._told_by_needs[eclass] = None
        elif alone and diagnosis.extra_hints == (NODE_OPENED,) and all(cause.local for cause in diagnosis.causes):
            self.needs.add_for_node(eclass, ask)
            self._told_by_needs[eclass] = None
        elif ROOM in hints:
            self.needs.add_for_node(eclass, ask)

    def remove(self, eclass: EquivalenceClass) -> None:
        self._forget_hints(eclass)
        del self._hints_of[eclass]
        self.needs.discard(eclass)
        self._told_by_needs.pop(eclass, None)
        self.outdated.pop(eclass, None)

    def put_off(self, eclass: EquivalenceClass) -> bool:
        """Whether the class can sleep through its hints. If so it is `outdated`, and hears of them no more."""
        if eclass not in self._told_by_needs:
            return False
        self._forget_hints(eclass)
        self.outdated[eclass] = None
        return True

    def waiting_on(self, hint: Hint) -> list[EquivalenceClass]:
        return list(self._classes.get(hint, ()))

    def __len__(self) -> int:
        return len(self._hints_of)

    def __iter__(self) -> Iterator[EquivalenceClass]:
        return iter(list(self._hints_of))

    def _forget_hints(self, eclass: EquivalenceClass) -> None:
        hints = self._hints_of[eclass]
        for hint in hints:
            del self._classes[hint][eclass]
            if not self._classes[hint]:
                del self._classes[hint]
        hints.clear()


def _only_account(diagnosis: Diagnosis) -> Account | None:
    """The account, if its own cap is all that the diagnosis speaks of."""
    match diagnosis.blocker and not diagnosis.extra_hints and diagnosis.blocker.hints:
        case (Account() as account,):
            return account
    return None
