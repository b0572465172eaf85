"""The objects as one pass of the stand-in sees them, and its writes to them."""

from shim.sandbox.api import AdminClient
from shim.sandbox.manifests import Manifest


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def annotations_of(manifest: Manifest) -> dict[str, str]:
    return dict(manifest["metadata"].get("annotations", {}))


def replicas_of(manifest: Manifest) -> int:
    return int(manifest["spec"].get("replicas", 0))


def phase_of(machine: Manifest) -> str:
    return str(machine.get("status", {}).get("currentStatus", {}).get("phase", ""))


def is_terminating(manifest: Manifest) -> bool:
    return "deletionTimestamp" in manifest["metadata"]


class Snapshot:
    """A write also updates the manifest that it is given, and notes that the pass has changed something."""

    def __init__(self, api: AdminClient) -> None:
        self.api = api
        self.changed = False
        self.deployments = api.list("MachineDeployment")
        self.sets = api.list("MachineSet")
        self.machines = api.list("Machine")
        self.nodes = {name_of(node): node for node in api.list("Node")}
        self._classes = {(one["metadata"]["namespace"], name_of(one)): one for one in api.list("MachineClass")}

    def class_of(self, machine: Manifest) -> Manifest | None:
        return self._classes.get((machine["metadata"]["namespace"], machine["spec"].get("class", {}).get("name")))

    def sets_of(self, deployment: Manifest) -> list[Manifest]:
        return _owned_by(deployment, self.sets)

    def machines_of(self, *machine_sets: Manifest) -> list[Manifest]:
        return [machine for machine_set in machine_sets for machine in _owned_by(machine_set, self.machines)]

    def create(self, manifest: Manifest) -> Manifest:
        created = self.api.create(manifest)
        self.changed = True
        return created

    def patch(self, kind: str, manifest: Manifest, changes: Manifest) -> None:
        manifest.update(self.api.patch(kind, name_of(manifest), changes, manifest["metadata"].get("namespace", "")))
        self.changed = True

    def annotate(self, kind: str, manifest: Manifest, annotations: dict[str, str | None]) -> None:
        """Fails if the object has changed since it was read."""
        if any(annotations_of(manifest).get(key) != value for key, value in annotations.items()):
            version = manifest["metadata"]["resourceVersion"]
            self.patch(kind, manifest, {"metadata": {"resourceVersion": version, "annotations": annotations}})

    def set_status(self, manifest: Manifest, status: Manifest) -> None:
        if any(manifest.get("status", {}).get(key) != value for key, value in status.items()):
            namespace = manifest["metadata"]["namespace"]
            manifest.update(self.api.patch_status(manifest["kind"], name_of(manifest), status, namespace))
            self.changed = True

    def delete(self, kind: str, manifest: Manifest) -> None:
        self.api.delete(kind, name_of(manifest), manifest["metadata"].get("namespace", ""))
        self.changed = True


def _owned_by(owner: Manifest, candidates: list[Manifest]) -> list[Manifest]:
    uid = owner["metadata"]["uid"]
    return [one for one in candidates if any(ref["uid"] == uid for ref in one["metadata"].get("ownerReferences", ()))]
