"""Room kept for a waiting pod or gang. Its stand-ins overcommit their nodes until the pods in the way have gone."""

from dataclasses import dataclass, field

from shim.core.plugins.framework import Framework
from shim.core.preemption.laws import priority_through, side_of
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.transaction import Transaction

# A waiting gang's application, or the key of any other ask.
Holder = Application | str


def holder_of(ask: Ask) -> Holder:
    app = ask.app
    return app if app and app.gang and app.gang.waiting else ask.key


@dataclass(slots=True, eq=False)
class Hold:
    holder: Holder
    app: Application
    priority: int
    firm: bool  # paid for by evictions. Any other hold gives way to more urgent work
    displaced: "Hold | None"
    ready: bool = False  # every seat has its room; until then the search goes on
    stand_ins: list[Ask] = field(default_factory=list)
    awaited: dict[str, None] = field(default_factory=dict)  # the keys of the pods that are in its way
    nominees: list[str] = field(default_factory=list)
    note: str = ""  # for the reason why its pods wait


class Holds:
    def __init__(self, transaction: Transaction, framework: Framework) -> None:
        self._transaction, self._framework = transaction, framework
        self.by_holder: dict[Holder, Hold] = {}
        self.soft: dict[Hold, None] = {}
        self.by_stand_in: dict[Ask, Hold] = {}

    def open(self, holder: Holder, app: Application, priority: int, *, firm: bool) -> Hold:
        """A soft hold that the holder has already keeps its room, and comes back if the new one is closed first."""
        hold = self.by_holder[holder] = Hold(holder, app, priority, firm, self.by_holder.get(holder))
        if not firm:
            self.soft[hold] = None
        return hold

    def add(self, hold: Hold, stand_in: Ask) -> None:
        self._framework.track(stand_in)
        hold.stand_ins.append(stand_in)
        self.by_stand_in[stand_in] = hold

    def yielding(self, ask: Ask, own: Hold | None) -> list[Ask]:
        """Others' stand-ins whose room the ask may use if it finds no other."""
        pressing = own.firm if own else ask.urgent
        holds = [hold for hold in self.soft if hold is not own and (pressing or _outranks(ask, hold))]
        yielding = [stand_in for hold in holds for stand_in in hold.stand_ins]
        if own and own.firm and own.ready and not own.awaited:
            # Its own victims have gone, so it need not wait for those of a later preemptor on its nodes.
            nodes = dict.fromkeys(stand_in.node for stand_in in own.stand_ins if stand_in.node)
            kept = ((other, self.by_stand_in.get(other)) for node in nodes for other in node.asks.values())
            yielding += [other for other, hold in kept if hold and hold.firm and hold.awaited]
        return yielding

    def trim(self, hold: Hold, keep: int) -> None:
        while len(hold.stand_ins) > keep:
            stand_in = hold.stand_ins.pop()
            if stand_in.node:
                self._transaction.deallocate(stand_in)
            self._framework.untrack(stand_in)
            del self.by_stand_in[stand_in]

    def close(self, hold: Hold) -> None:
        self.trim(hold, 0)
        self.soft.pop(hold, None)
        current = self.by_holder[hold.holder]
        if current is not hold:
            current.displaced = None
        elif hold.displaced:
            self.by_holder[hold.holder] = hold.displaced
        else:
            del self.by_holder[hold.holder]


def _outranks(ask: Ask, hold: Hold) -> bool:
    assert ask.app
    ours, theirs = ask.app.queue, hold.app.queue
    priority = priority_through(side_of(ours, theirs), ask.priority)
    return priority > priority_through(side_of(theirs, ours), hold.priority)
