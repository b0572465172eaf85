"""No child and no folder outlives the sandbox, however it ends."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from shim.sandbox.processes import ProcessError, ProcessGroup
from tests.support.cluster import eventually

# The child and grandchild ignore SIGTERM, and hold a FIFO open so that its end shows when both are dead.
OWNER = """
import sys
from contextlib import closing
from shim.sandbox.processes import ProcessGroup

with closing(ProcessGroup()) as group:
    group.spawn("stubborn", ["sh", "-c", 'trap "" TERM; exec >"$0"; sleep 600 & echo up; wait', sys.argv[1]])
    print(group.folder, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def group():
    with closing(ProcessGroup()) as group:
        yield group


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=repr)
def test_nothing_outlives_the_owner(ending, tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    argv = [sys.executable, "-c", OWNER, fifo]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0) as owner:
        folder = Path(owner.stdout.readline().strip())
        with fifo.open() as descendants:
            assert descendants.readline() == "up\n"
            assert folder.is_dir()
            if ending:
                os.killpg(owner.pid, ending)
            owner.communicate()
            assert descendants.read() == ""
    eventually(lambda: not folder.exists())


def test_the_folder_is_private_and_gone_as_soon_as_the_group_is_closed():
    with closing(ProcessGroup()) as group:
        child = group.spawn("sleeper", ["sleep", "600"])
        assert group.folder.stat().st_mode & 0o077 == 0
    assert child.exit_code == -signal.SIGKILL
    assert not group.folder.exists()


def test_a_crash_is_reported_with_the_name_and_the_end_of_the_log(group):
    child = group.spawn("etcd", ["sh", "-c", "seq 100; echo disk full >&2; exit 3"])
    with pytest.raises(ProcessError, match=r"^etcd exited with status 3; its log ends: 98 \| 99 \| 100 \| disk full$"):
        child.wait_until(lambda: False)


def test_a_hang_and_a_missing_program_are_reported(group):
    with pytest.raises(ProcessError, match="sleeper was not ready after 0 s; its log is empty"):
        group.spawn("sleeper", ["sleep", "600"]).wait_until(lambda: False, timeout=0)
    with pytest.raises(ProcessError, match=r"cannot start ghost: .*No such file"):
        group.spawn("ghost", [group.folder / "ghost"])


def test_a_child_that_ignores_sigterm_is_killed_and_that_is_no_crash(group):
    child = group.spawn("stubborn", ["sh", "-c", 'trap "" TERM; echo up; exec sleep 600'])
    child.wait_until(child.output)
    assert child.stop(grace_seconds=0) == -signal.SIGKILL
    group.check()
