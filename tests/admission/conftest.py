"""The shipped manifest, installed in the sandbox with its webhooks pointed at loopback."""

from pathlib import Path

import pytest
import yaml

from shim.sandbox.control_plane import free_port

MANIFEST = Path(__file__).parents[2] / "conf" / "admission-webhooks.yaml"


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture
def kubeconfig(sandbox, cluster, address):
    """The webhook's own account, with the manifest's rights and no others."""
    for manifest in yaml.safe_load_all(MANIFEST.read_text()):
        for webhook in manifest.get("webhooks", ()):
            webhook["clientConfig"] = {"url": f"https://{address}{webhook['clientConfig']['service']['path']}"}
        cluster.create(manifest)
    return sandbox.kubeconfig_for("ykshim-admission", "yunikorn")
