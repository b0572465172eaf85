"""Which nodes are unneeded, and how they go."""

import pytest

from shim.autoscale.groups import GroupOptions, ScaleError
from shim.autoscale.objects import SCALE_DOWN_DISABLED
from shim.autoscale.planner.marks import DRAINING_TAINT, NOTE, UNNEEDED_TAINT
from shim.autoscale.planner.safeguards import DELAY_DELETION, EVICT_DAEMON, SAFE_TO_EVICT, SAFE_VOLUMES
from shim.sandbox import manifests
from tests.support.gangs import Gang, group
from tests.support.planning import Group, World, gpu_pods, owned, pods

NODE = "pool-0"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]
WAIVED = {SAFE_TO_EVICT: "true"}


def one_node(policy=None, **shape):
    """A group of one node, beside a node that is not ours."""
    world = World(pool := Group("pool", **shape), **(policy or {}))
    world.start_with(pool, 1)
    world.apply(manifests.node("other"))
    return world, pool


def tenant(name="p", kind="ReplicaSet", **fields):
    return owned(manifests.pod(name, **{"nodeName": NODE} | fields), kind)


def budget(allowed, namespace="default"):
    metadata = {"name": "budget", "namespace": namespace}
    status = {"disruptionsAllowed": allowed}
    return {"kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"selector": {}}, "status": status}


def changed_node(world, annotations=None, **spec):
    node = world.get("Node", NODE)
    node["metadata"].setdefault("annotations", {}).update(annotations or {})
    return node | {"spec": node["spec"] | spec}


def marks(world):
    node = world.get("Node", NODE)
    taints = [taint["key"] for taint in node["spec"]["taints"]]
    return node["spec"].get("unschedulable", False), taints, NOTE in node["metadata"].get("annotations", {})


async def test_a_node_is_tainted_then_drained_and_only_then_named_for_deletion():
    world, pool = one_node()
    world.apply(
        tenant(), tenant("daemon", "DaemonSet"), tenant("stays", "DaemonSet", annotations={EVICT_DAEMON: "false"})
    )
    await world.run(0, 599)
    assert (marks(world), list(world.report(pool).unneeded)) == ((False, [UNNEEDED_TAINT], False), [NODE])
    await world.run(1)
    assert (marks(world), world.cache.nodes.by_name[NODE].state) == ((False, [DRAINING_TAINT], True), "Draining")
    await world.run(1, 60)
    assert (world.evictions, pool.writes, world.report(pool).draining) == (["p"], [], (NODE,))
    world.delete("Pod", "p")
    await world.run(1, 1)
    assert (world.evictions, pool.writes, marks(world)[1]) == (["p", "daemon"], [NODE], [DRAINING_TAINT])


async def test_a_node_that_is_needed_for_a_moment_waits_again():
    world, pool = one_node()
    await world.run(0, 500)
    world.apply(tenant(cpu=8))
    await world.run(1)
    assert marks(world) == (False, [], False)
    world.delete("Pod", "p")
    await world.run(1, 599, 0)
    assert pool.writes == []
    await world.run(1, 1)
    assert pool.writes == [NODE]


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([manifests.pod("p", nodeName=NODE)], "has no controller"),
        ([tenant(kind="Workflow")], "has no controller"),
        ([tenant(annotations={SAFE_TO_EVICT: "false"})], "safe-to-evict: false"),
        ([tenant(annotations={SAFE_TO_EVICT: "on-completion"})], "safe-to-evict: on-completion"),
        ([tenant(volumes=SCRATCH)], "local volume scratch"),
        ([tenant(volumes=[*SCRATCH, {"name": "logs", "hostPath": {}}], annotations={SAFE_VOLUMES: "scratch"})], "logs"),
        ([tenant(), budget(0)], "has nothing to spare"),
        ([tenant(namespace="kube-system")], "kube-system"),
        ([tenant(nodeSelector={"kubernetes.io/hostname": NODE})], "fits nowhere else"),
        ([tenant(cpu=3), tenant("q", cpu=3), tenant("r", cpu=3, nodeName="other")], "fits nowhere else"),
        ([owned(each) for each in Gang("job", group(size=2)).pods(2, nodeName=NODE)], "member of a running gang"),
        ([manifests.gpu_claim("c"), tenant(claims=["c"])], "has devices"),
    ],
)
async def test_what_keeps_a_node(objects, why):
    world, pool = one_node()
    world.apply(*objects)
    await world.run(0, 601, 1)
    assert why in world.report(pool).kept[NODE]
    assert (marks(world), world.evictions) == ((False, [], False), [])


@pytest.mark.parametrize(
    "objects",
    [
        [manifests.pod("p", nodeName=NODE, volumes=SCRATCH, annotations=WAIVED), budget(0)],
        [tenant(volumes=SCRATCH, annotations={SAFE_VOLUMES: "logs, scratch"})],
        [tenant(volumes=[{"name": "memory", "emptyDir": {"medium": "Memory"}}]), budget(1)],
        [tenant(namespace="kube-system"), budget(1, "kube-system")],
        [manifests.pod("p", nodeName=NODE, priority=-11, nodeSelector={"nowhere": "else"})],
        [tenant(), manifests.pod("static", nodeName=NODE, annotations={"kubernetes.io/config.mirror": "x"})],
    ],
)
async def test_what_does_not(objects):
    world, _ = one_node()
    world.apply(*objects)
    await world.run(0, 601, 1)
    assert world.evictions == ["p"]


async def test_capacity_that_a_gang_reserves_or_counts_on_stays():
    world, pool = one_node({"unneeded_time": 10, "delay_after_add": 0})
    world.apply(*Gang("waits", group(size=2, cpu=16)).pods(2, cpu=16))
    await world.run(0, 20)
    assert (pool.writes, world.report(pool).kept) == ([1], {NODE: "waiting pods count on its free resources"})
    world.delete("Pod", "waits-1")
    world.join(pool)
    await world.run(5, 20)
    assert "capacity is reserved on it" in "".join(world.report(pool).kept.values())


@pytest.mark.parametrize(("gpus", "goes"), [(1, True), (2, False)])
async def test_on_a_gpu_node_only_the_gpus_count(gpus, goes):
    world, pool = one_node(resources={"nvidia.com/gpu": "4"})
    world.apply(manifests.node("spare", cpu=16, resources={"nvidia.com/gpu": "4"}))
    world.apply(tenant(cpu=15, resources={"nvidia.com/gpu": str(gpus)}, annotations=WAIVED))
    await world.run()
    assert bool(world.report(pool).unneeded) == goes


@pytest.mark.parametrize(("gpus", "goes"), [(1, True), (2, False)])
async def test_on_a_dra_node_only_the_fullest_pool_counts(gpus, goes):
    world, pool = one_node(gpus=4)
    world.apply(manifests.node("spare", cpu=16), manifests.gpu_slice("spare", 4))
    claim, pod = gpu_pods(lambda name, **fields: tenant(name, cpu=15, annotations=WAIVED, **fields), "p", 1, gpus)
    results = [
        {"request": "gpu", "driver": manifests.GPU_DRIVER, "pool": NODE, "device": f"gpu-{n}"} for n in range(gpus)
    ]
    world.apply(claim | {"status": {"allocation": {"devices": {"results": results}}}}, pod)
    await world.run()
    assert bool(world.report(pool).unneeded) == goes


async def test_ten_empty_nodes_go_at_once_and_the_minimum_stays():
    world = World(pool := Group("pool", min=2))
    world.start_with(pool, 15)
    await world.run(0, 600, 1)
    assert pool.target == 5
    await world.run(1, 1, 600, 1)
    assert pool.target == 2


async def test_of_two_nodes_whose_pods_fit_on_each_other_one_goes():
    world = World(pool := Group("pool"))
    world.start_with(pool, 2)
    world.apply(tenant(), tenant("q", nodeName="pool-1"))
    await world.run(0, 600, 1, 1)
    world.delete("Pod", "p")
    await world.run(1, 600, 1, 1)
    assert (world.evictions, pool.writes) == (["p"], [NODE])


async def test_no_node_goes_soon_after_a_scale_up():
    world, pool = one_node({"unneeded_time": 1})
    world.apply(*pods("p", 2, cpu=16))
    await world.run()
    world.delete("Pod", "p-0")
    world.delete("Pod", "p-1")
    await world.run(1, 597, 1)
    assert pool.writes == [1]
    await world.run(1, 1)
    assert pool.writes == [1, NODE]


async def test_an_unready_node_waits_longer_and_not_for_its_pods_to_end():
    world, pool = one_node()
    pool.overrides = GroupOptions(unready_time=700)
    await world.run()
    world.apply(manifests.node(NODE, cpu=16, ready=False), tenant(cpu=8))
    await world.run(699, 0)
    assert world.evictions == []
    await world.run(1, 1, 1)
    assert (world.evictions, pool.writes) == (["p"], [NODE])


@pytest.mark.parametrize("cordoned", [False, True])
async def test_a_refused_eviction_restores_the_node_as_it_was_and_pauses_removals(cordoned):
    world, pool = one_node()
    own = {"key": "own", "effect": "PreferNoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}
    world.apply(tenant(), changed_node(world, unschedulable=cordoned, taints=[own]))
    world.unevictable.add("p")
    await world.run(0, 600, 1, 110)
    assert marks(world) == (cordoned, ["own", DRAINING_TAINT], True)
    await world.run(10)
    assert world.report(pool).last_decision == f"gave up removing node {NODE}: cannot evict pod default/p"
    assert (marks(world)[::2], world.get("Node", NODE)["spec"]["taints"][0]) == ((cordoned, False), own)


@pytest.mark.parametrize("cordoned", [False, True])
async def test_a_new_planner_restores_a_node_that_was_being_drained(cordoned):
    world, _ = one_node()
    world.apply(tenant(), changed_node(world, unschedulable=cordoned))
    await world.run(0, 600)
    world.policy = type(world.policy)(scale_down=False)
    world.restart_planner()
    await world.run()
    assert marks(world) == (cordoned, [], False)


async def test_a_cordon_given_during_a_removal_outlasts_it():
    world, pool = one_node()
    world.apply(tenant())
    await world.run(0, 600, 1)
    world.apply(changed_node(world, unschedulable=True))
    pool.flags["rolling"] = True
    await world.run(1, 1)
    assert (marks(world), world.report(pool).failures) == ((True, [], False), 1)


@pytest.mark.parametrize(
    ("note", "stays"),
    [('{"version":1,"wasCordoned":false}', False), ('{"version":1,"wasCordoned":true}', True), ("{", True)],
)
async def test_only_a_cordon_that_a_note_of_version_1_owns_up_to_is_lifted(note, stays):
    world, _ = one_node({"scale_down": False})
    taint = {"key": DRAINING_TAINT, "value": "1", "effect": "NoSchedule"}
    world.apply(changed_node(world, {NOTE: note}, unschedulable=True, taints=[taint]))
    await world.run()
    assert marks(world) == (stays, [], False)


@pytest.mark.parametrize("rounds", [(0, 599), (0, 600)], ids=["before the taint", "before the deletion"])
@pytest.mark.parametrize("change", ["pod", "annotation"])
async def test_what_only_catching_up_shows_keeps_the_node(rounds, change):
    world, pool = one_node()
    await world.run(*rounds)
    bare = manifests.pod("p", nodeName=NODE)
    world.unseen = [bare if change == "pod" else changed_node(world, {SCALE_DOWN_DISABLED: "true"})]
    await world.run(1, 1)
    assert (pool.writes, world.evictions, marks(world)) == ([], [], (False, [], False))


@pytest.mark.parametrize("setback", ["rollout", "untaint", "write", "slow exit"])
async def test_a_removal_is_given_up(setback):
    world, pool = one_node()
    world.apply(tenant())
    await world.run(0, 600, 1)
    if setback == "rollout":
        pool.flags["rolling"] = True
    elif setback == "untaint":
        world.apply(changed_node(world, taints=[]))
    elif setback == "write":
        pool.error = ScaleError("forbidden")
        world.delete("Pod", "p")
    await world.run(630)
    assert (pool.writes, marks(world)[::2], world.report(pool).failures) == ([], (False, False), 1)


async def test_an_annotation_delays_the_deletion_for_two_minutes():
    world, pool = one_node()
    world.apply(changed_node(world, {DELAY_DELETION + "backup": ""}))
    await world.run(0, 600, 1, 119)
    assert pool.writes == []
    await world.run(1)
    assert pool.writes == [NODE]


async def test_a_dry_run_leaves_the_node_alone():
    world, pool = one_node({"dry_run": True})
    await world.run(0, 600, 1)
    assert (marks(world), world.report(pool).last_decision) == ((False, [], False), f"would remove 1 node: {NODE}")
