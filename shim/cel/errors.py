"""The one way in which a selector fails."""

from shim.util.text import printable, shorten

_MAX_MESSAGE_LENGTH = 300


class SelectorError(Exception):
    """A selector cannot be compiled, or has no answer for a device. The message is one printable line."""

    def __init__(self, message: str) -> None:
        super().__init__(shorten(printable(message[: _MAX_MESSAGE_LENGTH + 1]), _MAX_MESSAGE_LENGTH))
