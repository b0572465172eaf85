"""The API that the scheduler adds to the cluster's API server, through Kubernetes' API aggregation."""

GROUP, VERSION = "visibility.ykshim.io", "v1"
GROUP_VERSION = f"{GROUP}/{VERSION}"
ROOT = f"/apis/{GROUP_VERSION}"
API_SERVICE = f"{VERSION}.{GROUP}"


def resource_of(route: str, method: str) -> str:
    """Where a route below /api/v1 is served. RBAC reads `plan` as `create plans`, and any GET as `get views`."""
    return f"views/{route}" if method == "GET" else f"{route}s"
