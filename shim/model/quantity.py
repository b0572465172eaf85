"""Kubernetes quantities as exact integers."""

import re
from functools import lru_cache

NANO = 10**9
INT64_MAX = 2**63 - 1
MAX_LENGTH = 128

_FORM = re.compile(r"([-+]?)(\d*)(?:\.(\d*))?(?:([KMGTPE]i)|([numkMGTPE])|[eE]([-+]?\d+))?", re.ASCII)
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# Beyond this any exponent rounds to one nano-unit or dwarfs an int64, so the power need not be computed.
_MAX_EXPONENT = 2 * MAX_LENGTH


class QuantityError(ValueError):
    pass


@lru_cache(maxsize=8192)
def nanos(text: str) -> int:
    """The quantity in billionths, rounded away from zero as Kubernetes does."""
    match = _FORM.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if match is None or not (match[2] or match[3]):
        raise QuantityError(f"{text[:MAX_LENGTH]!r} is not a quantity such as 500m, 2 or 1.5Gi")
    sign, whole_part, fraction, binary, decimal, exponent = match.groups("")
    power = max(-_MAX_EXPONENT, min(_MAX_EXPONENT, int(exponent or _DECIMAL.get(decimal, 0)))) + 9 - len(fraction)
    digits = int(whole_part + fraction) * _BINARY.get(binary, 1)
    size: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    if binary:
        size = min(size, INT64_MAX * NANO)
    return -size if sign == "-" else size


def whole(text: str) -> int:
    return round_up(nanos(text), NANO)


def round_up(amount_nanos: int, unit_nanos: int) -> int:
    """Whole units, rounded away from zero and held within an int64."""
    size = min(INT64_MAX, -(-abs(amount_nanos) // unit_nanos))
    return -size if amount_nanos < 0 else size


def spell(amount_nanos: int) -> str:
    """An exact, short spelling."""
    units, rest = divmod(amount_nanos, NANO)
    if rest:
        scale, suffix = next(step for step in ((10**6, "m"), (10**3, "u"), (1, "n")) if rest % step[0] == 0)
        return f"{amount_nanos // scale}{suffix}"
    for suffix, factor in reversed(_BINARY.items()):
        if units and units % factor == 0:
            return f"{units // factor}{suffix}"
    return str(units)
