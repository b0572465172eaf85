"""The scheduler's processes, which are killed and paused, and started again as a kubelet would."""

import os
import signal
import sys
import time

from shim.sandbox.control_plane import free_port

LEASE_SECONDS = 2
_TOLD_TO_EXIT = (0, -signal.SIGTERM, -signal.SIGKILL)
_CRASH_SIGNS = ("Traceback", '"exception"', "never retrieved")
# With no API server to talk to at its start, ykshim says so and exits.
_FAIR_EXITS = ("cannot reach the API server", "is not a working API server")


class Member:
    def __init__(self, sandbox, name, arguments):
        self.name = name
        self._sandbox, self._argv = sandbox, [sys.executable, "-m", "shim", *arguments, "--log-format", "json"]
        self._lives = []
        self._exits = []
        self._wake_at = None
        self._start()

    def output(self):
        return "".join(f"--- {self.name}, process {life.pid}\n{life.output()}" for life in self._lives)

    def leads(self):
        said = self._lives[-1].output()
        return said.count('"elected leader"') > said.count('"no longer the leader"')

    def kill(self):
        self._lives[-1].kill()

    def terminate(self):
        self._signal(signal.SIGTERM)

    def pause(self, seconds):
        self._signal(signal.SIGSTOP)
        self._wake_at = time.monotonic() + seconds

    def tend(self):
        process = self._lives[-1]
        if self._wake_at and time.monotonic() >= self._wake_at:
            self._wake_at = None
            self._signal(signal.SIGCONT)
        if process.exit_code is not None:
            last_words = process.output()[-500:]
            if process.exit_code not in _TOLD_TO_EXIT and not any(it in last_words for it in _FAIR_EXITS):
                self._exits.append(f"{self.name} exited with {process.exit_code}: {last_words}")
            self._start()
            # Faults that came while Python is still importing would be wasted.
            self._lives[-1].wait_until(self._lives[-1].output)

    def crashes(self):
        lines = self.output().splitlines()
        return self._exits + [f"{self.name}: {line}" for line in lines if any(it in line for it in _CRASH_SIGNS)]

    def _start(self):
        self._lives.append(self._sandbox.spawn(self.name, self._argv))

    def _signal(self, number):
        if self._lives[-1].exit_code is None:
            os.kill(self._lives[-1].pid, number)


class Fleet:
    def __init__(self, sandbox, kubeconfig, *, replicas, separate_core):
        self.members = []
        flags = ["--kubeconfig", kubeconfig, "--listen", "127.0.0.1:0"]
        if separate_core:
            address = f"127.0.0.1:{free_port()}"
            self.members.append(Member(sandbox, "core", ["core", "--listen", address]))
            flags += ["--core", address]
        if replicas > 1:
            flags += ["--leader-elect", "--lease-duration", str(LEASE_SECONDS)]
        self.members += [Member(sandbox, f"shim-{index}", ["run", *flags]) for index in range(replicas)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        for member in self.members:
            member.kill()

    def leader(self):
        return next((member for member in self.members if member.leads()), self.members[-1])

    def tend(self):
        for member in self.members:
            member.tend()

    def crashes(self):
        return [crash for member in self.members for crash in member.crashes()]

    def output(self):
        return "".join(member.output() for member in self.members)
