"""A place for the embedded core's socket that only this user can reach."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shim.util.errors import UserError

_PREFIX, _NAME = "ykshim-core-", "socket"
# A socket's whole path must fit in 104 bytes on macOS, and 108 on Linux.
_MAX_PARENT_BYTES = 72


@contextmanager
def private_socket_path() -> Iterator[Path]:
    """In a folder of mode 0700, which stays locked while in use so that a later start can tell a dead one."""
    try:
        parent = Path(tempfile.gettempdir())
        if len(bytes(parent)) > _MAX_PARENT_BYTES:
            parent = Path("/tmp")
        temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise UserError(f"the embedded core needs a writable TMPDIR with a short path: {error.strerror}") from None
    _remove_dead(parent)
    with temporary as folder, _opened(Path(folder)) as descriptor:
        with suppress(OSError):  # a file system without locks only goes unswept
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(folder, _NAME)


def _remove_dead(parent: Path) -> None:
    """A folder with no socket yet may be that of a process which is about to lock it."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _opened(folder) as descriptor:
            if os.fstat(descriptor).st_uid == os.geteuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(_NAME, dir_fd=descriptor)
                folder.rmdir()


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
