"""A `ykshim core` process under test."""

import json
import subprocess
import sys

from tests.support.cluster import eventually


class CoreProcess:
    """Returns once the core listens. With port 0 it picks a free one."""

    def __init__(self, log, address="127.0.0.1:0", *flags):
        with log.open("wb") as output:
            command = [sys.executable, "-m", "shim", "core", "--listen", address, "--log-format", "json", *flags]
            self._process = subprocess.Popen(command, stderr=output)
        self._log, self.pid = log, self._process.pid
        try:
            self.address = eventually(self._listening, describe=log.read_text)
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def terminate(self):
        self._process.terminate()
        return self._process.wait(30)

    def _listening(self):
        line, complete, _ = self._log.read_text().partition("\n")
        return complete and json.loads(line)["address"]
