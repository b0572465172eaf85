"""API paths."""

import json

from shim.kube import kinds

# They need a later release, or another project's definitions.
OPTIONAL = (
    kinds.POD_GROUP,
    kinds.COMPOSITE_POD_GROUP,
    kinds.JOB_SET,
    kinds.LEADER_WORKER_SET,
    kinds.COSCHEDULING_POD_GROUP,
    kinds.VOLCANO_POD_GROUP,
)


def test_paths():
    assert kinds.POD.path() == "/api/v1/pods"
    assert kinds.POD.path("team", "job", "binding") == "/api/v1/namespaces/team/pods/job/binding"
    assert kinds.DEVICE_CLASS.path("ignored", "gpu") == "/apis/resource.k8s.io/v1/deviceclasses/gpu"
    assert kinds.NODE.path(name="a/b?c#d") == "/api/v1/nodes/a%2Fb%3Fc%23d"


async def test_every_kind_is_as_the_server_describes_it(client, shared_cluster):
    served = shared_cluster.discover()
    for kind in kinds.BY_NAME.values():
        if kind in OPTIONAL and kind.name not in served:
            continue
        theirs = served[kind.name]
        [ours] = [version for version in kind.versions() if version.group_version == theirs.group_version]
        assert (ours.plural, ours.namespaced) == (theirs.plural, theirs.namespaced)
        assert json.loads(await client.get(ours.path()))["kind"] == f"{kind.name}List"
