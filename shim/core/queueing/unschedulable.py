"""Unschedulable classes, by the hints that they wait on and by the capacity that they need."""

from collections.abc import Iterator

from shim.core.queueing.classes import EquivalenceClass
from shim.core.queueing.needs import NeedTable
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.hints import ANY_CHANGE, CAPACITY_FREED, NODE_OPENED, Hint
from shim.core.state.pod_groups import Gang


class UnschedulableClasses:
    def __init__(self, needs: NeedTable) -> None:
        self.needs = needs
        # They still cannot run, but their diagnoses may read otherwise by now.
        self.outdated: dict[EquivalenceClass, None] = {}
        self._classes: dict[Hint, dict[EquivalenceClass, None]] = {}
        self._hints_of: dict[EquivalenceClass, dict[Hint, None]] = {}
        self._only_by_needs: dict[EquivalenceClass, None] = {}  # nothing can help them unless it shows in `needs`

    def add(self, eclass: EquivalenceClass, ask: Ask, diagnosis: Diagnosis, obstacle: Diagnosis) -> None:
        """`obstacle` is the diagnosis of the pod that found no node."""
        hints = self._hints_of[eclass] = dict.fromkeys(diagnosis.hints)
        if self._add_needs(eclass, ask, diagnosis, obstacle):
            self._only_by_needs[eclass] = None
            for hint in [hint for hint in hints if hint is ANY_CHANGE or isinstance(hint, Account)]:
                del hints[hint]
        for hint in hints:
            self._classes.setdefault(hint, {})[eclass] = None

    def remove(self, eclass: EquivalenceClass) -> None:
        self._forget_hints(eclass)
        del self._hints_of[eclass]
        self.needs.discard(eclass)
        self._only_by_needs.pop(eclass, None)
        self.outdated.pop(eclass, None)

    def put_off(self, eclass: EquivalenceClass) -> bool:
        """Whether the class can ignore its hints. If so it is `outdated`, and hears of them no more."""
        if eclass not in self._only_by_needs:
            return False
        self._forget_hints(eclass)
        if isinstance(eclass.key, Gang):
            self._hints_of[eclass][eclass.key] = None
            self._classes[eclass.key] = {eclass: None}
        self.outdated[eclass] = None
        return True

    def waiting_on(self, hint: Hint) -> list[EquivalenceClass]:
        return list(self._classes.get(hint, ()))

    def __len__(self) -> int:
        return len(self._hints_of)

    def __iter__(self) -> Iterator[EquivalenceClass]:
        return iter(list(self._hints_of))

    def _add_needs(self, eclass: EquivalenceClass, ask: Ask, diagnosis: Diagnosis, obstacle: Diagnosis) -> bool:
        """True if nothing can help the class unless it shows in `needs`."""
        assert ask.app
        plain = not (ask.app.client_gang or ask.urgent)
        # A quota on some devices, which a freed device may get round.
        if obstacle.blocker and CAPACITY_FREED in obstacle.hints:
            self.needs.add_for_node(eclass, ask)
            return False
        if obstacle.blocker:
            account = next((hint for hint in obstacle.blocker.hints if isinstance(hint, Account)), None)
            # What is reserved for it counts in the account, so it may need less than the table would wait for.
            return bool(plain and account and not ask.app.reserved and self.needs.add_for_quota(eclass, ask, account))
        if isinstance(eclass.key, Gang):
            return self.needs.add_for_gang(eclass, eclass.key)
        local = plain and diagnosis.extra_hints == (NODE_OPENED,) and all(cause.local for cause in diagnosis.causes)
        if local or CAPACITY_FREED in diagnosis.hints:
            self.needs.add_for_node(eclass, ask)
        return local

    def _forget_hints(self, eclass: EquivalenceClass) -> None:
        hints = self._hints_of[eclass]
        for hint in hints:
            del self._classes[hint][eclass]
            if not self._classes[hint]:
                del self._classes[hint]
        hints.clear()
