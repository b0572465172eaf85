"""Child processes and a private folder, neither of which can outlive the process that made them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from shim.sandbox import janitor
from shim.util.errors import UserError
from shim.util.text import shorten

_START_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.1
_LOG_TAIL_LINES = 4
_LOG_LINE_LIMIT = 300
_SHARED_MEMORY = Path("/dev/shm")
_SHARED_MEMORY_NEEDED = 2 << 30


class ProcessError(UserError):
    """A process of the sandbox ended or hung. The message names it and quotes the end of its log."""


class Process:
    """A child whose output goes to the file `log`."""

    def __init__(self, name: str, child: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.log = log
        self.pid = child.pid
        self._child = child
        self._stopped = False

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check(self) -> None:
        """Raise if the process has ended without being told to."""
        if self.exit_code is not None and not self._stopped:
            raise self._error(f"exited with status {self.exit_code}")

    def wait_until(self, is_ready: Callable[[], bool], timeout: float = _START_TIMEOUT_SECONDS) -> None:
        deadline = time.monotonic() + timeout
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._error(f"was not ready after {timeout:g} s")
            time.sleep(_POLL_SECONDS)

    def wait(self, timeout: float) -> int:
        """The exit code of a process that is expected to end by itself."""
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._error(f"was still running after {timeout:g} s") from None

    def stop(self, grace_seconds: float = 20) -> int:
        """Send SIGTERM, and SIGKILL if that is not enough. Returns the exit code."""
        self._stopped = True
        self._child.terminate()
        try:
            return self._child.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._stopped = True
        self._child.kill()
        return self._child.wait()

    def _error(self, what: str) -> ProcessError:
        lines = [shorten(line.strip(), _LOG_LINE_LIMIT) for line in self.output().splitlines() if line.strip()]
        tail = " | ".join(lines[-_LOG_TAIL_LINES:])
        return ProcessError(f"{self.name} {what}; " + (f"its log ends: {tail}" if tail else "its log is empty"))


class ProcessGroup:
    """Children join a janitor's process group as they are born, so not even SIGKILL of this process strands one."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ykshim-sandbox-", dir=_fast_storage())).absolute()
        self._processes: list[Process] = []
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )

    def spawn(self, name: str, argv: Sequence[str | Path]) -> Process:
        log = self.folder / f"{len(self._processes)}-{name}.log"
        try:
            with log.open("wb") as output:
                child = subprocess.Popen(
                    argv,
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._janitor.pid,
                )
        except OSError as error:
            raise ProcessError(f"cannot start {name}: {error}") from error
        self._processes.append(Process(name, child, log))
        return self._processes[-1]

    def check(self) -> None:
        for process in self._processes:
            process.check()

    def close(self) -> None:
        try:
            for process in reversed(self._processes):
                process.kill()
        finally:
            self._janitor.communicate(b"\n")  # Its output closes once the folder is gone.


def _fast_storage() -> Path | None:
    """etcd syncs every write, which is free in memory. Containers often have too little of it to share."""
    if "TMPDIR" in os.environ or not os.access(_SHARED_MEMORY, os.W_OK):
        return None
    return _SHARED_MEMORY if shutil.disk_usage(_SHARED_MEMORY).free >= _SHARED_MEMORY_NEEDED else None
