"""Each source of gangs, through the real cache and core."""

import msgspec
import pytest
from msgspec.structs import replace

from shim.cache.gangs.tracker import OWNER_SECONDS
from shim.dispatch.claims import patches
from shim.kube import kinds
from shim.model.devices import ClaimStatus, Consumer, DeviceGrant, ResourceClaim
from shim.sandbox.manifests import node, pod
from shim.scheduler.scheduler import look_for_owners
from tests.support import pod_groups as make
from tests.support.devices import claim, cluster, gpus
from tests.support.gangs import Gang, finish, group, placed, reserved
from tests.support.pod_groups import GANG, KUEUE, LWS, thing
from tests.support.queues import document, queue
from tests.support.rig import Rig

NAMES = ["g-0", "g-1", "g-2"]
JOB = make.job("g", 3, annotations=GANG)
PARTS = [make.replicated_job("a", 1, 1), make.replicated_job("b", 2, 1)]
JOB_SET = thing(kinds.JOB_SET, "g", {"replicatedJobs": PARTS}, annotations=GANG)
# The object that defines each gang of three, if it has one, and what comes after it.
SOURCES = {
    "kubernetes": [make.pod_group("g", 3), *(make.in_pod_group("g", name) for name in NAMES)],
    "scheduler-plugins": [
        thing(kinds.COSCHEDULING_POD_GROUP, "g", {"minMember": 3}),
        *(pod(name, cpu=1, labels={"scheduling.x-k8s.io/pod-group": "g"}) for name in NAMES),
    ],
    "volcano": [
        thing(kinds.VOLCANO_POD_GROUP, "g", {"minMember": 3}),
        *(make.in_volcano_group("g", name) for name in NAMES),
    ],
    "job": [JOB, *(make.in_job(JOB, name) for name in NAMES)],
    "jobset": [JOB_SET, *make.jobs_and_pods(JOB_SET)],
    "kueue": [make.in_kueue_group("g", name, 3) for name in NAMES],
    "leaderworkerset": [make.in_leader_worker_set("g", 0, worker, 3) for worker in range(3)],
    "yunikorn without an id": [Gang("g").pod(index, labels={"applicationId": ""}) for index in range(3)],
}


def rig_with(cpu, queues=""):
    rig = Rig(queues)
    rig.apply(node("n1", cpu=cpu))
    return rig


def queue_of(rig, name):
    return rig.core.partition.apps.active[rig.task(name).app.name].queue.path


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("source", SOURCES)
def test_a_gang_starts_whole_or_not_at_all_and_holds_nothing_else_up(source, order):
    rig = rig_with(cpu=2)
    for manifest in order(SOURCES[source]):
        rig.apply(manifest)
    rig.apply(pod("bystander", cpu=0))
    rig.advance(100)
    assert (placed(rig, "g-"), rig.node_of("bystander")) == ({}, "n1")
    rig.apply(node("n2", cpu=1))
    assert placed(rig, "g-") == {"n1": 2, "n2": 1}


@pytest.mark.parametrize("source", [name for name in SOURCES if "yunikorn" not in name])
def test_no_timeout_lets_it_start_in_part(source):
    rig = rig_with(cpu=2)
    rig.apply(*SOURCES[source])
    for _ in range(3):
        rig.advance(1000)
    assert not placed(rig, "g-")


@pytest.mark.parametrize("source", ["kubernetes", "scheduler-plugins", "volcano"])
def test_pods_wait_for_their_group_and_say_so(source):
    rig, (definition, *pods) = rig_with(cpu=8), SOURCES[source]
    rig.apply(*pods[:2])
    rig.advance(1)
    assert "PodGroup g does not exist yet" in rig.reason("g-0")
    rig.apply(definition)
    assert "does not have the pods it needs yet: 3 or more" in rig.reason("g-0")
    rig.apply(pods[2])
    assert placed(rig, "g-") == {"n1": 3}


def test_a_changed_minimum_applies_and_further_pods_go_one_by_one():
    rig = rig_with(cpu=2)
    rig.apply(*SOURCES["kubernetes"])
    rig.apply(make.pod_group("g", 1))
    assert placed(rig, "g-") == {"n1": 2}


def test_a_pod_group_gives_its_priority_and_shares_its_claim():
    entry = {"name": "gpu", "resourceClaimTemplateName": "gpu"}
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "of-group"}]}
    members = [make.in_pod_group("g", name, resourceClaims=[entry]) | {"status": status} for name in NAMES]
    definition, rig = make.pod_group("g", 3, resourceClaims=[entry], priority=7), Rig()
    rig.apply(*cluster(n1=gpus(1)), make.owned_by(definition, claim("of-group")), definition, *members)
    assert placed(rig, "g-") == {"n1": 3}
    assert {ask.priority for ask in rig.core.partition.asks.values()} == {7}


def test_a_composite_group_waits_for_enough_whole_children():
    rig = rig_with(cpu=8)
    rig.apply(thing(kinds.COMPOSITE_POD_GROUP, "top", {"schedulingPolicy": {"gang": {"minGroupCount": 2}}}))
    rig.apply(*(make.pod_group(name, 2, parentCompositePodGroupName="top") for name in "abc"))
    rig.apply(*(make.in_pod_group(name[0], name) for name in ("a0", "a1", "b0", "c0")))
    assert not placed(rig, "")
    rig.apply(make.in_pod_group("c", "c1"))
    rig.advance(1)
    assert placed(rig, "") == {"n1": 4}
    assert rig.reason("b0") == "task group b of CompositePodGroup top does not have all its pods yet"


def test_parents_in_a_cycle_are_a_mistake():
    rig = rig_with(cpu=8)
    rig.apply(thing(kinds.COMPOSITE_POD_GROUP, "top", {"parentCompositePodGroupName": "top"}))
    rig.apply(make.pod_group("g", 1, parentCompositePodGroupName="top"), make.in_pod_group("g", "p"))
    rig.advance(1)
    assert "form a cycle" in rig.reason("p")


def test_volcanos_minimums_for_each_task_and_in_all_both_hold():
    rig = rig_with(cpu=8)
    rig.apply(thing(kinds.VOLCANO_POD_GROUP, "g", {"minMember": 4, "minTaskMember": {"ps": 1, "worker": 2}}))
    rig.apply(*(make.in_volcano_group("g", f"w{index}", "worker") for index in range(4)))
    assert not placed(rig, "")
    rig.delete("Pod", "w2"), rig.delete("Pod", "w3")
    rig.apply(make.in_volcano_group("g", "ps", "ps"))
    assert not placed(rig, "")
    rig.apply(make.in_volcano_group("g", "w4", "worker"))
    assert placed(rig, "") == {"n1": 4}


def test_each_of_volcanos_subgroups_starts_whole():
    policy = {"name": "shard", "subGroupSize": 2, "minSubGroups": 1, "matchLabelKeys": ["shard"]}
    rig = rig_with(cpu=8)
    rig.apply(thing(kinds.VOLCANO_POD_GROUP, "g", {"minMember": 2, "subGroupPolicy": [policy]}))
    rig.apply(*(make.in_volcano_group("g", name, labels={"shard": name[0]}) for name in ("a0", "b0")))
    assert not placed(rig, "")
    rig.apply(make.in_volcano_group("g", "b1", labels={"shard": "b"}))
    assert (placed(rig, "a"), placed(rig, "b")) == ({}, {"n1": 2})


TYPO = make.job("g", 1, annotations={"ykshim.io/gang": "yes"})
HYPER = thing(kinds.VOLCANO_POD_GROUP, "g", {"minMember": 1, "networkTopology": {"highestTierAllowed": 1}})


@pytest.mark.parametrize(
    ("manifests", "saying"),
    [
        ([Gang("g", group(minResource={"memory": "1GB"})).pod(0)], "'w': its minResource cannot be read"),
        ([make.in_kueue_group("g", "g-0", "many")], "pod-group-total-count must be a number from 1 to 10000"),
        ([TYPO, make.in_job(TYPO, "g-0")], 'must be "true" or "false", and is \'yes\''),
        ([make.pod_group("g", 10_001), make.in_pod_group("g", "g-0")], "10000 members"),
        ([HYPER, make.in_volcano_group("g", "g-0")], "give the PodGroup the annotation ykshim.io/required-topology"),
    ],
)
def test_a_mistake_is_the_reason_why_the_pods_wait(manifests, saying):
    rig = rig_with(cpu=8)
    rig.apply(*manifests)
    rig.advance(1000)
    assert (rig.node_of("g-0"), saying in rig.reason("g-0")) == (None, True)


def test_a_gang_starts_once_its_mistake_is_corrected():
    rig = rig_with(cpu=8)
    rig.apply(*Gang("g", group(cpu="1x")).pods(3))
    rig.apply(*Gang("g").pods(3))
    assert placed(rig, "g-") == {"n1": 3}


def test_an_empty_task_group_is_no_mistake():
    rig = rig_with(cpu=2)
    rig.apply(*Gang("g", group(), group("burst", size=0)).pods(3))
    assert not placed(rig, "g-")
    rig.apply(node("n1", cpu=3))
    assert (placed(rig, "g-"), [each for each in rig.events if each[1] == "TaskGroupsError"]) == ({"n1": 3}, [])


def test_a_member_that_comes_just_before_the_definition_waits_for_it():
    rig, early = rig_with(cpu=2), Gang("g").pod("early")
    del early["metadata"]["annotations"]["yunikorn.apache.org/task-groups"]
    rig.apply(early)
    rig.apply(*Gang("g").pods(2))
    rig.advance(2)
    assert not placed(rig, "g-")


@pytest.mark.parametrize(
    ("manifests", "expected"),
    [
        ([make.in_kueue_group("g", "g-0", 1, {KUEUE + "queue-name": "a"})], "root.a"),
        ([make.in_kueue_group("g", "g-0", 1, {KUEUE + "queue-name": "a", "queue": "b"})], "root.b"),
        ([thing(kinds.VOLCANO_POD_GROUP, "g", {"queue": "a"}), make.in_volcano_group("g", "g-0")], "root.a"),
        ([job := make.job("g", 1, annotations=GANG | {KUEUE + "queue-name": "b"}), make.in_job(job, "g-0")], "root.b"),
    ],
)
def test_the_queue_is_ours_or_else_kueues_or_volcanos(manifests, expected):
    rig = rig_with(8, document(queue("a"), queue("b")))
    rig.apply(*manifests)
    assert queue_of(rig, "g-0") == expected


async def test_the_pod_of_an_ordinary_job_waits_for_it_only_briefly():
    rig, late, never = rig_with(cpu=8), make.job("late", 2), make.job("never", 2)
    rig.apply(make.in_job(late, "a"), make.in_job(never, "b"))
    assert not placed(rig, "")
    late["spec"]["activeDeadlineSeconds"], late["status"] = 60, {"startTime": "2027-01-15T08:00:00Z"}
    rig.apply(late)
    assert (rig.node_of("a"), rig.task("a").facts.deadline, rig.node_of("b")) == ("n1", 1_800_000_060, None)
    rig.advance(OWNER_SECONDS)
    await look_for_owners(rig.cache, [])
    rig.settle()
    assert rig.node_of("b") == "n1"


async def test_a_gang_does_not_start_in_part_however_long_the_watch_of_jobs_stalls():
    rig, job, newer = rig_with(cpu=1), make.job("g", 2, annotations=GANG), make.job("newer", 1)
    rig.apply(make.in_job(job, "g-0"), make.in_job(job, "g-1"))
    rig.advance(100 * OWNER_SECONDS)
    assert not placed(rig, "")

    async def catch_up():
        rig.apply(job, make.in_job(newer, "of-an-unseen-job"))
        rig.advance(OWNER_SECONDS)

    await look_for_owners(rig.cache, [catch_up])
    rig.settle()
    assert not placed(rig, "")
    assert rig.cache.tasks.gangs.overdue_pods() == [rig.task("of-an-unseen-job").uid]


def test_the_last_wave_of_a_job_is_as_small_as_its_remaining_completions():
    rig, waves = rig_with(cpu=8), make.job("g", 2, completions=5, annotations=GANG)
    rig.apply(waves)
    for wave in ("a0", "a1"), ("b0", "b1"), ("c0",):
        for name in wave:
            assert not placed(rig, "")
            rig.apply(make.in_job(waves, name))
        assert placed(rig, "") == {"n1": len(wave)}
        rig.bind()
        for name in wave:
            finish(rig, name)


def test_replicated_jobs_that_follow_others_have_capacity_reserved_or_are_a_later_gang():
    parts = [
        make.replicated_job("data", 1, 1),
        make.replicated_job("nodes", 1, 2, dependsOn=[{"name": "data", "status": "Complete"}]),
        make.replicated_job("launcher", 1, 1, dependsOn=[{"name": "nodes", "status": "Ready"}]),
    ]
    rig, job_set = rig_with(cpu=3), thing(kinds.JOB_SET, "g", {"replicatedJobs": parts}, annotations=GANG)
    rig.apply(job_set, *make.jobs_and_pods(job_set, "data"))
    assert (placed(rig, "g-"), reserved(rig)) == ({"n1": 1}, {})
    rig.bind()
    finish(rig, "g-data-0-0-0")
    rig.apply(*make.jobs_and_pods(job_set, "nodes"))
    assert (placed(rig, "g-"), reserved(rig)) == ({"n1": 2}, {"n1": 1})


def test_each_job_of_a_job_set_stays_within_its_topology():
    part = make.replicated_job("w", 2, 2, {"ykshim.io/required-topology": "rack"})
    rig, job_set = Rig(), thing(kinds.JOB_SET, "g", {"replicatedJobs": [part]}, annotations=GANG)
    rig.apply(*(node(f"n{index}", cpu=1, labels={"rack": str(index % 2)}) for index in range(4)))
    rig.apply(job_set, *make.jobs_and_pods(job_set))
    assert sorted(sorted(placed(rig, f"g-w-{index}")) for index in range(2)) == [["n0", "n2"], ["n1", "n3"]]


def test_each_group_of_a_leader_worker_set_is_a_gang_of_its_own():
    rig = rig_with(cpu=4)
    rig.apply(*(make.in_leader_worker_set("g", index, worker, 3) for worker in range(3) for index in range(2)))
    assert (placed(rig, "g-0"), placed(rig, "g-1")) == ({"n1": 3}, {})


@pytest.mark.parametrize(
    ("spec", "annotations"),
    [({"startupPolicy": "LeaderReady"}, {}), ({}, {LWS + "exclusive-topology": "kubernetes.io/hostname"})],
)
def test_a_leader_whose_workers_come_later_starts_only_with_capacity_for_them(spec, annotations):
    spec = spec | {"leaderWorkerTemplate": {"workerTemplate": make.template(cpu=2)}}
    rig = rig_with(cpu=4)
    rig.apply(
        thing(kinds.LEADER_WORKER_SET, "g", spec, annotations=annotations), make.in_leader_worker_set("g", 0, 0, 3)
    )
    assert not placed(rig, "g-")
    rig.apply(node("n1", cpu=5))
    assert (placed(rig, "g-"), reserved(rig)) == ({"n1": 1}, {"n1": 2})


def test_workers_that_come_later_get_room_only_on_nodes_with_the_features_that_they_need():
    workers = make.template(cpu=2)
    workers["spec"]["containers"][0]["restartPolicyRules"] = [{"action": "RestartAllContainers"}]
    spec = {"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"workerTemplate": workers}}
    rig, able = rig_with(cpu=8), node("n2", cpu=4)
    rig.apply(thing(kinds.LEADER_WORKER_SET, "g", spec), make.in_leader_worker_set("g", 0, 0, 3))
    assert not placed(rig, "g-")
    able["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
    rig.apply(able)
    assert reserved(rig) == {"n2": 2}


def test_a_pod_groups_claim_is_reserved_for_the_group_once_it_has_too_many_pods():
    entry = {"name": "gpu", "resourceClaimTemplateName": "gpu"}
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "of-group"}]}
    members = [make.in_pod_group("g", f"g-{n}", cpu=0, resourceClaims=[entry]) | {"status": status} for n in range(260)]
    definition, rig = make.pod_group("g", 260, resourceClaims=[entry]), Rig()
    rig.apply(*cluster(n1=gpus(1)), node("n1", pods=300), make.owned_by(definition, claim("of-group")), definition)
    rig.apply(*members)
    assert placed(rig, "g-") == {"n1": 260}

    (grant,) = msgspec.convert(rig.grants("g-0")["devices"], DeviceGrant).claims
    shared = rig.cache.mirror.get("ResourceClaim", "default/of-group", ResourceClaim)
    shared = replace(shared, status=ClaimStatus(grant.allocation))
    first, *others = (Consumer("pods", str(n), str(n)) for n in range(260))
    written = patches.toward_reserved(shared, grant, first, others).consumers
    assert (len(written), written[-1]) == (256, Consumer("podgroups", "g", "g-uid", "scheduling.k8s.io"))
    assert patches.is_reserved_for(replace(shared, status=ClaimStatus(grant.allocation, tuple(written))), others[-1])


def test_topologies_nest():
    part = make.replicated_job("w", 2, 2, {"ykshim.io/required-topology": "rack"})
    annotations = GANG | {"ykshim.io/required-topology": "block"}
    rig, job_set = Rig(), thing(kinds.JOB_SET, "g", {"replicatedJobs": [part]}, annotations=annotations)
    sizes = {"a1": 2, "a2": 1, "a3": 1, "b1": 3, "b2": 3}
    rig.apply(*(node(rack, cpu=cpu, labels={"rack": rack, "block": rack[0]}) for rack, cpu in sizes.items()))
    rig.apply(job_set, *make.jobs_and_pods(job_set))
    assert sorted(list(placed(rig, f"g-w-{index}").items()) for index in range(2)) == [[("b1", 2)], [("b2", 2)]]


def test_gangs_that_state_one_id_share_its_application_and_time_out_alone():
    rig, hard = rig_with(cpu=2), "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=5"
    for name, size in ("big", 3), ("small", 2):
        for index in range(size):
            member = make.in_kueue_group(name, f"{name}-{index}", size, {"applicationId": "both"})
            member["metadata"]["annotations"]["yunikorn.apache.org/schedulingPolicyParameters"] = hard
            rig.apply(member)
    rig.advance(6)
    assert (list(rig.cache.tasks.apps.by_id), placed(rig, "small")) == (["both"], {"n1": 2})
    assert (rig.task("big-0").state, rig.task("big-0").refusal.reason) == ("Rejected", "ResourceReservationTimeout")
