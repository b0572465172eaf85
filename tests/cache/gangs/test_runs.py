"""Which successes and failures count for a gang, across restarts of the workload and of the scheduler."""

import pytest

from shim.cache.gangs.gang import STATE
from shim.kube import kinds
from shim.sandbox.manifests import node
from tests.support import pod_groups as make
from tests.support.gangs import Gang, finish, group, placed, reserved
from tests.support.rig import Rig

FIRST, SECOND = make.job("first", 3), make.job("second", 3)
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}


def annotated(name, job=None):
    member = Gang("g").pod(name)
    return make.owned_by(job, member) if job else member


def in_pod_group(name, job=None):
    member = make.in_pod_group("g", f"g-{name}")
    return make.owned_by(job, member) if job else member


def started(member, job, cpu=3):
    rig = Rig()
    rig.apply(node("n1", cpu=cpu), make.pod_group("g", 3), *(member(index, job) for index in range(3)))
    rig.bind()
    rig.advance(5)
    return rig


def terminate(rig, name, **status):
    leaving = rig.get("Pod", name) | {"status": status}
    leaving["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    rig.apply(leaving)


def restarted(rig):
    """With the annotations that the old scheduler would have written."""
    for task in list(rig.cache.tasks.by_key.values()):
        if task.gang and (state := task.gang.stored_state(task.pod)):
            rig.manifests["Pod", task.name]["metadata"].setdefault("annotations", {})[STATE] = state
    fresh = Rig()
    fresh.now = rig.now
    fresh.apply(*rig.manifests.values())
    return fresh


def one_by_one(rig, *manifests):
    for manifest in manifests:
        rig.apply(manifest)
    rig.advance(2)


def progress(rig, name):
    task = rig.task(name)
    found = task.gang.progress(task.app.name)
    return sum(found.succeeded.values()), sum(found.failed.values())


@pytest.mark.parametrize("restart", [lambda rig: rig, restarted], ids=["live", "restarted"])
@pytest.mark.parametrize("member", [annotated, in_pod_group])
@pytest.mark.parametrize("jobs", [(FIRST, SECOND), (FIRST, FIRST), (None, None)], ids=["new job", "same job", "bare"])
def test_a_new_run_must_fit_whole_whatever_is_left_of_the_last(member, jobs, restart):
    rig = started(member, jobs[0])
    finish(rig, "g-0"), finish(rig, "g-1", "Failed"), terminate(rig, "g-2")
    rig = restart(rig)
    one_by_one(rig, *(member(f"new-{index}", jobs[1]) for index in range(3)))
    assert not placed(rig, "g-new")
    rig.delete("Pod", "g-2")
    assert placed(rig, "g-new") == {"n1": 3}


def test_a_new_run_may_have_another_definition():
    rig = started(annotated, FIRST, cpu=6)
    for index in range(3):
        terminate(rig, f"g-{index}")
    one_by_one(rig, *(Gang("g", group(size=4)).pod(f"new-{index}") for index in range(4)))
    assert not placed(rig, "g-new")


@pytest.mark.parametrize("member", [annotated, in_pod_group])
@pytest.mark.parametrize("restart", ["never", "before the failure", "before the retry"])
def test_collected_successes_count_for_the_last_retry(member, restart):
    rig = started(member, FIRST)
    for name in ("g-0", "g-1"):
        finish(rig, name)
        rig.delete("Pod", name)
    rig = restarted(rig) if restart == "before the failure" else rig
    finish(rig, "g-2", "Failed")
    if restart == "before the retry":  # Then only the Job remembers.
        rig.apply(FIRST | {"status": {"succeeded": 2}})
        rig = restarted(rig)
    rig.advance(300)
    one_by_one(rig, member("retry", FIRST))
    assert (rig.node_of("g-retry"), reserved(rig)) == ("n1", {})


@pytest.mark.parametrize("restart", [lambda rig: rig, restarted], ids=["live", "restarted"])
def test_the_retry_of_a_bare_pod_counts_its_groups_successes(restart):
    rig = started(in_pod_group, None)
    finish(rig, "g-0"), finish(rig, "g-1"), finish(rig, "g-2", "Failed")
    rig = restart(rig)
    one_by_one(rig, in_pod_group("retry"))
    assert rig.node_of("g-retry") == "n1"


def test_a_job_set_counts_its_finished_jobs_until_it_restarts():
    parts = [make.replicated_job("a", 1, 1), make.replicated_job("b", 1, 1)]
    rig, job_set = Rig(), make.thing(kinds.JOB_SET, "g", {"replicatedJobs": parts}, annotations=make.GANG)
    rig.apply(node("n1"), job_set, *make.jobs_and_pods(job_set))
    rig.bind()
    finish(rig, "g-a-0-0-0"), finish(rig, "g-b-0-0-0", "Failed")
    rig.apply(make.in_job(rig.get("Job", "g-b-0"), "g-retry"))
    rig.bind("g-retry")
    finish(rig, "g-retry", "Failed")
    one_by_one(rig, *make.jobs_and_pods(job_set, "b", attempt=1))
    assert not placed(rig, "g-")


@pytest.mark.parametrize(
    ("loss", "failed"),
    [
        (lambda rig: finish(rig, "g-0", "Failed"), 1),
        (lambda rig: terminate(rig, "g-0", **EVICTED), 1),
        (lambda rig: terminate(rig, "g-0", phase="Failed"), 0),
        (lambda rig: rig.delete("Pod", "g-0"), 0),
    ],
    ids=["failed", "evicted", "killed on deletion", "deleted"],
)
def test_only_a_member_that_was_not_removed_on_purpose_has_failed(loss, failed):
    rig = started(in_pod_group, FIRST)
    loss(rig)
    assert progress(rig, "g-1") == (0, failed)
    rig = restarted(rig)
    assert progress(rig, "g-1") == (0, failed)
    rig.apply(in_pod_group("again", FIRST))
    assert progress(rig, "g-1") == (0, 0)


@pytest.mark.parametrize(
    "text", ["{", '{"version": 2, "pod": "u"}', '{"version": 1, "pod": "other", "succeeded": {"w": 2}}', "[" * 9999]
)
def test_stored_state_that_is_damaged_or_copied_is_ignored(text):
    rig, member = Rig(), annotated(0)
    member["metadata"]["annotations"][STATE] = text
    rig.apply(node("n1"), member)
    assert reserved(rig) == {"n1": 2}


def test_nothing_is_left_of_a_gang_once_its_pods_are_gone():
    rig = started(in_pod_group, FIRST)
    finish(rig, "g-0")
    for index in range(3):
        rig.delete("Pod", f"g-{index}")
    rig.advance(1000)
    assert (rig.cache.tasks.gangs.all(), rig.cache.tasks.apps.by_id, rig.cache.idle_time()) == ([], {}, None)


@pytest.mark.parametrize(
    ("completions", "status"), [(3, {"failedIndexes": "0-1"}), (None, {"succeeded": 1})], ids=["indexed", "work queue"]
)
def test_a_member_that_its_job_will_not_replace_does_not_break_the_gang(completions, status):
    rig, job = Rig(), make.job("g", 3, annotations=make.GANG)
    job["spec"]["completions"] = completions
    rig.apply(node("n1"), job, *(make.in_job(job, f"g-{index}") for index in range(3)))
    rig.bind()
    finish(rig, "g-0", "Failed"), finish(rig, "g-1", "Failed" if completions else "Succeeded")
    rig.apply(job | {"status": status})
    assert (progress(rig, "g-2")[1], reserved(rig)) == (0, {})


def test_a_timeout_goes_on_across_a_restart():
    rig = Rig()
    rig.apply(
        node("n1", cpu=2), *Gang("g", parameters="gangSchedulingStyle=Hard placeholderTimeoutInSeconds=20").pods(3)
    )
    rig.advance(15)
    rig = restarted(rig)
    assert rig.task("g-0").state == "Scheduling"
    rig.advance(6)
    assert rig.task("g-0").state == "Rejected"
