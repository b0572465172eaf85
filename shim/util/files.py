"""Reading a file that a user names, which may be missing or endless."""

from pathlib import Path

from shim.util.errors import UserError
from shim.util.text import printable


def read_up_to(path: Path, limit: int, what: str = "") -> bytes:
    """Stops one byte past the limit, so that the caller can tell a file that is too large. Raises UserError."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError) as error:  # the latter for a name with a null in it
        named = f"{what} {path}".lstrip()
        raise UserError(printable(f"cannot read {named}: {getattr(error, 'strerror', error)}")) from None
