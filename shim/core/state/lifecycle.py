"""The life of applications, from New to the record that is kept after their end."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from shim.core.state.applications import Application, AppState
from shim.core.state.asks import footprint
from shim.core.state.event_log import EventLog
from shim.core.state.events import AppEnded, AskGone, AskLeaving, EventBus, PodEnded, SignatureChanged
from shim.core.state.hints import RequeueHints
from shim.core.state.outbox import Outbox
from shim.core.state.queue_tree import QueueTree
from shim.model.resources import Resources, add_into
from shim.model.wire import APP_NAMESPACE_TAG, COMPLETING_SECONDS
from shim.util.timers import Timers
from si_proto import si_pb2
from si_proto.si_pb2 import EventRecord

EXPIRY_SECONDS = 3 * 24 * 3600.0
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
MAX_ENDED = 10_000
MAX_STATE_LOG = 100


@dataclass(frozen=True, slots=True)
class EndedApplication:
    id: str
    queue: str
    user: str
    groups: tuple[str, ...]
    submitted: float
    state_log: tuple[tuple[float, AppState], ...]  # the last entry is its end
    peak: Mapping[str, int]
    namespace: str
    message: str = ""
    history: Mapping[tuple[str, str], Mapping[str, int]] = field(default_factory=dict)


class Lifecycle:
    def __init__(
        self, queues: QueueTree, bus: EventBus, hints: RequeueHints, timers: Timers, events: EventLog, outbox: Outbox
    ) -> None:
        self._queues, self._bus, self._hints = queues, bus, hints
        self._timers, self._events, self._outbox = timers, events, outbox
        self.active: dict[str, Application] = {}
        self.ended: deque[EndedApplication] = deque(maxlen=MAX_ENDED)  # oldest first
        self.outcomes: Counter[AppState] = Counter()
        self._last_charged: dict[str, Resources] = {}  # by key, of pods with devices, which are freed first
        bus.on(AskLeaving, self._note_charge)
        bus.on(AskGone, self._add_to_history)

    def accept(self, app: Application, passed_over: str = "") -> None:
        self.active[app.id] = app
        self._queues.add(app)
        app.state_log.append((self._timers.now, app.state))
        self._events.record(EventRecord.APP, EventRecord.ADD, EventRecord.APP_NEW, app.id)
        self._events.counts["applications accepted"] += 1
        self._outbox.accepted_apps.append(
            si_pb2.AcceptedApplication(
                applicationID=app.id, sequence=app.sequence, queue=app.queue.path, passed_over=passed_over
            )
        )

    def reject(self, request: si_pb2.AddApplicationRequest, sequence: int, reason: str) -> None:
        app_id, now, user = request.applicationID, self._timers.now, request.ugi
        self._outbox.rejected_apps.append(
            si_pb2.RejectedApplication(applicationID=app_id, reason=reason, sequence=sequence)
        )
        self._events.record(EventRecord.APP, EventRecord.REMOVE, EventRecord.APP_REJECT, app_id, message=reason)
        log = ((now, AppState.NEW), (now, AppState.REJECTED))
        self._remember(
            EndedApplication(
                app_id,
                request.queueName,
                user.user,
                tuple(user.groups),
                now,
                log,
                {},
                request.tags.get(APP_NAMESPACE_TAG, ""),
                reason,
            )
        )

    def asked(self, app: Application) -> None:
        if app.state is AppState.NEW:
            self.move(app, AppState.ACCEPTED)
        elif app.state is AppState.COMPLETING:
            # Upstream goes straight to Running, and so past any cap on running applications.
            capped = any(account.max_applications for account in app.accounts)
            self.move(app, AppState.ACCEPTED if capped else AppState.RUNNING)

    def placed(self, app: Application) -> None:
        if app.state is AppState.ACCEPTED:
            self.move(app, AppState.RUNNING)
        for name, amount in app.allocated.items():
            if amount > app.peak.get(name, 0):
                app.peak[name] = amount

    def lost_an_ask(self, app: Application) -> None:
        if app.asks:
            return
        if app.state is AppState.FAILING:
            self.end(app)
        elif app.state in (AppState.ACCEPTED, AppState.RUNNING):
            self.move(app, AppState.COMPLETING)
            # A client that numbers its requests removes the application itself, so no ask of its own can come too late.
            if not app.sequence:
                self._timers.set(app, COMPLETING_SECONDS, partial(self.end, app))

    def end(self, app: Application) -> None:
        """It must have no asks left."""
        self.move(app, AppState.FAILED if app.state is AppState.FAILING else AppState.COMPLETED)
        del self.active[app.id]
        app.queue.outcomes[app.state] += 1
        self._bus.emit(AppEnded(app))
        self._queues.remove(app)
        log = tuple(app.state_log)
        self._remember(
            EndedApplication(
                app.id,
                app.queue.path,
                app.user,
                app.groups,
                app.submitted,
                log,
                app.peak,
                app.namespace,
                history=app.history,
            )
        )

    def _note_charge(self, event: AskLeaving) -> None:
        ask = event.ask
        if ask.device_charge and not ask.reservation:
            self._last_charged[ask.key] = footprint(ask)

    def _add_to_history(self, event: AskGone) -> None:
        ask, node = event.ask, event.node
        size = self._last_charged.pop(ask.key, ask.resources)
        if ask.app and node and ask.placed_at:
            kind = "placeholder" if ask.placeholder else "preempted" if ask.preempted else "used"
            total = ask.app.history.setdefault((kind, node.facts.labels.get(INSTANCE_TYPE, "UNKNOWN")), {})
            add_into(total, size, int(self._timers.now - ask.placed_at))
            self._bus.emit(PodEnded(ask, size))

    def move(self, app: Application, state: AppState, message: str = "") -> None:
        was_running, app.state = app.running, state
        now = self._timers.now
        self._timers.cancel(app)
        app.state_log.append((now, state))
        del app.state_log[:-MAX_STATE_LOG]
        if app.running != was_running:
            self._count_running(app)
        detail = EventRecord.ChangeDetail.Value(f"APP_{state.upper()}")
        self._events.record(EventRecord.APP, EventRecord.SET, detail, app.id, message=message)
        self._outbox.updated_apps.append(
            si_pb2.UpdatedApplication(
                applicationID=app.id,
                state=state,
                stateTransitionTimestamp=int(now * 1e9),
                message=message,
                sequence=app.sequence,
            )
        )

    def _count_running(self, app: Application) -> None:
        for account in app.accounts:
            if app.running:
                account.running[app] = None
            else:
                del account.running[app]
                if account.max_applications:
                    self._hints.announce(account)
        if any(account.max_applications for account in app.accounts):
            for ask in app.asks.values():
                self._bus.emit(SignatureChanged(ask))

    def _remember(self, ended: EndedApplication) -> None:
        self.outcomes[ended.state_log[-1][1]] += 1
        self.ended.append(ended)
        if "expiry" not in self._timers:
            self._expire()

    def _expire(self) -> None:
        while self.ended and (left := self.ended[0].state_log[-1][0] + EXPIRY_SECONDS - self._timers.now) <= 0:
            self.ended.popleft()
        if self.ended:
            self._timers.set("expiry", max(left, 1.0), self._expire)
