"""The chart's admission objects, installed in the sandbox with its webhooks pointed at loopback."""

import pytest

from shim.sandbox.control_plane import free_port
from tests.support import helm


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture
def values():
    return {"admission": {"enabled": True}}


@pytest.fixture
def kubeconfig(sandbox, cluster, address, values):
    """The webhook's own account, with the chart's permissions and no others."""
    for manifest in helm.render(values):
        if manifest["metadata"]["name"] != "ykshim-admission" or manifest["kind"] in ("Deployment", "Service"):
            continue
        for webhook in manifest.get("webhooks", ()):
            webhook["clientConfig"] = {"url": f"https://{address}{webhook['clientConfig']['service']['path']}"}
        cluster.create(manifest)
    return sandbox.kubeconfig_for("ykshim-admission", "yunikorn")
