"""Fixtures for the tests of API access."""

import json
import os

import freezegun
import pytest
from structlog.testing import capture_logs

from shim.kube.client import connect
from tests.support.proxy import kubeconfig_of


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test may find the developer's own cluster or proxy."""
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
async def client(proxy):
    async with await connect(str(proxy.kubeconfig)) as client:
        yield client


@pytest.fixture
def write_kubeconfig(tmp_path):
    def write(cluster, user):
        path = tmp_path / "kubeconfig"
        path.write_text(json.dumps(kubeconfig_of(cluster, user)))
        return str(path)

    return write


@pytest.fixture
def clock():
    """Time runs as usual, and `clock.tick(seconds)` skips ahead, for the event loop's timers too."""
    with freezegun.freeze_time(tick=True) as frozen:
        yield frozen


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield entries
