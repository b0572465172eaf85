"""The forms of queue, user and group names, and the patterns that filters match them with."""

import re
from collections.abc import Callable
from functools import lru_cache

from shim.util.regex import compile_regex

ROOT = "root"
RECOVERY = "@recovery@"

QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
QUEUE_NAME_FORM = "1 to 64 letters, digits or _:#/@-"

# By the key that lists them. ACLs take fewer characters than limits and filters do.
NAMES = {
    "users": re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*\$?"),
    "groups": re.compile(r"[_a-zA-Z][a-zA-Z0-9:_.-]*"),
}
NAME_FORMS = {
    "users": "a letter or _, then letters, digits or :#/_.@-",
    "groups": "a letter or _, then letters, digits or :_.-",
}

_ESCAPE = re.compile(r"\\.")


def is_full_path(name: str) -> bool:
    return name == ROOT or name.startswith(f"{ROOT}.")


@lru_cache(maxsize=1024)
def searcher(pattern: str) -> Callable[[str], object]:
    """An unanchored search in RE2's syntax, which but for \\C is also Go's. Raises ValueError for a bad pattern."""
    if r"\C" in _ESCAPE.findall(pattern):
        raise ValueError(r"\C is not supported")
    try:
        search: Callable[[str], object] = compile_regex(pattern).search
    except ValueError as error:
        raise ValueError(str(error).partition(":")[0]) from None
    return search
