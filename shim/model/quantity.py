"""Kubernetes quantities as exact integers."""

import math
import re
from decimal import MAX_EMAX, MIN_EMIN, ROUND_UP, Context, Decimal
from functools import lru_cache

NANO = 10**9
INT64_MAX = 2**63 - 1
MAX_LENGTH = 128

_FORM = re.compile(r"([-+]?)(\d*+)(?:\.(\d*+))?(?:([KMGTPE]i)|([numkMGTPE])|[eE]([-+]?\d+))?", re.ASCII)
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_MAX_EXPONENT = 10**7  # more than the digits that fit in an object
_ARITHMETIC = Context(prec=MAX_LENGTH, rounding=ROUND_UP, Emin=MIN_EMIN, Emax=MAX_EMAX)
_LARGEST = Decimal("1e280")  # far beyond an int64, while sums and ratios still fit a float


class QuantityError(ValueError):
    pass


@lru_cache(maxsize=8192)
def nanos(text: str) -> int:
    """The quantity in billionths, rounded away from zero as Kubernetes does.

    The API server accepts any number of digits, so no well-formed quantity is refused for its size.
    """
    match = _FORM.fullmatch(text)
    if match is None or not (match[2] or match[3]):
        raise QuantityError(f"{text[:MAX_LENGTH]!r} is not a quantity such as 500m, 2 or 1.5Gi")
    sign, whole_part, fraction, binary, decimal, exponent = match.groups("")
    power = int(max(-_MAX_EXPONENT, min(_MAX_EXPONENT, float(exponent or _DECIMAL.get(decimal, 0))))) + 9
    factor = _ARITHMETIC.scaleb(_BINARY.get(binary, 1), power)
    exact = _ARITHMETIC.multiply(Decimal(f"{whole_part}.{fraction}"), factor)
    size = math.ceil(min(exact, _LARGEST))
    if binary:
        size = min(size, INT64_MAX * NANO)
    return -size if sign == "-" else size


@lru_cache(maxsize=8192)
def is_spelled_whole(text: str) -> bool:
    """Whether Kubernetes parses a valid quantity as an integer, which it does not for 1000m, 1.5Gi or 100Ti."""
    match = _FORM.fullmatch(text)
    assert match
    _, whole_part, fraction, binary, decimal, exponent = match.groups("")
    digits = len(whole_part.lstrip("0") or "0")
    if binary:
        return not fraction and digits + 3 * (1 + list(_BINARY).index(binary)) <= 14
    return digits + len(fraction) <= 18 and float(exponent or _DECIMAL.get(decimal, 0)) >= len(fraction)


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
