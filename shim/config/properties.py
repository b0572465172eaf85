"""A queue's `properties`: their values, defaults and inheritance."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from shim.config.literals import INT32, UINT64, parse_delay, parse_integer
from shim.config.problems import quote, suggestion


@dataclass(frozen=True)
class QueueProperties:
    fair: bool = False
    sort_by_priority: bool = True
    priority_fence: bool = False
    priority_offset: int = 0
    preemption_policy: Literal["default", "fence", "disabled"] = "default"
    preemption_delay: float = 30.0
    quota_preemption_delay: float = 0.0  # 0 is off
    gang_timeout: float = 0.0  # 0 is none
    gang_style: Literal["", "Soft", "Hard"] = ""
    halflife: float | None = None  # 0 is off, even under a parent that has one
    preempts_within: bool = False
    min_runtime: float = 0.0
    consolidation: bool = False


def _choice(meanings: Mapping[str, object], any_case: bool = True) -> Callable[[str], object]:
    def parse(text: str) -> object:
        word = text.lower() if any_case else text
        if word not in meanings:
            raise ValueError(f"{quote(text)} is not one of {', '.join(meanings)}")
        return meanings[word]

    return parse


_SWITCH = _choice({"enabled": True, "disabled": False})

# The field that each key sets, if any, and its parser.
_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "application.sort.policy": ("fair", _choice({"fifo": False, "fair": True, "stateaware": False}, any_case=False)),
    "application.sort.priority": ("sort_by_priority", _SWITCH),
    "priority.policy": ("priority_fence", _choice({"default": False, "fence": True})),
    "priority.offset": ("priority_offset", lambda text: parse_integer(text, INT32)),
    "preemption.policy": ("preemption_policy", _choice({word: word for word in ("default", "fence", "disabled")})),
    "preemption.delay": ("preemption_delay", parse_delay),
    "preemption.within": ("preempts_within", _SWITCH),
    "preemption.minruntime": ("min_runtime", parse_delay),
    "consolidation": ("consolidation", _SWITCH),
    "quota.preemption.delay": ("quota_preemption_delay", parse_delay),
    "fairshare.halflife": ("halflife", lambda text: 0.0 if text in ("0", "0s") else parse_delay(text)),
    "gang.timeout": ("gang_timeout", parse_delay),
    "gang.style": ("gang_style", _choice({"soft": "Soft", "hard": "Hard"})),
    "application.unschedasks.backoff": ("", lambda text: parse_integer(text, UINT64)),
    "application.unschedasks.backoff.delay": ("", parse_delay),
}


def parse_properties(raw: Mapping[str, str]) -> QueueProperties:
    """A bad value falls back to its default, and unknown keys are ignored."""
    values: dict[str, Any] = {}
    for key, (name, parse) in _FIELDS.items():
        if name and key in raw:
            with suppress(ValueError):
                values[name] = parse(raw[key])
    return QueueProperties(**values)


def inherit(parent_raw: Mapping[str, str], own_raw: Mapping[str, str]) -> dict[str, str]:
    """A configured queue's properties, given all those that hold for its parent."""
    return {key: _handed_down(key, value) for key, value in parent_raw.items()} | dict(own_raw)


def _handed_down(key: str, value: str) -> str:
    if key == "priority.offset":
        return "0"
    if key == "priority.policy" or (key == "preemption.policy" and value.lower() != "disabled"):
        return "default"
    return value


def why_ignored(key: str, value: str) -> str | None:
    """Why a property has no effect, if it has none."""
    if key not in _FIELDS:
        return f"the unknown property {quote(key)} is ignored{suggestion(key, _FIELDS)}"
    try:
        _FIELDS[key][1](value)
    except ValueError as error:
        return f"{key} falls back to its default: {error}"
    return None
