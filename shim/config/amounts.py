"""The resource maps of a queue configuration, whose quantities are YuniKorn's and not those of Kubernetes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache

from shim.config.problems import Severity, quote, suggestion
from shim.config.section import Section
from shim.model.quantity import INT64_MAX, NANO, nanos, round_up
from shim.model.resources import DEVICE_CLASS_DOMAIN, DEVICES_SUFFIX, MEMORY, PODS, VCORE, Resources, spell_amount
from shim.model.yamltext import Scalar

_FORM = re.compile(r"([0-9]+)[ \t\n\f\r]*([A-Za-z]*)")
_FACTORS = {
    "": 1,
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
}
_VCORE_FACTORS = {suffix: factor * 1000 for suffix, factor in _FACTORS.items()} | {"m": 1}
_USUALLY_COUNTED = ("devices", MEMORY)  # of a device class
_USUAL_NAMES = (VCORE, MEMORY, PODS, "ephemeral-storage")
_SUSPICIOUS_MEMORY = 2**20
_NEGLIGIBLE_ROUNDING = 10**6  # above so many units, as with the bytes of 0.1Gi


def parse_amount(name: str, text: str) -> int:
    """A quantity in the scheduler's units. Raises ValueError."""
    factors = _VCORE_FACTORS if name == VCORE else _FACTORS
    match = _FORM.fullmatch(text.strip())
    if match is None or match[2] not in factors:
        raise ValueError(f"{quote(text)} is not a quantity{_respelling(name, text)}")
    digits = match[1].lstrip("0") or "0"
    if len(digits) > len(str(INT64_MAX)) or (amount := int(digits) * factors[match[2]]) > INT64_MAX:
        raise ValueError(f"{quote(text)} is too large")
    return amount


def _respelling(name: str, text: str) -> str:
    with suppress(ValueError):
        exact, unit = nanos(text), NANO // 1000 if name == VCORE else NANO
        amount = round_up(exact, unit)
        if amount > _NEGLIGIBLE_ROUNDING or (amount > 1 and amount * unit == exact):
            return f"; write it as {spell_amount(name, amount)}"
    return f": write digits, then at most one of {'m ' if name == VCORE else ''}{' '.join(_FACTORS).strip()}"


def read_amounts(amounts: Section, severity: Severity = Severity.ERROR) -> dict[str, int]:
    """The quantities that can be read; the others are reported with the given severity."""
    result = {}
    for name in amounts.free_keys():
        text = amounts.text(name)
        if not isinstance(amounts.node.entries[name], Scalar):
            continue
        try:
            result[name] = parse_amount(name, text)
        except ValueError as error:
            amounts.report(severity, name, f"{name}: {error}")
        if advice := advice_on_name(name):
            amounts.warn(name, advice)
        elif name == MEMORY and 0 < result.get(name, 0) < _SUSPICIOUS_MEMORY and text.isdigit():
            amounts.warn(name, f"memory is counted in bytes, so this is only {text} bytes; did you mean {text}M?")
    return result


@lru_cache(maxsize=256)
def advice_on_name(name: str) -> str | None:
    """Why no pod would ever ask for a resource of this name, if that can be told."""
    device_class, found, counted = name.partition(DEVICE_CLASS_DOMAIN)
    if name in _USUAL_NAMES or (found and counted in _USUALLY_COUNTED):
        return None
    if found and counted:  # any capacity of a shareable device, unless it looks like a slip
        near = get_close_matches(counted.lower(), _USUALLY_COUNTED, 1, 0.8)
        return f"no pod asks for {quote(name)}; did you mean {quote(device_class + found + near[0])}?" if near else None
    if name.lower() in ("cpu", "cpus"):
        return f"{quote(name)} has no effect here: processors are called {VCORE!r}"
    device_class, found, _ = name.lower().partition(".deviceclass")
    hint = f"; did you mean {quote(device_class + DEVICES_SUFFIX)}?" if found else suggestion(name, _USUAL_NAMES, 0.8)
    return f"no pod asks for {quote(name)}{hint}" if hint else None


def excesses(amounts: Resources, ceiling: Resources) -> Iterator[tuple[str, str, str]]:
    """Each resource that both set and that is above the ceiling: its name, and the two amounts spelled out."""
    for name, amount in amounts.items():
        if amount > ceiling.get(name, amount):
            yield name, spell_amount(name, amount), spell_amount(name, ceiling[name])


def tightest(first: Resources, second: Resources) -> Resources:
    if not first or not second:
        return first or second
    return {**first, **{name: min(amount, first.get(name, amount)) for name, amount in second.items()}}
