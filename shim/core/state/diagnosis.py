"""Why a pod cannot run. Conditions, events and queries all read these values."""

from __future__ import annotations

from dataclasses import dataclass, field

from shim.core.state.asks import Ask
from shim.core.state.hints import Hint

MAX_CAUSES_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Cause:
    """Pods that wait together share a cause, so its text names nothing that differs between them."""

    code: str  # a stable name for the kind of cause, such as "insufficient-resource"
    text: str  # reads well alone and, without a subject, after a count of nodes: "insufficient cpu"
    hints: tuple[Hint, ...] = ()
    claim: int | None = None  # which of `Ask.claims` it is about; its name is put before the text
    quota: bool = False  # more nodes would not help
    subject: str = ""  # what else it is about, such as "volume claim data"
    local: bool = False  # a lack of capacity, or it shows in `Plugin.admits`: only a change to that node lifts it

    def describe(self, ask: Ask) -> str:
        subject = self._subject(ask)
        return f"{subject}: {self.text}" if subject else self.text

    def describe_nodes(self, count: int, ask: Ask) -> str:
        return f"{count} ruled out by {self.describe(ask)}" if self._subject(ask) else f"{count} {self.text}"

    def _subject(self, ask: Ask) -> str:
        if self.claim is None:
            return self.subject
        entry = ask.claims[self.claim]
        return f"claim {entry.claim or entry.name}"


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Either one `blocker` that rules out every node, or how many of the `nodes` each cause removed."""

    blocker: Cause | None = None
    nodes: int = 0
    removed: tuple[tuple[Cause, int], ...] = ()
    extra_hints: tuple[Hint, ...] = field(default=(), compare=False)
    preamble: str = ""

    @property
    def causes(self) -> tuple[Cause, ...]:
        return (self.blocker,) if self.blocker else tuple(cause for cause, _ in self.removed)

    @property
    def quota(self) -> bool:
        return any(cause.quota for cause in self.causes)

    @property
    def lacks_capacity(self) -> bool:
        """Whether it might fit if some pods were not there."""
        return self.blocker is None and self.nodes > 0 and not self.quota

    @property
    def hints(self) -> tuple[Hint, ...]:
        return (*self.extra_hints, *(hint for cause in self.causes for hint in cause.hints))

    def describe(self, ask: Ask) -> str:
        if self.blocker:
            return self.preamble + self.blocker.describe(ask)
        if not self.nodes:
            return self.preamble + "no nodes are available"
        # The last causes are those of the nodes that came closest.
        parts = [cause.describe_nodes(count, ask) for cause, count in self.removed[-MAX_CAUSES_SHOWN:]]
        if others := sum(count for _, count in self.removed[:-MAX_CAUSES_SHOWN]):
            parts.append(f"{others} for other causes")
        separator = "; " if any(": " in part for part in parts) else ", "
        return f"{self.preamble}0/{self.nodes} nodes are available: {separator.join(parts)}"
