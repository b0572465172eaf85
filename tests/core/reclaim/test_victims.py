"""Which pods are chosen as victims."""

import pytest

from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from tests.support.preemption import GPUS, Arena, budget, member, pod, queue

OWNER, GUEST = queue("owner", guaranteed={"vcore": 8}), queue("guest")
GPU_OWNER = queue("owner", guaranteed={GPUS: 4})


def index_is(number):
    return [f'device.attributes["gpu.example.com"].index == {number}']


def with_gpus(count, **more):
    arena = Arena(GPU_OWNER, GUEST, nodes=[16])
    arena.apply(gpu_class(**more), gpu_slice("n1", count))
    return arena


def gpu_pod(name, queue, count=1, selectors=()):
    return gpu_claim(name, count, selectors=selectors), pod(name, queue, claims=[name])


def with_port(manifest):
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return manifest


def with_volume(manifest):
    manifest["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    return manifest


def test_one_large_victim_rather_than_several_small_ones():
    arena = Arena(OWNER, GUEST, nodes=[4, 4])
    arena.run(pod("large", "guest", 4, nodeName="n2"), *(pod(f"s{n}", "guest", nodeName="n1") for n in range(4)))
    assert arena.contend(pod("a", "owner", 3)) == ["large"]


def test_a_cheap_victim_that_turns_out_needless_stays():
    arena = Arena(OWNER, GUEST, nodes=[4])
    arena.run(pod("cheap", "guest", priority=-1), pod("large", "guest", 3))
    assert arena.contend(pod("a", "owner", 3)) == ["large"]


def test_nobody_goes_unless_the_asker_then_fits():
    arena = Arena(OWNER, GUEST, nodes=[2])
    arena.run(pod("g", "guest"), pod("high", "guest", priority=1))
    assert arena.contend(pod("a", "owner", 2), pod("b", "owner", nodeSelector={"no": "where"})) == []


def test_the_capacity_of_one_victim_serves_several_preemptors():
    arena = Arena(OWNER, GUEST, nodes=[2, 2])
    arena.run(pod("g1", "guest", 2), pod("g2", "guest", 2))
    assert len(arena.contend(pod("a", "owner"), pod("b", "owner"))) == 1


@pytest.mark.parametrize("obstacle", ["port", "anti-affinity", "spread", "volume"])
def test_the_pod_in_the_way_goes_even_if_the_budget_allows_only_one(obstacle):
    arena = Arena(OWNER, GUEST, nodes=[8, 0])
    selector, key = {"matchLabels": {"role": "x"}}, "kubernetes.io/hostname"
    term = {"labelSelector": selector, "topologyKey": key}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    spread = [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    modes = {"accessModes": ["ReadWriteOncePod"]}
    done = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    arena.apply(
        budget("all", 1),
        {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": modes},
        {"kind": "PersistentVolumeClaim", "metadata": done, "spec": modes | {"volumeName": "pv"}},
    )
    arena.run(with_volume(with_port(pod("culprit", "guest", labels={"role": "x"}))))
    arena.run(pod("young", "guest"), pod("younger", "guest"))
    asker = {
        "port": with_port(pod("a", "owner")),
        "anti-affinity": pod("a", "owner", affinity=apart),
        "spread": pod("a", "owner", labels={"role": "x"}, topologySpreadConstraints=spread),
        "volume": with_volume(pod("a", "owner")),
    }[obstacle]
    assert arena.contend(asker) == ["culprit"]
    arena.finish("culprit")
    assert arena.node_of("a") == "n1"


def test_the_holder_of_the_right_device_goes_and_the_device_is_kept_until_its_claim_is_freed():
    arena = with_gpus(2)
    arena.run(*gpu_pod("on-0", "guest", 1, index_is(0)), *gpu_pod("on-1", "guest", 1, index_is(1)))
    assert arena.contend(*gpu_pod("a", "owner", 1, index_is(0))) == ["on-0"]
    thief = pod("thief", "guest", claims=["thief"], priority=9)
    arena.apply(gpu_claim("thief"), thief)
    arena.finish("on-0", free_claims=False)
    arena.advance(20)
    assert arena.node_of("a") is None
    arena.finish()
    assert (arena.node_of("a"), arena.node_of("thief"), arena.evicted) == ("n1", None, ["on-0"])
    assert not any(response.revocations for response in arena.sync_responses)
    assert "DeviceClash" not in [reason for _, reason, _ in arena.events]


def test_a_rare_device_is_found_among_many_nodes():
    arena = Arena(GPU_OWNER, GUEST)
    crowd = [each for n in range(150) for each in (node(f"n{n}"), pod(f"g{n}", "guest", nodeName=f"n{n}"))]
    arena.run(*crowd, gpu_class(), node("rare"), gpu_slice("rare", 1), *gpu_pod("holder", "guest"))
    assert arena.contend(*gpu_pod("a", "owner")) == ["holder"]


@pytest.mark.parametrize(("priority", "victims"), [(0, ["first", "second"]), (1, [])])
def test_the_users_of_a_shared_claim_go_together_or_not_at_all(priority, victims):
    arena = with_gpus(1)
    arena.run(*gpu_pod("first", "guest"), pod("second", "guest", claims=["first"], priority=priority))
    assert arena.contend(*gpu_pod("a", "owner")) == victims


def test_the_holders_of_partitions_go_for_the_whole_device():
    arena = Arena(GPU_OWNER, GUEST, nodes=[16])
    pool = gpu_slice("n1", 4)
    pool["spec"]["sharedCounters"] = [{"name": "card", "counters": {"halves": {"value": "2"}}}]
    for device, halves in zip(pool["spec"]["devices"], "211", strict=False):
        device["consumesCounters"] = [{"counterSet": "card", "counters": {"halves": {"value": halves}}}]
    arena.apply(gpu_class(), pool)
    arena.run(*(each for n in (1, 2, 3) for each in gpu_pod(f"on-{n}", "guest", 1, index_is(n))))
    assert arena.contend(*gpu_pod("a", "owner", 1, index_is(0))) == ["on-1", "on-2"]


def test_extended_resources_count_whether_a_class_or_the_node_serves_them():
    wanted = {"resources": {"example.com/gpu": "1"}}
    arena = with_gpus(1, extendedResourceName="example.com/gpu")
    arena.run(*gpu_pod("holder", "guest"), pod("idle", "guest"))
    assert arena.contend(pod("a", "owner", **wanted)) == ["holder"]

    arena = Arena(queue("owner", guaranteed={"example.com/gpu": 1}), GUEST)
    arena.run(node("n1", **wanted), pod("holder", "guest", **wanted), pod("idle", "guest"))
    assert arena.contend(pod("a", "owner", **wanted)) == ["holder"]


def test_surplus_members_go_first_and_then_the_whole_gang():
    arena = Arena(OWNER, GUEST, nodes=[2, 1])
    arena.run(*(member(f"m{n}", "guest", "gang", 2) for n in range(3)))
    assert len(arena.contend(pod("a", "owner"))) == 1
    assert len(arena.contend(pod("b", "owner"))) == 2


def test_no_member_is_left_behind_when_a_gang_goes():
    arena = Arena(OWNER, GUEST, nodes=[3])
    arena.run(*(member(f"m{n}", "guest", "gang", 2) for n in range(3)))
    assert arena.contend(pod("a", "owner", 2)) == ["m0", "m1", "m2"]


def test_a_single_pod_is_cheaper_than_a_gang():
    arena = Arena(OWNER, GUEST, nodes=[1, 1, 1])
    arena.run(pod("single", "guest"))
    arena.run(*(member(f"m{n}", "guest", "gang", 2) for n in range(2)))
    assert arena.contend(pod("a", "owner")) == ["single"]


@pytest.mark.parametrize(("size", "victims"), [(2, ["g0", "g1"]), (3, [])])
def test_a_gang_preempts_for_all_its_members_or_for_none(size, victims):
    arena = Arena(OWNER, GUEST, nodes=[1, 1, 1])
    arena.run(pod("g0", "guest"), pod("g1", "guest"), pod("high", "guest", priority=1))
    assert arena.contend(*(member(f"m{n}", "owner", "gang", size) for n in range(size))) == victims
    arena.finish(*victims)
    assert bool(arena.node_of("m0")) == bool(victims)


def test_a_gang_may_have_members_that_use_nothing_guaranteed_and_share_a_claim():
    arena = Arena(queue("owner", guaranteed={GPUS: 1}), GUEST, nodes=[16])
    arena.run(gpu_class(), gpu_slice("n1", 1), *gpu_pod("holder", "guest"))
    workers = [member(f"m{n}", "owner", "gang", 3, claims=["shared"]) for n in range(2)]
    assert arena.contend(gpu_claim("shared"), *workers, member("driver", "owner", "gang", 3)) == ["holder"]
    arena.finish("holder")
    assert [arena.node_of(name) for name in ("m0", "m1", "driver")] == ["n1"] * 3


def test_after_a_restart_a_device_that_a_gone_victims_claim_holds_is_still_reserved():
    arena = Arena(queue("owner", guaranteed={GPUS: 1}), GUEST, nodes=[16])
    arena.run(gpu_class(), gpu_slice("n1", 1), *gpu_pod("holder", "guest"))
    assert arena.contend(*gpu_pod("a", "owner")) == ["holder"]
    arena.finish("holder", free_claims=False)
    arena.restart_core()
    arena.run(gpu_claim("thief"), pod("thief", "guest", claims=["thief"], priority=9))
    arena.finish()
    assert (arena.node_of("a"), arena.node_of("thief")) == ("n1", None)


def test_a_driver_is_told_from_executors_that_differ_only_by_their_claims():
    arena = Arena(queue("b"), queue("owner", guaranteed={"vcore": 2}), nodes=[2, 2])
    arena.run(gpu_class(), gpu_slice("n2", 2), pod("driver", "b", app="spark", nodeName="n1"))
    for name in ("e1", "e2"):
        arena.run(gpu_claim(name), pod(name, "b", app="spark", claims=[name]))
    assert arena.contend(pod("owner", "owner", 2)) == ["e1", "e2"]


@pytest.mark.parametrize("freed", [True, False])
def test_nobody_is_evicted_for_a_device_whose_claim_is_about_to_be_freed(freed):
    arena = Arena(queue("b"), queue("owner", guaranteed={GPUS: 1}), nodes=[2, 2])
    arena.run(gpu_class(), gpu_slice("n1", 1), gpu_slice("n2", 1))
    for name in ("b1", "b2"):
        arena.run(gpu_claim(name), pod(name, "b", claims=[name]))
    arena.finish("b1", free_claims=False)
    assert arena.contend(gpu_claim("owner"), pod("owner", "owner", claims=["owner"])) == []
    if freed:
        arena.finish()
    arena.advance(60)
    assert (bool(arena.node_of("owner")), arena.evicted) == ((True, []) if freed else (False, ["b2"]))


def test_a_large_gang_spares_the_victims_that_turn_out_needless():
    nodes, size = 96, 191
    arena = Arena(queue("owner", guaranteed={"vcore": 1000}), GUEST, nodes=[3] * nodes)
    for n in range(1, nodes + 1):
        arena.watch(pod(f"cheap{n}", "guest", priority=-1, nodeName=f"n{n}"))
        arena.watch(pod(f"large{n}", "guest", 2, nodeName=f"n{n}"))
    victims = arena.contend(*(member(f"m{n}", "owner", "gang", size) for n in range(size)))
    assert sum(1 if name.startswith("cheap") else 2 for name in victims) == size
