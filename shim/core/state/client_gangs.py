"""A gang that its client manages, as YuniKorn's own shim does: the client sends the placeholders as asks."""

from dataclasses import dataclass, field

from shim.core.state.accounts import over_quota
from shim.core.state.applications import Application, AppState
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Node
from shim.model.resources import Resources


@dataclass(slots=True, eq=False)
class ClientGang:
    """It is also the hint that is announced when the client has confirmed a release."""

    total: Resources
    hard: bool
    timeout: float
    overdue: bool = False
    released: dict[str, str] = field(default_factory=dict)  # by placeholder: the key of its replacement, if it has one
    replacements: dict[str, tuple[str, Node]] = field(default_factory=dict)  # the placeholder of each, and its node

    def obstacle(self, app: Application, ask: Ask) -> Cause | None:
        if ask.key in self.replacements and self.replacements[ask.key][0] in self.released:
            return Cause("gang", "waiting for its placeholder to be released", (self,), quota=True)
        if app.state is AppState.RESUMING:
            return Cause("gang", "waiting for its gang's placeholders to be released", (self,), quota=True)
        return over_quota(app, self.total) if ask.placeholder and not app.allocated else None

    def preferred_nodes(self, ask: Ask) -> list[Node]:
        return [self.replacements[ask.key][1]] if ask.key in self.replacements else []
