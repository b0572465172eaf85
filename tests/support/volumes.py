"""Manifests of storage objects. The `seen_` builders add what the API server and its controllers would."""

from shim.sandbox import manifests

DRIVER = "disk.example.com"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def storage_class(name, provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer", **fields):
    return _manifest("StorageClass", name) | {"provisioner": provisioner, "volumeBindingMode": mode, **fields}


def volume(name, class_name="local", size="1Gi", *, on=None, labels=None, **spec):
    """`on` is a node's name, or the labels of the nodes that reach the volume. `csi=None` removes the source."""
    defaults = {
        "storageClassName": class_name,
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": name},
    }
    if on:
        wanted = {HOSTNAME: on} if isinstance(on, str) else on
        term = [{"key": key, "operator": "In", "values": [value]} for key, value in wanted.items()]
        defaults["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": term}]}}
    return _manifest("PersistentVolume", name, labels=labels or {}) | {"spec": defaults | spec}


def claim(name, class_name="local", size="1Gi", *, annotations=None, **spec):
    defaults = {
        "storageClassName": class_name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
    }
    manifest = _manifest("PersistentVolumeClaim", name, namespace="default", annotations=annotations or {})
    return manifest | {"spec": defaults | spec}


def csi_driver(*, reports_capacity, **spec):
    return _manifest("CSIDriver", DRIVER) | {"spec": {"storageCapacity": reports_capacity, **spec}}


def capacity(node, class_name="dynamic", **sizes):
    place = {"storageClassName": class_name, "nodeTopology": {"matchLabels": {HOSTNAME: node}}}
    return _manifest("CSIStorageCapacity", node, namespace="default") | place | sizes


def csi_node(name, limit, driver=DRIVER, **metadata):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return _manifest("CSINode", name, **metadata) | {"spec": {"drivers": drivers}}


def attachment(volume_name, node):
    spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return _manifest("VolumeAttachment", volume_name) | {"spec": spec}


def pod(name, *sources, **options):
    """Each source is a claim's name, or a volume source. The pod's volumes are named v0, v1 and so on."""
    volumes = [
        {
            "name": f"v{index}",
            **({"persistentVolumeClaim": {"claimName": source}} if isinstance(source, str) else source),
        }
        for index, source in enumerate(sources)
    ]
    return manifests.pod(name, volumes=volumes, **options)


def ephemeral(class_name):
    return {"ephemeral": {"volumeClaimTemplate": {"spec": claim("", class_name)["spec"]}}}


def seen_volume(name, *args, phase="Available", **options):
    return volume(name, *args, **options) | {"status": {"phase": phase}}


def seen_pair(name, *, volume_name=None, modes=("ReadWriteOnce",), **options):
    """A volume, and the claim that is bound to it."""
    volume_name = volume_name or name
    reference = {"namespace": "default", "name": name}
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    return (
        seen_volume(volume_name, phase="Bound", claimRef=reference, **options),
        claim(name, volumeName=volume_name, accessModes=list(modes), annotations=done) | {"status": {"phase": "Bound"}},
    )


def _manifest(kind, name, **metadata):
    return {"kind": kind, "metadata": {"name": name, **metadata}}
