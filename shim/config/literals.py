"""Booleans, integers and delays written as text, read as strictly as YuniKorn reads them."""

import re

from shim.config.problems import quote
from shim.model.times import parse_duration

INT32 = range(-(2**31), 2**31)
UINT64 = range(2**64)

_INTEGER = re.compile(r"[-+]?[0-9]{1,64}")
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


def parse_boolean(text: str) -> bool:
    if text not in _BOOLEANS:
        raise ValueError(f"{quote(text)} is neither true nor false")
    return _BOOLEANS[text]


def parse_integer(text: str, allowed: range) -> int:
    if not _INTEGER.fullmatch(text) or int(text) not in allowed:
        raise ValueError(f"{quote(text)} is not a whole number from {allowed[0]} to {allowed[-1]}")
    return int(text)


def parse_delay(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError(f"{quote(text)} is not a positive duration")
    return seconds
