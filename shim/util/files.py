"""Reading what users supply, which may be missing, damaged or endless."""

import gzip
import io
import zlib
from pathlib import Path

from shim.util.errors import UserError
from shim.util.text import printable


def read_bounded(path: Path, limit: int, what: str = "") -> bytes:
    """`what` says what kind of file it is, for messages. Raises UserError."""
    content = read_up_to(path, limit, what)
    if len(content) > limit:
        raise UserError(printable(f"{what} {path} is larger than the limit of {limit >> 20} MiB".lstrip()))
    return content


def read_up_to(path: Path, limit: int, what: str = "") -> bytes:
    """Stops one byte past the limit, so that the caller can tell a file that is too large. Raises UserError."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError) as error:  # the latter for a name with a null in it
        named = f"{what} {path}".lstrip()
        raise UserError(printable(f"cannot read {named}: {getattr(error, 'strerror', error)}")) from None


def gunzip(content: bytes, limit: int) -> bytes:
    """Stops one byte past the limit, too. Raises ValueError."""
    if not content:
        raise ValueError("it is empty, not gzip data")
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            return stream.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not valid gzip data ({error})") from None
