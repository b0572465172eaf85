"""What may help against each kind of cause."""

from shim.core.simulation.explain import claim_remedies as claim
from shim.core.simulation.explain import cluster_remedies as cluster
from shim.core.simulation.explain import pod_remedies as pod
from shim.core.simulation.explain.changes import Remedy

_DEVICES_IN_USE = (claim.fewer_devices, claim.drop_selectors, cluster.free_node)

REMEDIES: dict[str, tuple[Remedy, ...]] = {
    "queue-max": (cluster.raise_quota,),
    "limit-max": (cluster.raise_quota,),
    "max-applications": (cluster.raise_max_applications,),
    "gang-topology": (cluster.drop_topology,),
    "node-cordoned": (cluster.uncordon,),
    "node-not-ready": (cluster.repair,),
    "node-selector": (pod.drop_selector,),
    "node-affinity": (pod.drop_affinity,),
    "taint": (pod.tolerate,),
    "insufficient-resource": (pod.lower_to_node, cluster.free_node),
    "host-port": (pod.drop_host_ports, cluster.free_node),
    "topology-spread": (pod.relax_spread,),
    "pod-affinity": (pod.drop_affinity,),
    "pod-anti-affinity": (pod.drop_affinity, cluster.free_node),
    "existing-anti-affinity": (cluster.free_node,),
    "claim-missing": (claim.create_claim,),
    "class-missing": (claim.create_class,),
    "claim-invalid": (claim.fewer_devices,),
    "parameters-invalid": (claim.drop_config,),
    "selector-error": (claim.drop_selectors,),
    "no-device": (claim.fewer_devices, claim.drop_selectors),
    "device-tainted": (claim.tolerate_devices,),
    "constraint": (claim.drop_constraints, *_DEVICES_IN_USE),
    **dict.fromkeys(("devices-held", "counter-spent", "capacity-spent"), _DEVICES_IN_USE),
    **dict.fromkeys(
        ("claim-deleting", "claim-not-owned", "claim-full", "claim-allocated-elsewhere"), (claim.drop_claim,)
    ),
    "volume-claim-missing": (pod.create_volume_claim,),
    **dict.fromkeys(("volume-attach-limit", "disk-conflict"), (cluster.free_node, pod.drop_volume)),
    **dict.fromkeys(
        (
            *("volume-claim-deleted", "volume-claim-not-owned", "volume-claim-in-use", "volume-claim-lost"),
            *("volume-claim-unbound", "volume-missing", "volume-node-affinity", "volume-zone", "volume-unavailable"),
            *("volume-selected-node", "volume-topology", "volume-capacity"),
        ),
        (pod.drop_volume,),
    ),
}
