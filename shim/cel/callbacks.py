"""How a Python function is offered to the CEL library."""

from collections.abc import Callable
from typing import Any, NamedTuple

# The library dispatches on "a message", whatever its type, so a function that takes one checks it with `text_of`.
MESSAGE = "kubernetes.Quantity"


class Callback(NamedTuple):
    """Parameters are scalars or messages, never dyn, lists or maps: converting an optional crashes the library."""

    name: str
    parameters: tuple[str, ...]
    result: str
    run: Callable[..., object]


def text_of(value: Any, kind: Any) -> str:
    if not isinstance(value, kind):
        raise TypeError(f"expected a {kind.DESCRIPTOR.name}, not a {value.DESCRIPTOR.name}")
    text: str = value.text
    return text


def succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    def attempt(*args: object) -> bool:
        try:
            parse(*args)
        except ValueError:
            return False
        return True

    return attempt
