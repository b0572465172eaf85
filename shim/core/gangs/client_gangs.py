"""YuniKorn's gang protocol: the client's placeholders go one by one, and each release awaits its confirmation."""

from functools import partial

from shim.core.partition import Partition
from shim.core.state.applications import Application, AppState
from shim.core.state.asks import Ask
from shim.core.state.client_gangs import ClientGang
from shim.core.state.events import AskAdded, AskGone, Scheduled
from si_proto.si_pb2 import PLACEHOLDER_REPLACED, TIMEOUT


class ClientGangs:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._stale: dict[Application, None] = {}
        partition.bus.on(AskAdded, lambda event: self._review_later(event.ask.app))
        partition.bus.on(Scheduled, self._placed)
        partition.bus.on(AskGone, self._gone)

    def _review_later(self, app: Application | None) -> None:
        if app and app.client_gang:
            self._stale[app] = None

    def _placed(self, event: Scheduled) -> None:
        app = event.group.app
        if app.client_gang:
            if app.client_gang.replacements.pop(event.asks[0].key, None):
                event.asks[0].replaced_placeholder = True
            self._review_later(app)

    def _gone(self, event: AskGone) -> None:
        ask = event.ask
        if not (ask.app and (gang := ask.app.client_gang)):
            return
        gang.replacements.pop(ask.key, None)
        if replacement := self._partition.asks.get(gang.released.pop(ask.key, "")):
            self._partition.set_urgent(replacement, True)
        self._partition.hints.announce(gang)
        self._review_later(ask.app)

    def review(self) -> None:
        while self._stale:
            app = next(iter(self._stale))
            assert app.client_gang
            self._review(app, app.client_gang)
            del self._stale[app]

    def _review(self, app: Application, gang: ClientGang) -> None:
        partition = self._partition
        unused = [ask for ask in app.asks.values() if ask.placeholder and ask.key not in gang.released]
        if gang.overdue and unused:
            self._time_out(app, gang, unused)
        elif not unused:
            partition.timers.cancel(gang)
        elif held := [ask for ask in unused if ask.node]:
            if gang not in partition.timers:
                partition.timers.set(gang, gang.timeout, partial(self._run_out, app, gang))
            self._find_replacements(app, gang, held)
        gang.overdue = False
        if app.state is AppState.RESUMING and not gang.released:
            partition.apps.move(app, AppState.ACCEPTED)
            partition.apps.lost_an_ask(app)

    def _find_replacements(self, app: Application, gang: ClientGang, held: list[Ask]) -> None:
        for ask in list(app.asks.values()):
            if ask.node or ask.placeholder or not ask.task_group or ask.key in gang.replacements:
                continue
            for placeholder in held:
                if placeholder.task_group != ask.task_group or placeholder.key in gang.released:
                    continue
                if all(amount <= placeholder.resources.get(name, 0) for name, amount in ask.resources.items()):
                    self._hand_over(gang, placeholder, ask)
                    break
                self._release(gang, placeholder, f"the placeholder is smaller than {ask.key}")

    def _hand_over(self, gang: ClientGang, placeholder: Ask, replacement: Ask) -> None:
        partition = self._partition
        assert placeholder.node
        gang.released[placeholder.key] = replacement.key
        gang.replacements[replacement.key] = placeholder.key, placeholder.node
        partition.outbox.release(
            placeholder, PLACEHOLDER_REPLACED, f"replaced by {replacement.key}", partition.qualified_name
        )

    def _release(self, gang: ClientGang, ask: Ask, message: str) -> None:
        """Its capacity is free only once the client confirms. An ask that has none goes at once."""
        partition = self._partition
        partition.outbox.release(ask, TIMEOUT, message, partition.qualified_name)
        if ask.node:
            gang.released[ask.key] = ""
        else:
            partition.remove_ask(ask)
            partition.bus.emit(AskGone(ask, None))

    def _run_out(self, app: Application, gang: ClientGang) -> None:
        gang.overdue = True
        self._review_later(app)

    def _time_out(self, app: Application, gang: ClientGang, unused: list[Ask]) -> None:
        message = f"the placeholders of {app.id} timed out after {gang.timeout:g} s"
        started = any(ask.node and not ask.placeholder for ask in app.asks.values())
        if not started and not all(ask.node for ask in unused):
            self._partition.apps.move(app, AppState.FAILING if gang.hard else AppState.RESUMING, message)
        for ask in unused:
            self._release(gang, ask, message)
        if app.state is AppState.FAILING:
            for ask in [ask for ask in app.asks.values() if ask.node is None]:
                self._release(gang, ask, message)
        self._partition.apps.lost_an_ask(app)
