"""A script that waits for its parent to finish or die, then kills its own process group and removes a folder."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

_REMOVAL_ATTEMPTS = 50


def clean_up_after_parent(folder: Path) -> None:
    sys.stdin.buffer.read(1)  # The kernel closes this pipe however the parent dies.
    group = os.getpgrp()
    if os.fork():
        os.wait()
        return
    os.setsid()  # A group's leader cannot leave it, but its child can, and so outlives the kill.
    os.killpg(group, signal.SIGKILL)
    for _ in range(_REMOVAL_ATTEMPTS):  # A dying process may still add a file.
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.02)


if __name__ == "__main__":
    clean_up_after_parent(Path(sys.argv[1]))
