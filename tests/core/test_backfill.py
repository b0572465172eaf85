"""Reservations for jobs that are passed over, and the work that uses them meanwhile."""

import random

import pytest

from shim.cache.run_times import TIME_LIMIT
from shim.core.actions.backfill.action import WAIT_SECONDS
from shim.core.actions.backfill.overruns import RETRY_SECONDS
from shim.core.actions.backfill.timeline import GRACE_SECONDS
from shim.core.actions.backfill.upkeep import QUOTA_SECONDS
from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from tests.support.gangs import Gang, group
from tests.support.preemption import GPUS, Arena, budget, document, member, pod, queue

HOUR = 3600
LARGE = [[pod("m0", "a", 2)], [member(f"m{n}", "a", "gang", 2) for n in range(2)]]


def limited(name, seconds, cpu=1, leaf="a", **more):
    return pod(name, leaf, cpu, activeDeadlineSeconds=seconds, **more)


def wanting(name, count, **more):
    return gpu_claim(name, count=count), pod(name, "a", "100m", claims=[name], **more)


def of_a_service(manifest):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


def reserved(arena):
    return sorted(each.name for reservation in arena.partition.reservations.lendable for each in reservation.nodes())


def pass_over(arena, *large, leaf="a"):
    """A small pod starts after the large ones have come, and ends. Then they have waited long enough."""
    arena.run(*large)
    arena.run(pod("passer", leaf, "100m"))
    assert arena.node_of("passer")
    arena.finish("passer")
    arena.advance(WAIT_SECONDS)


def half_full(*limits, queues=None):
    """Each node has two cores, and a pod with one of the limits."""
    arena = Arena(*(queues or [queue("a"), queue("b")]), nodes=[2] * len(limits))
    for number, seconds in enumerate(limits, 1):
        arena.run(
            pod(f"r{number}", "a", nodeName=f"n{number}", **({"activeDeadlineSeconds": seconds} if seconds else {}))
        )
    return arena


@pytest.mark.parametrize("large", LARGE)
def test_a_job_that_is_passed_over_keeps_its_reservation_until_it_starts(large):
    arena = half_full(None)
    pass_over(arena, *large)
    assert arena.reason("m0").startswith("capacity is reserved for it; ")
    for day in range(3):
        arena.run(pod(f"small{day}", "a"))
        assert arena.reason(f"small{day}").startswith("the capacity that is free is reserved for an earlier job; ")
        if len(large) == 1:
            arena.advance(24 * HOUR)
    arena.finish("r1")
    assert (arena.node_of("m0"), arena.evicted, reserved(arena)) == ("n1", [], [])


def test_nothing_is_reserved_for_a_job_that_has_waited_less_or_was_not_passed_over():
    arena = half_full(None)
    arena.run(pod("large", "a", 2))
    arena.advance(HOUR)
    assert reserved(arena) == []
    arena.finish("large")
    arena.run(pod("larger", "a", 2), pod("passer", "a", "100m"))
    arena.advance(WAIT_SECONDS - 1)
    assert reserved(arena) == []
    arena.advance(1)
    assert reserved(arena) == ["n1"]


@pytest.mark.parametrize("large", LARGE)
def test_the_node_that_is_free_first_is_reserved_and_lent_only_to_work_that_ends_in_time(large):
    arena = half_full(4 * HOUR, 2 * HOUR, None)
    arena.run(pod("f1", "a", nodeName="n1"), pod("f3", "a", nodeName="n3"))
    pass_over(arena, *large)
    assert reserved(arena) == ["n2"]
    arena.run(limited("long", 2 * HOUR), pod("unknown", "a"), limited("short", HOUR))
    assert [arena.node_of(name) for name in ("long", "unknown", "short")] == [None, None, "n2"]
    arena.finish("short", "r2")
    assert arena.node_of("m0") == "n2"


def test_a_reserved_node_is_lent_once_the_start_on_another_is_known():
    arena = Arena(queue("a"), nodes=[2, 2])
    arena.run(limited("r1", 2 * HOUR, nodeName="n1"), pod("unknown", "a", nodeName="n1"))
    pass_over(arena, *(member(f"m{n}", "a", "gang", 2, cpu=2) for n in range(2)))
    arena.run(limited("short", HOUR, cpu=2))
    assert (reserved(arena), arena.node_of("short")) == (["n1", "n2"], None)
    arena.finish("unknown")
    assert arena.node_of("short") == "n2"


def stating(name, limit, **more):
    manifest = pod(name, "a", **more)
    manifest["metadata"].setdefault("annotations", {})[TIME_LIMIT] = limit
    return manifest


def test_a_borrower_that_outlasts_its_stated_limit_is_evicted():
    arena = half_full(2 * HOUR)
    pass_over(arena, *LARGE[0])
    arena.run(stating("borrower", "1h"))
    arena.advance(HOUR + GRACE_SECONDS - 1)
    assert (arena.node_of("borrower"), arena.evicted) == ("n1", [])
    arena.advance(1)
    assert arena.evicted == ["borrower"]
    arena.finish("borrower", "r1")
    assert arena.node_of("m0") == "n1"


@pytest.mark.parametrize("refuser", ["the core", "the server"])
def test_an_overrun_that_a_budget_protects_is_evicted_once_it_allows(refuser):
    arena = half_full(2 * HOUR)
    pass_over(arena, *LARGE[0])
    arena.run(stating("borrower", "1h"), budget("b", int(refuser == "the server"), applicationId="borrower"))
    arena.advance(HOUR + GRACE_SECONDS)
    if refuser == "the server":
        arena.refuse(arena.evicted.pop())
    arena.apply(budget("b", 1, applicationId="borrower"))
    assert arena.evicted == []
    arena.advance(RETRY_SECONDS)
    assert arena.evicted == ["borrower"]


@pytest.mark.parametrize("case", ["started first", "outranks", "nobody waits"])
def test_a_pod_that_delays_no_lender_may_outlast_its_stated_limit(case):
    arena = half_full(2 * HOUR)
    late = stating("late", "1h", priority=int(case == "outranks"), cpu="500m")
    arena.run(*[late] * (case == "started first"))
    pass_over(arena, *LARGE[0])
    arena.run(*[late] * (case != "started first"))
    arena.finish(*["m0"] * (case == "nobody waits"))
    arena.advance(HOUR + 2 * GRACE_SECONDS)
    assert (arena.node_of("late"), arena.evicted) == ("n1", [])


def test_devices_are_reserved_and_lent_like_anything_else():
    arena = Arena(queue("a"), nodes=[8])
    arena.run(gpu_class(), gpu_slice("n1", 4), *wanting("r1", 2, activeDeadlineSeconds=2 * HOUR))
    pass_over(arena, *wanting("large", 4))
    arena.run(*wanting("long", 1, activeDeadlineSeconds=3 * HOUR), *wanting("short", 1, activeDeadlineSeconds=HOUR))
    assert (arena.node_of("long"), arena.node_of("short")) == (None, "n1")
    arena.finish("r1")
    arena.finish("short")
    assert (arena.node_of("large"), arena.node_of("long")) == ("n1", None)
    assert arena.leftovers() == []


def test_a_gangs_reservation_moves_to_a_node_that_is_free_sooner():
    arena = half_full(HOUR, 2 * HOUR, 3 * HOUR)
    pass_over(arena, *(member(f"m{n}", "a", "gang", 2, cpu=2) for n in range(2)))
    assert reserved(arena) == ["n1", "n2"]
    arena.finish("r3")
    assert reserved(arena) == ["n1", "n3"]


def test_behind_a_reservation_the_shortest_goes_first():
    arena = half_full(9 * HOUR)
    pass_over(arena, pod("large", "a", 2))
    arena.run(limited("first", HOUR))
    arena.run(limited("longer", 3 * HOUR), limited("shorter", 2 * HOUR))
    arena.finish("first")
    assert (arena.node_of("longer"), arena.node_of("shorter")) == (None, "n1")


def test_pods_without_a_limit_are_lent_to_by_how_long_their_kind_ran():
    arena = half_full(2 * HOUR)
    for number in range(3):
        arena.run(pod(f"step-{number}", "a", app="sweep"))
        arena.advance(600)
        arena.finish(f"step-{number}")
    pass_over(arena, pod("large", "a", 2))
    arena.run(pod("step-3", "a", app="sweep"))
    assert arena.node_of("step-3") == "n1"
    arena.finish("r1")
    arena.advance(24 * HOUR)
    assert (arena.node_of("step-3"), arena.evicted) == ("n1", [])


@pytest.mark.parametrize(
    "resident",
    [
        of_a_service(pod("r", "a", nodeName="n1")),
        pod("r", "a", nodeName="n1", schedulerName="default-scheduler"),
        pod("r", "a", app="spark", nodeName="n1"),
    ],
)
def test_no_reservation_rests_on_a_pod_that_will_not_end(resident):
    arena = Arena(queue("a"), nodes=[2])
    arena.run(resident)
    pass_over(arena, pod("executor", "a", 2, app="spark"))
    assert reserved(arena) == []


def test_a_driver_that_a_reservation_waits_for_gets_its_executors():
    arena = half_full(None)
    pass_over(arena, pod("large", "a", 2))
    arena.run(pod("executor", "a", "500m", app="r1"))
    assert arena.node_of("executor") == "n1"


@pytest.mark.parametrize("hopeless", [[pod("m0", "a", 3)], [member(f"m{n}", "a", "gang", 3) for n in range(3)]])
def test_a_job_that_could_never_fit_takes_no_other_jobs_turn(hopeless):
    arena = half_full(None)
    pass_over(arena, *hopeless, pod("large", "a", 2))
    assert [each.app.id for each in arena.partition.reservations.lendable] == ["large"]


def test_a_higher_priority_uses_a_reservation_and_a_lower_one_does_not():
    arena = half_full(None)
    pass_over(arena, pod("large", "a", 2))
    arena.run(pod("low", "a", priority=-1), pod("high", "a", priority=1))
    assert (arena.node_of("low"), arena.node_of("high")) == (None, "n1")


def test_an_older_application_with_endless_pods_starves_no_large_job():
    arena = Arena(queue("a"), nodes=[2])
    arena.run(pod("s0", "a", app="stream"), pod("s1", "a", app="stream"))
    arena.advance(1)
    arena.run(pod("large", "a", 2))
    for number in range(2, 5):
        arena.advance(HOUR)
        arena.run(pod(f"s{number}", "a", app="stream"))
        arena.finish(f"s{number - 2}")
    assert arena.node_of("large") == "n1"


@pytest.mark.parametrize(("holds", "is_reserved"), [("100m", True), (2, False)])
def test_in_a_fair_queue_new_applications_pass_only_one_that_holds_more_than_they_get(holds, is_reserved):
    arena = Arena(queue("a", application_sort_policy="fair"), nodes=[2, 2])
    arena.run(pod("driver", "a", holds, app="spark", nodeName="n2"), pod("s0", "a", nodeName="n1"))
    arena.run(pod("executor", "a", 2, app="spark"))
    arena.advance(WAIT_SECONDS)
    arena.run(pod("s1", "a"))
    assert reserved(arena) == ["n1"] * is_reserved


def test_small_pods_of_a_queue_that_uses_more_do_not_starve_another_queues_job():
    arena = half_full(None)
    pass_over(arena, pod("large", "b", 2))
    assert reserved(arena) == ["n1"]


def test_a_queue_that_uses_more_reserves_nothing_against_one_that_uses_less():
    arena = half_full(None)
    pass_over(arena, pod("large", "a", 2), leaf="b")
    assert reserved(arena) == []


def test_quota_is_reserved_and_lent_without_holding_any_node():
    arena = half_full(2 * HOUR, queues=[queue("a", most={"vcore": 2}), queue("b")])
    arena.apply(node("n2", cpu=8))
    pass_over(arena, pod("large", "a", 2))
    arena.run(pod("unknown", "a"), limited("short", HOUR), pod("other", "b", 8))
    assert arena.reason("large").startswith("quota is reserved for it; ")
    assert [bool(arena.node_of(name)) for name in ("unknown", "short", "other")] == [False, True, True]
    arena.finish("r1", "short")
    assert (arena.node_of("large"), arena.node_of("unknown")) == ("n1", None)


@pytest.mark.parametrize("mishap", ["cordon", "delete", "stuck"])
def test_a_reservation_leaves_a_node_that_will_not_do(mishap):
    arena = half_full(HOUR, 9 * HOUR)
    pass_over(arena, pod("large", "a", 2))
    if mishap == "cordon":
        arena.apply(node("n1", cpu=2, unschedulable=True))
    elif mishap == "delete":
        arena.delete("Node", "n1")
    else:
        arena.advance(HOUR + GRACE_SECONDS + 1)
    assert reserved(arena) == ["n2"]


@pytest.mark.parametrize("most", [None, {GPUS: 2}])
def test_a_device_whose_claim_is_still_to_be_freed_can_be_reserved(most):
    arena = Arena(queue("a", most=most), nodes=[8])
    arena.run(gpu_class(), gpu_slice("n1", 2), *wanting("r1", 1), *wanting("r2", 1))
    arena.run(*wanting("large", 2), *wanting("small", 1))
    arena.advance(WAIT_SECONDS)
    arena.finish("r1", free_claims=False)
    arena.run(pod("passer", "a"))
    arena.finish("r2", free_claims=False)
    assert (reserved(arena), arena.node_of("large")) == (["n1"], None)
    arena.delete("ResourceClaim", "r1")
    arena.finish()
    assert (arena.node_of("large"), arena.node_of("small")) == ("n1", None)
    assert arena.leftovers() == []


def test_no_reservation_rests_on_a_claim_that_is_never_freed():
    arena = Arena(queue("a"), nodes=[8])
    arena.run(gpu_class(), gpu_slice("n1", 2), *wanting("r1", 1))
    arena.run(*wanting("large", 2), pod("passer", "a"))
    arena.advance(WAIT_SECONDS)
    arena.finish("r1", free_claims=False)
    assert reserved(arena) == ["n1"]
    arena.advance(GRACE_SECONDS)
    assert reserved(arena) == []


@pytest.mark.parametrize("lacks", ["nodes", "quota"])
def test_what_is_freed_bit_by_bit_goes_to_the_replacement_of_a_gangs_member(lacks):
    arena = Arena(queue("a", most={"vcore": 4} if lacks == "quota" else None), nodes=[2, 2])
    arena.run(*(member(f"m{n}", "a", "gang", 2, cpu=2) for n in range(2)))
    arena.run(node("n3", cpu=2), *(pod(f"r{n}", "a", nodeName="n3") for n in range(2)))
    arena.delete("Node", arena.node_of("m1"))
    arena.finish("m1")
    arena.run(member("again", "a", "gang", 2, cpu=2), pod("small", "a"))
    arena.finish("r0")
    arena.finish("r1")
    assert (arena.node_of("again"), arena.node_of("small")) == ("n3", None)
    assert arena.leftovers() == []


def test_a_job_keeps_the_quota_that_it_has_while_it_waits_for_another():
    limits = {"limits": [{"limit": "each", "users": ["*"], "maxresources": {"vcore": 2}}]}
    arena = Arena(queue("p", queue("a", most={"vcore": 2}), queue("b"), limits=limits), nodes=[8])

    def by(user, name, leaf, cpu=1):
        return pod(name, leaf, cpu, annotations={"yunikorn.apache.org/user.info": f'{{"user": "{user}"}}'})

    arena.run(by("bob", "in-queue", "p.a"), by("ann", "of-user", "p.b"))
    arena.run(by("ann", "large", "p.a", 2), by("bob", "passer", "p.a"), by("bob", "small", "p.a"))
    arena.advance(WAIT_SECONDS)
    for name in ("in-queue", "passer", "of-user"):
        arena.finish(name)
    assert (arena.node_of("large"), arena.node_of("small")) == ("n1", None)
    assert arena.leftovers() == []


@pytest.mark.parametrize("obstacle", ["max", "maxapplications", "claim"])
def test_nodes_do_not_stay_reserved_for_a_job_that_something_else_holds_back_for_good(obstacle):
    capped = {"max": {"most": {"vcore": 2}}, "maxapplications": {"limits": {"maxapplications": 1}}}.get(obstacle, {})
    arena = half_full(None, queues=[queue("a"), queue("b", **capped)])
    arena.run(gpu_class(), gpu_slice("n1", 1), gpu_claim("gpu"))
    pass_over(arena, pod("large", "b", 2, claims=["gpu"]))
    assert reserved(arena) == ["n1"]
    if obstacle == "claim":
        arena.delete("ResourceClaim", "gpu")
    else:
        arena.run(node("n2", cpu=1))
        arena.run(of_a_service(pod("web", "b", priority=1)))
    arena.finish("r1")
    arena.run(pod("next", "a", 2))
    arena.advance(GRACE_SECONDS + 1)
    assert (arena.node_of("next"), reserved(arena)) == ("n1", [])


def test_quota_does_not_stay_reserved_once_a_service_has_taken_it():
    arena = half_full(None, queues=[queue("a", most={"vcore": 2})])
    pass_over(arena, pod("large", "a", 2))
    arena.run(of_a_service(pod("web", "a", priority=1)), pod("small", "a"))
    arena.finish("r1")
    arena.advance(QUOTA_SECONDS)
    assert arena.node_of("small") == "n1"


def test_a_reservation_rests_on_a_driver_only_while_none_of_its_pods_waits():
    arena = Arena(queue("a"), nodes=[4])
    arena.run(pod("driver", "a", app="spark"), pod("executor", "a", "500m", app="spark"))
    pass_over(arena, pod("large", "a", 4))
    assert reserved(arena) == ["n1"]
    arena.run(pod("another", "a", "500m", app="spark"))
    assert arena.node_of("another") == "n1"


@pytest.mark.parametrize("large", [*LARGE, [pod("m0", "b", 2)]])
def test_a_reservation_is_made_again_after_a_restart_before_its_capacity_is_taken(large):
    arena = half_full(None)
    pass_over(arena, *large)
    arena.run(pod("small", "a"))
    arena.restart_core()
    assert (reserved(arena), arena.node_of("small")) == (["n1"], None)


@pytest.mark.parametrize(("before", "after", "kept"), [(None, None, True), (2, 2, True), (None, 1, False)])
def test_a_reservation_outlasts_a_new_configuration_that_allows_its_job(before, after, kept):
    arena = half_full(None, queues=[queue("a", most=before and {"vcore": before})])
    pass_over(arena, pod("large", "a", 2))
    arena.run(pod("small", "a", app="r1"))
    arena.configure(document(queue("a", most=after and {"vcore": after}), queue("new")))
    arena.finish("r1")
    assert (bool(arena.node_of("large")), bool(arena.node_of("small"))) == (kept, not kept)


def test_a_reservation_that_a_higher_priority_delays_is_lent_for_longer():
    arena = Arena(queue("a"), nodes=[4])
    arena.run(limited("r1", HOUR))
    pass_over(arena, pod("large", "a", 4))
    arena.run(limited("medium", 2 * HOUR))
    assert arena.node_of("medium") is None
    arena.run(limited("high", 3 * HOUR, priority=1))
    assert (arena.node_of("high"), arena.node_of("medium")) == ("n1", "n1")


def test_a_reservation_that_returns_to_a_node_forgets_who_was_in_its_way_there():
    def with_port(manifest):
        manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return manifest

    arena = Arena(queue("a"), nodes=[4, 4])
    arena.run(limited("r1", HOUR, 2, nodeName="n1"), limited("bystander", 5 * HOUR, "100m", nodeName="n1"))
    arena.run(with_port(limited("port", 9 * HOUR, "100m", nodeName="n1")))
    arena.run(limited("r2", 2 * HOUR, 2, nodeName="n2"), pod("brief", "a", "100m", nodeName="n2"))
    pass_over(arena, with_port(pod("large", "a", 3)))
    arena.finish("brief")
    assert reserved(arena) == ["n2"]
    arena.finish("port")
    assert reserved(arena) == ["n1"]


def test_a_reservation_that_an_earlier_one_delays_is_lent_for_longer():
    arena = Arena(queue("a"), nodes=[4, 2])
    arena.run(limited("r1", 2 * HOUR, 2, nodeName="n1"), limited("r2", 2 * HOUR, nodeName="n1"))
    arena.run(limited("r3", HOUR, 2, nodeName="n2"), limited("first", 5 * HOUR, 2), pod("passer", "a", "100m"))
    arena.advance(WAIT_SECONDS)
    arena.finish("passer")
    arena.run(pod("second", "a", 4, nodeSelector={"kubernetes.io/hostname": "n1"}), limited("brief", 600, "100m"))
    arena.advance(WAIT_SECONDS)
    arena.finish("brief")
    arena.run(limited("medium", 3 * HOUR))
    assert (reserved(arena), arena.node_of("medium")) == (["n1", "n2"], None)
    arena.finish("r1")
    assert (arena.node_of("first"), arena.node_of("medium")) == ("n1", "n1")


@pytest.mark.parametrize("large", LARGE)
def test_after_a_restart_an_older_application_does_not_take_what_was_freed_for_a_large_job(large):
    arena = half_full(None)
    arena.advance(1)
    pass_over(arena, *large)
    arena.run(pod("small", "a", app="r1"))
    arena.restart_core()
    assert (reserved(arena), arena.node_of("small")) == (["n1"], None)


@pytest.mark.parametrize("seed", range(4))
def test_over_days_of_load_no_job_starts_later_than_its_reservation_said(seed):
    dice, arena = random.Random(seed), Arena(queue("a"), nodes=[4] * 3)
    runs, ends, promised = {}, {}, {}
    for number in range(80):
        size, cpu, limit = dice.choice([1, 1, 1, 2, 3]), dice.choice([1, 1, 2, 4]), dice.choice([1, 2, 8]) * HOUR
        names = [f"j{number}-{each}" for each in range(size)]
        runs |= dict.fromkeys(names, dice.randint(60, limit))
        gang = Gang(
            f"j{number}", group(size=size, cpu=cpu), parameters=f"placeholderTimeoutInSeconds={10**7}", queue="root.a"
        )
        arena.run(*gang.pods(size, cpu=cpu, activeDeadlineSeconds=limit))
        until = arena.now + dice.randint(1, 2 * HOUR)
        while True:
            for name in [name for name in runs if arena.node_of(name)]:
                ends[name] = arena.now + runs.pop(name)
                assert arena.now <= promised.get(name.partition("-")[0], arena.now) + 1
            for each in arena.partition.reservations.lendable:
                promised.setdefault(each.app.id, max(arena.now, *each.free_at.values()))
            if arena.now >= until:
                break
            arena.advance(min([until, *ends.values()]) - arena.now)
            arena.finish(*[name for name in list(ends) if ends[name] <= arena.now and ends.pop(name)])
    assert len(promised) > 3
    assert arena.leftovers() == []
