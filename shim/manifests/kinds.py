"""Where the API serves each kind that a plan reads."""

from shim.kube import kinds
from shim.kube.kinds import Kind

RESOURCE_QUOTA = Kind("ResourceQuota", "v1", "resourcequotas", namespaced=True)
LIMIT_RANGE = Kind("LimitRange", "v1", "limitranges", namespaced=True)
RUNTIME_CLASS = Kind("RuntimeClass", "node.k8s.io/v1", "runtimeclasses", namespaced=False)

API_KINDS = kinds.BY_NAME | {
    kind.name: kind
    for kind in (
        *(RESOURCE_QUOTA, LIMIT_RANGE, RUNTIME_CLASS),
        Kind("Deployment", "apps/v1", "deployments", namespaced=True),
        Kind("ReplicaSet", "apps/v1", "replicasets", namespaced=True),
        Kind("StatefulSet", "apps/v1", "statefulsets", namespaced=True),
        Kind("RayCluster", "ray.io/v1", "rayclusters", namespaced=True),
    )
}
