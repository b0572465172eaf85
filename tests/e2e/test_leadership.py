"""Two replicas on one Lease."""

from shim.sandbox import manifests
from tests.support.cluster import paused

# A Lease that outlasts the test, so that a busy machine cannot change the leader; and one that is meant to lapse.
ELECT = ("--leader-elect", "--lease-duration", "3600")
BRIEFLY = ("--lease-duration", "3")


def role(scheduler):
    return scheduler.get("/api/v1/leader").json()["role"]


def bound_by(scheduler):
    return [record["object"] for record in scheduler.logs() if record.get("event") == "TaskBound"]


def start_leader(cluster, ykshim, *flags, **where):
    leader = ykshim(*ELECT, *flags, **where)
    cluster.eventually(lambda: role(leader) == "leader")
    return leader


def test_a_standby_is_warm_says_who_leads_and_takes_over_when_the_leader_resigns(cluster, ykshim):
    cluster.create(manifests.node("n1", cpu="2"))
    leader = start_leader(cluster, ykshim)
    standby = ykshim(*ELECT)
    cluster.wait_bound(cluster.create(manifests.pod("first", cpu="1")))

    name = leader.get("/api/v1/leader").json()["identity"]
    cluster.eventually(lambda: standby.get("/readyz").data.decode() == f"ok: standby; the leader is {name}\n")
    assert standby.get("/ws/v1/partitions").headers["X-Ykshim-Role"] == "leader"
    cluster.eventually(lambda: any(record.get("event") == "RecoverTask" for record in standby.logs()))

    assert leader.terminate() == 0
    cluster.wait_bound(cluster.create(manifests.pod("second", cpu="1")))
    cluster.wait_pending(cluster.create(manifests.pod("third", cpu="1")), "insufficient cpu")
    cluster.eventually(lambda: bound_by(standby))
    assert (bound_by(leader), bound_by(standby)) == (["task/default/first"], ["task/default/second"])


def test_a_new_leader_whose_watches_had_stalled_catches_up_before_it_decides(cluster, ykshim, proxy):
    cluster.create(manifests.node("n1", cpu="1"))
    leader = start_leader(cluster, ykshim)
    standby = ykshim(*ELECT, kubeconfig=proxy.kubeconfig)
    cluster.wait_pending(cluster.create(manifests.pod("seen", cpu="1", nodeSelector={"late": "yes"})))
    cluster.eventually(lambda: any(record.get("object") == "task/default/seen" for record in standby.logs()))
    proxy.mute("/pods.*watch=true")
    cluster.wait_bound(cluster.create(manifests.pod("unseen", cpu="1")))

    leader.kill()
    cluster.patch("Lease", "ykshim-yunikorn", {"spec": {"leaseDurationSeconds": 1}}, "yunikorn")
    cluster.patch("Node", "n1", {"metadata": {"labels": {"late": "yes"}}})
    cluster.wait_pending("seen", "insufficient cpu")


def test_a_leader_that_wakes_from_a_pause_writes_nothing_and_stands_by(cluster, ykshim, proxy):
    cluster.create(manifests.node("n1", cpu="1"))
    sleeper = start_leader(cluster, ykshim, *BRIEFLY, kubeconfig=proxy.kubeconfig)
    with paused(sleeper.process):
        successor = ykshim(*ELECT)
        cluster.wait_bound(cluster.create(manifests.pod("p", cpu="1")))

    cluster.eventually(lambda: any(record["message"] == "standing by" for record in sleeper.logs()))
    sleeper.wait_ready()
    assert (role(sleeper), role(successor)) == ("standby", "leader")
    assert "the Lease is now held by" in sleeper.output()
    assert proxy.count("POST .*/binding") == 0


def test_a_leader_that_cannot_renew_stops_writing_but_stays_alive_and_resumes(cluster, ykshim, proxy):
    cluster.create(manifests.node("n1"))
    leader = start_leader(cluster, ykshim, *BRIEFLY, kubeconfig=proxy.kubeconfig)
    proxy.answer("/leases", 500, times=10_000)
    cluster.eventually(lambda: b"could not be renewed" in leader.get("/readyz").data)
    cluster.create(manifests.pod("p"))
    cluster.eventually(lambda: any(record.get("event") == "TaskAllocated" for record in leader.logs()))
    assert leader.get("/healthz").status == 200
    assert proxy.count("POST .*/binding") == 0

    proxy.heal()
    assert cluster.wait_bound("p") == "n1"
