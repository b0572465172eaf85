"""Which groups grow for which pods."""

from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shim.autoscale.groups import CreationError, Decision, GroupOptions, InstanceState, ScaleError, ScaleRefusedError
from shim.autoscale.planner.cluster import SCALE_UP_DELAY
from shim.autoscale.planner.policy import CORES, GPUS, MEMORY, NODES
from shim.model.scaling import GROWTH_QUERY, GrowthQuestion, Offer
from shim.sandbox import manifests
from shim.sandbox.manifests import pod
from tests.support import volumes
from tests.support.gangs import Gang, group, placed
from tests.support.planning import Group, World, gpu_pods, pods
from tests.support.queues import document, queue, queued

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
SOLD_OUT = CreationError("ResourceExhausted", "none left")
WEB = {"app": "web"}
GPU_QUOTA = "gpu.example.com.deviceclass.resource.k8s.io/devices"
DYNAMIC = volumes.storage_class("c", volumes.DRIVER)
CAPACITY_FOR_THREE = volumes.capacity("anywhere", "c", capacity="3Gi") | {"nodeTopology": {}}


def zones(names="abc", **shape):
    return [Group(name, labels={ZONE: name}, **shape) for name in names]


def affinity(kind, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": WEB}}
    return {"labels": WEB, "affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


async def test_one_demand_gives_one_scale_up_of_exactly_the_nodes_needed():
    world = World(pool := Group("pool"))
    world.apply(*pods("p", 5, cpu=6), pod("huge", cpu=99))
    await world.run(0, 1, 60)
    assert world.outlook("p-4") == "nodes of group default.pool are on their way"
    assert world.outlook("huge") == "no node will be added: no node group's nodes could hold it: insufficient cpu"
    world.restart_planner()
    for _ in range(3):
        await world.run(1, 5)
        world.join(pool, count=1)
    await world.run(1, 5)
    assert pool.writes == [3]
    assert placed(world, "p-").total() == 5
    assert (world.report(pool).ready, world.report(pool).upcoming, world.report(pool).state) == (3, 0, "Steady")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([3], {"small": 1}),
        ([15], {"large": 1}),
        ([15, 15, 4], {"large": 2, "small": 1}),
        ([6, 6, 10, 10], {"large": 2}),
    ],
)
async def test_nodes_come_from_the_group_that_wastes_least(sizes, expected):
    world = World(Group("gpu", cpu=15, gpus=8), Group("large"), Group("small", cpu=4))
    world.apply(*(pod(f"p-{index}", cpu=cpu) for index, cpu in enumerate(sizes)))
    await world.run(0, 1)
    assert world.targets() == expected


async def test_selectors_taints_and_device_plugins_choose_the_group():
    taint = {"key": "reserved", "effect": "NoSchedule"}
    plugin = Group("plugin", resources={"nvidia.com/gpu": "4"})
    world = World(Group("tainted", cpu=2, taints=[taint]), Group("ssd", labels={"disk": "ssd"}), plugin)
    world.apply(pod("a", cpu=2, nodeSelector={"disk": "ssd"}), *pods("g", 5, resources={"nvidia.com/gpu": "1"}))
    await world.run()
    assert world.targets() == {"ssd": 1, "plugin": 2}


async def test_a_full_group_overflows_into_the_next_and_the_rest_are_told():
    world = World(Group("best", cpu=8, max=1), Group("next", cpu=12, max=1))
    world.apply(*pods("p", 3, cpu=8))
    await world.run(0, 1)
    assert world.targets() == {"best": 1, "next": 1}
    assert "default.best cannot grow enough: its maximum size is 1" in world.outlook("p-2")


@pytest.mark.parametrize(
    ("cap", "nodes"), [({"max": {"vcore": 33}}, 2), ({"maxapplications": 3}, 3), ({"max": {"vcore": 1}}, 0)]
)
async def test_quota_is_counted_across_all_the_planned_pods(cap, nodes):
    world = World(pool := Group("pool"), queues=document(queue("a", **cap)))
    world.apply(*(queued(f"p-{index}", "a", cpu=16) for index in range(6)))
    await world.run(0, 1)
    assert pool.target == nodes
    assert "waiting for quota: queue root.a" in world.outlook("p-5")


async def test_a_pod_that_no_node_can_hold_uses_no_quota():
    world = World(pool := Group("pool"), queues=document(queue("a", max={"vcore": 100})))
    world.apply(queued("huge", "a", cpu=99), queued("plain", "a", cpu=8))
    await world.run()
    assert pool.target == 1


async def test_device_quota_is_counted_too():
    world = World(gpu := Group("gpu", gpus=4), queues=document(queue("a", max={GPU_QUOTA: 8})))
    world.apply(*gpu_pods(partial(queued, path="a"), "p", 10, 2))
    await world.run(0, 1)
    assert gpu.writes == [2]


async def test_a_gang_gets_nodes_for_members_to_come_and_late_slices_are_waited_for():
    world = World(Group("cpu"), gpu := Group("gpu", gpus=4))
    gang = Gang("job", group(size=5))
    world.apply(*gpu_pods(gang.pod, "m", 2, 2))
    await world.run()
    world.join(gpu, slices=False)
    await world.run(10, 10)
    world.restart_planner()
    await world.run(10, 10)
    assert world.report(gpu).upcoming == 3
    world.apply(*(manifests.gpu_slice(name, 4) for name in gpu.machines))
    await world.run(1, 10)
    assert (world.targets(), gpu.writes, placed(world, "job").total()) == ({"gpu": 3}, [3], 2)


async def test_slices_that_never_come_back_the_group_off():
    world = World(first := Group("first", gpus=2), Group("second", gpus=4))
    first.overrides = GroupOptions(provision_time=60)
    world.apply(*gpu_pods(pod, "p", 1, 2))
    await world.run()
    world.join(first, slices=False)
    await world.run(59)
    assert world.targets() == {"first": 1}
    await world.run(2)
    assert world.targets() == {"first": 1, "second": 1}
    assert "did not get ready with its devices within 60 s" in world.report(first).reason


@pytest.mark.parametrize(("most", "cap"), [(3, 1000), (100, 100)])
async def test_a_gang_gets_all_its_nodes_or_none(most, cap):
    world = World(pool := Group("pool", max=most), queues=document(queue("a", max={"vcore": cap})))
    for name, size in (("first", 2), ("second", 5)):
        world.apply(*Gang(name, group(size=size, cpu=16), queue="root.a").pods(size, cpu=16))
    await world.run(0, 1)
    assert pool.writes == [2]
    assert world.outlook("second-0").startswith("no node will be added")


async def test_gangs_share_existing_capacity_only_once_and_new_nodes_as_far_as_they_go():
    world = World(pool := Group("pool"))
    world.apply(manifests.node("old", cpu=4))
    for name in "abc":
        world.apply(*Gang(name, group(size=3, cpu=4)).pods(3, cpu=4))
    await world.run(0, 1)
    assert pool.writes == [2]
    world.apply(pod("single", cpu=5))
    await world.run(1)
    assert pool.writes == [2, 1]


async def test_a_gang_of_two_kinds_takes_each_from_its_group():
    world = World(Group("cpu", labels={"kind": "cpu"}), Group("gpu", gpus=2))
    gang = Gang("job", group("w", 2), group("driver", 1, nodeSelector={"kind": "cpu"}))
    world.apply(*gpu_pods(gang.pod, "m", 2, 2))
    await world.run(0, 1)
    assert world.targets() == {"cpu": 1, "gpu": 2}


async def test_a_gang_that_needs_one_zone_is_not_split_between_groups():
    world = World(Group("a", labels={ZONE: "a"}, max=2), Group("b", labels={ZONE: "b"}, cpu=20))
    world.apply(*Gang("job", group(size=3, cpu=16, topology={"key": ZONE, "mode": "Required"})).pods(3, cpu=16))
    await world.run(0, 1)
    assert world.targets() == {"b": 3}


async def test_a_gang_moves_on_from_a_group_whose_nodes_lack_its_topology_label():
    world = World(Group("plain"), Group("racked", labels={"rack": "1"}, cpu=20))
    world.apply(*Gang("job", group(size=3, cpu=16, topology={"key": "rack", "mode": "Required"})).pods(3, cpu=16))
    world.apply(*Gang("odd", group(size=3, cpu=16, topology={"key": "row", "mode": "Required"})).pods(3, cpu=16))
    await world.run(0, 1)
    assert world.targets() == {"racked": 3}
    assert "new nodes would not help" in world.outlook("odd-0")


async def test_a_starved_pod_gets_a_node_although_capacity_is_reserved_for_it():
    world = World(pool := Group("pool", max=0), queues=document(queue("a", max={"vcore": 10}), queue("b")))
    world.apply(manifests.node("old"), queued("busy", "b", cpu=4, nodeName="old"), queued("starved", "a", cpu=8))
    world.apply(queued("younger", "b"))
    await world.run(0, 31)
    assert world.core.partition.reservations.lendable
    pool.spec = replace(pool.spec, max_size=5)
    await world.run(1, 1)
    assert pool.writes == [1]


async def test_an_extended_resource_that_devices_serve_gets_their_nodes():
    world = World(Group("cpu"), Group("gpu", gpus=4))
    world.apply(manifests.gpu_class(extendedResourceName="example.com/gpu"))
    world.apply(*pods("p", 5, resources={"example.com/gpu": "2"}))
    await world.run(0, 1)
    assert world.targets() == {"gpu": 3}


SPREAD = {"topologySpreadConstraints": [{"topologyKey": ZONE, "labelSelector": {"matchLabels": WEB}}], "labels": WEB}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (affinity("podAntiAffinity", HOST), {"a": 5}),
        (affinity("podAntiAffinity", ZONE), {"a": 1, "b": 1, "c": 1}),
        (affinity("podAffinity", HOST), {"a": 1}),
        (affinity("podAffinity", ZONE), {"a": 3}),
        (SPREAD, {"a": 1, "b": 1, "c": 1}),
    ],
)
async def test_planned_pods_mind_each_other(rules, expected):
    world = World(*zones())
    world.apply(*(manifests.node(f"full-{zone}", cpu=1, labels={ZONE: zone}) for zone in "abc"))
    world.apply(*pods("p", 5, cpu=8, **rules))
    await world.run(0, 1)
    assert world.targets() == expected


async def test_pods_that_share_a_claim_get_one_node():
    world = World(gpu := Group("gpu", gpus=2))
    world.apply(manifests.gpu_claim("shared", 2), *pods("p", 3, cpu=8, claims=["shared"]))
    await world.run(0, 1)
    assert gpu.writes == [1]


async def test_no_node_comes_for_a_pod_for_which_victims_are_leaving():
    world = World(pool := Group("pool"), queues=document(queue("a", guaranteed={"vcore": 8}), queue("b")))
    world.apply(manifests.node("old"), queued("victim", "b", cpu=8, nodeName="old"), queued("owed", "a", cpu=8))
    await world.run(31)
    assert (world.evicted, pool.target) == (["victim"], 0)
    assert "room is being made" in world.outlook("owed")


async def test_expendable_and_delayed_pods_are_no_demand():
    world = World(pool := Group("pool"))
    world.apply(pod("cheap", priority=-11), pod("later", annotations={SCALE_UP_DELAY: "1m"}))
    await world.run(59)
    assert pool.target == 0
    await world.run(2)
    assert pool.target == 1


@pytest.mark.parametrize("limits", [{NODES: 3}, {CORES: 41_000}, {MEMORY: 200 << 30}, {GPUS: 9}])
async def test_the_limits_of_the_cluster_hold(limits):
    world = World(gpu := Group("gpu", gpus=4), limits=limits)
    world.apply(manifests.node("other"), *gpu_pods(pod, "p", 5, 4))
    await world.run(0, 1)
    world.join(gpu)
    await world.run(1, 5)
    assert gpu.writes == [2]
    assert f"its limit on {next(iter(limits))}" in world.outlook("p-4")


async def test_a_stock_out_is_given_back_and_the_next_group_is_tried():
    world = World(best := Group("best", cpu=8), spare := Group("spare", cpu=12, max=1))
    world.apply(*pods("p", 2, cpu=8))
    await world.run()
    best.make_machines(world.now, error=SOLD_OUT)
    await world.run(1)
    assert (best.writes, spare.writes, world.report(best).state) == ([2, "best-0", "best-1"], [1], "BackedOff")
    assert "a machine could not be created: none left" in world.outlook("p-1")
    world.join(spare)
    await world.run()
    for pause in (300, 600):
        await world.run(pause - 1)
        assert best.target == 0
        await world.run(1)
        assert best.target == 1
        best.make_machines(world.now, error=SOLD_OUT)
        await world.run()


@pytest.mark.parametrize(("machines", "written"), [(False, -1), (True, "pool-0")])
async def test_what_does_not_come_in_time_is_given_back(machines, written):
    world = World(pool := Group("pool"))
    world.apply(pod("p"))
    await world.run()
    if machines:
        pool.make_machines(world.now)
    await world.run(899)
    assert pool.writes == [1]
    await world.run(2, 1)
    assert pool.writes == [1, written]


@pytest.mark.parametrize("gap", [False, True])
async def test_a_machine_that_replaces_one_that_never_joined_inherits_its_deadline(gap):
    world = World(pool := Group("pool"))
    world.apply(pod("p", cpu=16))
    await world.run()
    for _ in range(3):
        pool.machines.clear()
        if gap:
            await world.run()
        pool.make_machines(world.now)
        await world.run(0, 299)
    world.apply(pod("later", cpu=16))
    await world.run()
    pool.make_machines(world.now)
    await world.run(4, 1)
    assert (pool.writes, world.report(pool).upcoming, world.report(pool).state) == ([1, 1, "pool-2"], 1, "BackedOff")


async def test_a_machine_that_replaces_a_working_one_gets_a_deadline_of_its_own():
    world = World(pool := Group("pool"), scale_down=False)
    world.start_with(pool, 1)
    await world.run(0, 5000)
    pool.machines.clear()
    pool.make_machines(world.now)
    await world.run(1, 898)
    assert (pool.writes, world.report(pool).upcoming) == ([], 1)


@pytest.mark.parametrize(("occupied", "writes"), [(False, ["pool-0"]), (True, [])])
async def test_a_node_that_never_gets_ready_is_given_back_unless_pods_run_on_it(occupied, writes):
    world = World(pool := Group("pool"), scale_down=False)
    world.start_with(pool, 1, ready=False)
    pool.machines["pool-0"] = replace(pool.machines["pool-0"], state=InstanceState.CREATING)
    world.apply(*pods("p", int(occupied), nodeName="pool-0"))
    await world.run(0, 901)
    assert (pool.writes, world.report(pool).reason) == (
        writes,
        "it is backed off, as node pool-0 did not get ready within 900 s",
    )


@pytest.mark.parametrize(("joined", "state"), [(True, "Steady"), (False, "BackedOff")])
async def test_a_preserved_machine_is_neither_awaited_nor_given_back(joined, state):
    world = World(pool := Group("pool"), scale_down=False)
    pool.target = 2
    world.join(pool, count=1 + joined)
    await world.run()
    pool.machines["pool-1"] = replace(pool.machines["pool-1"], state=InstanceState.PRESERVED)
    await world.run(10)
    assert (world.report(pool).upcoming, world.report(pool).state) == (0, state)
    await world.run(1000, 1000)
    assert pool.writes == []


@pytest.mark.parametrize(("thaws", "expected"), [(True, {"small": 1}), (False, {"large": 1})])
async def test_a_frozen_group_is_waited_for_but_not_for_long(thaws, expected):
    world = World(small := Group("small", cpu=4), Group("large", cpu=32))
    small.flags["frozen"] = True
    world.apply(pod("p", cpu=3))
    await world.run(0, 179)
    assert world.targets() == {}
    assert world.outlook("p") == "node group default.small will grow for it once it is no longer frozen"
    small.flags["frozen"] = not thaws
    await world.run(1, 1)
    assert world.targets() == expected


async def test_the_last_decision_of_an_earlier_process_shows_until_the_next():
    world = World(pool := Group("pool"))
    pool.flags["last_decision"] = Decision(1, "removed a node", 5.0)
    await world.run()
    assert (world.report(pool).last_decision, world.report(pool).last_decision_time) == ("removed a node", 5.0)
    world.apply(pod("p"))
    await world.run(1, 1)
    assert world.report(pool).last_decision == "added 1 node for 1 waiting pod(s)"


async def test_an_error_that_is_soon_retried_is_shown_and_waited_out():
    world = World(pool := Group("pool"))
    world.apply(pod("p"))
    await world.run()
    pool.make_machines(world.now, error=CreationError("Unavailable", "try later", transient=True))
    await world.run(1)
    assert world.outlook("p") == "node group default.pool is trying again to create a machine: try later"
    assert (pool.writes, world.report(pool).reason) == ([1], "trying again to create a machine: try later")
    await world.run(900)
    assert "a machine could not be created: try later" in world.outlook("p")


async def test_a_group_that_cannot_be_written_or_is_owned_by_another_gives_way():
    world = World(broken := Group("broken", cpu=1), owned := Group("owned", cpu=2), Group("sound"))
    owned.error = ScaleRefusedError("it is owned by another")
    await world.run()
    broken.error = ScaleError("forbidden")
    world.apply(pod("p", cpu=1))
    await world.run(1, 1)
    assert world.targets() == {"sound": 1}
    assert [report.state for report in world.planner.report()] == ["BackedOff", "Halted", "Growing"]


async def test_nothing_grows_on_a_stale_cache_or_in_a_sick_cluster():
    world = World(pool := Group("pool"))
    world.apply(pod("p", cpu=16), *(manifests.node(f"down-{index}", ready=False) for index in range(4)))
    await world.run()
    assert world.outlook("p") == "node groups are not being scaled: 4 of the cluster's 4 nodes are not ready"
    world.delete("Node", "down-0")
    world.stale = "no news"
    await world.run()
    assert pool.target == 0
    world.stale = ""
    await world.run()
    assert pool.target == 1


async def test_a_dry_run_only_says_what_it_would_do():
    world = World(pool := Group("pool"), dry_run=True)
    pool.error = ScaleError("not even the Lease may be written")
    world.apply(pod("p"))
    await world.run(0, 1)
    assert (pool.writes, world.report(pool).last_decision) == ([], "would add 1 node for 1 waiting pod(s)")
    assert "dry run" in world.outlook("p")


def test_the_core_may_go_on_at_every_pause_of_a_plan():
    world = World()
    world.apply(*(pod(f"p-{index}", cpu=f"{1000 + index}m") for index in range(150)))
    world.apply(*Gang("job", group(size=3, cpu=8)).pods(3, cpu=8))
    offer = Offer("pool", allocatable={"vcore": 16_000, "memory": 1 << 40, "pods": 110}, headroom=100)
    for number, record in enumerate(world.records(GROWTH_QUERY, GrowthQuestion((offer,)))):
        assert not any("#" in name for name in world.core.partition.nodes.by_name)
        if record is None and number % 2:
            world.delete("Pod", f"p-{149 - number % 150}")
    assert 0 < record.new["pool"] <= 12


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 20), st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=6))
async def test_a_plan_leaves_no_trace_is_made_once_and_in_the_end_places_all_that_fits(jobs):
    world = World(Group("small", cpu=4), Group("large"), Group("gpu", gpus=4))
    for number, (cpu, gpus, size) in enumerate(jobs):
        make = Gang(f"j{number}", group(size=size, cpu=cpu)).pod if number % 2 else pod
        world.apply(*(gpu_pods(partial(make, cpu=cpu), f"j{number}", size, gpus) if gpus else ()))
        world.apply(*(make(f"j{number}-{index}", cpu=cpu) for index in range(size) if not gpus))
    partition = world.core.partition
    await world.run()
    planned, attempts = world.targets(), world.core.cycle.attempts
    await world.run(1)
    assert (world.targets(), world.core.cycle.attempts) == (planned, attempts)
    assert (partition.capacity(), partition.queues.root.account.allocated) == ({}, {})
    for _ in range(3):
        for each in world.groups.values():
            world.join(each)
        await world.run(1, 5)
    assert placed(world, "j").total() == sum(size for cpu, gpus, size in jobs if cpu <= 16 and gpus <= 4)


async def test_the_one_node_that_a_limit_allows_goes_to_the_queue_with_the_priority_offset():
    queues = document(queue("plain"), queue("favoured", properties={"priority.offset": "100"}))
    world = World(pool := Group("pool", cpu=8, max=1), queues=queues)
    world.apply(queued("first", "plain", cpu=8), queued("second", "favoured", cpu=7))
    await world.run(0, 1)
    assert "cannot grow enough" in world.outlook("first")
    world.join(pool)
    assert world.decided == ["second"]


def pooled_gpus(count):
    published = manifests.gpu_slice("fabric", count)
    del published["spec"]["nodeName"]
    published["spec"]["allNodes"] = True
    return published


@pytest.mark.parametrize(("pooled", "own", "waiting", "nodes"), [(2, 0, 5, 2), (30, 0, 40, 30), (2, 1, 6, 4)])
async def test_devices_that_all_nodes_reach_are_counted_once(pooled, own, waiting, nodes):
    world = World(pool := Group("pool", gpus=own))
    world.apply(pooled_gpus(pooled), *gpu_pods(partial(pod, cpu=7 if own else 9), "p", waiting, 1))
    await world.run(0, 1, 60)
    assert pool.writes == [nodes]


async def test_gangs_and_single_pods_do_not_count_on_the_same_devices():
    world = World(pool := Group("pool"))
    world.apply(pooled_gpus(3))
    for name in "ab":
        gang = Gang(name, group("w", 2, cpu=16))
        world.apply(*gpu_pods(lambda name, gang=gang, **fields: gang.pod(name, cpu=16, **fields), name, 2, 1))
    world.apply(*gpu_pods(partial(pod, cpu=16), "p", 3, 1))
    await world.run(0, 1, 60)
    assert pool.writes == [3]


@pytest.mark.parametrize(
    ("supply", "claims", "nodes"),
    [
        ([volumes.storage_class("c"), volumes.seen_volume("a", "c"), volumes.seen_volume("b", "c")], "wxyz", 2),
        ([DYNAMIC, volumes.csi_driver(reports_capacity=True), CAPACITY_FOR_THREE], "wxyz", 3),
        ([DYNAMIC], "wxyz", 4),
        ([DYNAMIC], "xxxx", 1),
    ],
)
async def test_volumes_that_are_not_bound_yet_are_counted_once(supply, claims, nodes):
    world = World(pool := Group("pool"))
    world.apply(*supply, *(volumes.claim(name, "c") for name in claims))
    world.apply(*(volumes.pod(f"p-{index}", name, cpu=9) for index, name in enumerate(claims)))
    await world.run(0, 1, 60)
    assert pool.writes == [nodes]


async def test_a_plan_follows_only_so_many_pods_that_share_devices(monkeypatch):
    monkeypatch.setattr("shim.core.simulation.scaling.node_plan.MAX_ENTANGLED", 2)
    world = World(pool := Group("pool"))
    world.apply(pooled_gpus(3), *gpu_pods(partial(pod, cpu=9), "p", 5, 1))
    await world.run(0, 1)
    assert "will be planned once those have arrived" in world.outlook("p-2")
    world.join(pool)
    await world.run(1, 60)
    assert pool.writes == [2, 1]
