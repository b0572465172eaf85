"""Minimal definitions of MCM's four kinds: the right names and subresources, and no schema."""

import time

from shim.sandbox.api import AdminClient, AdminError
from shim.sandbox.manifests import Manifest

GROUP = "machine.sapcloud.io"
VERSION = "v1alpha1"
PLURALS = {
    "MachineClass": "machineclasses",
    "MachineDeployment": "machinedeployments",
    "MachineSet": "machinesets",
    "Machine": "machines",
}
_DEFINITION = "CustomResourceDefinition"
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 30


def install(api: AdminClient) -> None:
    """Definitions that are there already, such as MCM's own, are left alone."""
    served = api.discover()
    added = [api.create(_definition(kind)) for kind in PLURALS if kind not in served]
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while added and not PLURALS.keys() <= api.discover().keys():
        if time.monotonic() > deadline:
            raise AdminError(f"the API server does not serve {GROUP} after {_PATIENCE_SECONDS} s")
        time.sleep(_POLL_SECONDS)
    for definition in added:
        _backdate(api, definition["metadata"]["name"])


def _definition(kind: str) -> Manifest:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {} if kind == "MachineClass" else {"status": {}},
    }
    names = {"kind": kind, "plural": PLURALS[kind]}
    return {
        "kind": _DEFINITION,
        "metadata": {"name": f"{PLURALS[kind]}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _backdate(api: AdminClient, name: str) -> None:
    """For a new kind's first five seconds, the API server holds back each creation for two."""
    conditions = api.get(_DEFINITION, name)["status"]["conditions"]
    aged = [condition | {"lastTransitionTime": "2000-01-01T00:00:00Z"} for condition in conditions]
    api.patch_status(_DEFINITION, name, {"conditions": aged})
