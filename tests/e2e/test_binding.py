"""Bindings that are lost, refused or overtaken."""

from shim.sandbox import manifests
from tests.support.proxy import ALWAYS


def binding(name):
    return f"POST .*/pods/{name}/binding"


def states(scheduler, name):
    return [record["to"] for record in scheduler.logs() if record.get("object") == f"task/default/{name}"]


def test_lost_and_refused_writes(cluster, ykshim, proxy, subtests):
    cluster.create(manifests.node("n1", cpu=4))
    scheduler = ykshim(kubeconfig=proxy.kubeconfig)

    with subtests.test("a lost reply is not a second binding"):
        proxy.drop_reply(binding("unanswered"))
        cluster.create(manifests.pod("unanswered"))
        cluster.eventually(lambda: "Bound" in states(scheduler, "unanswered"))
        assert states(scheduler, "unanswered") == ["Pending", "Scheduling", "Allocated", "Bound"]
        assert proxy.count(binding("unanswered")) == 1

    with subtests.test("a lost request and a busy server are tried again"):
        proxy.reset(binding("unheard"))
        proxy.answer(binding("unheard"), 429)
        cluster.create(manifests.pod("unheard"))
        assert cluster.wait_bound("unheard") == "n1"
        assert states(scheduler, "unheard").count("Allocated") == 1

    with subtests.test("a denied binding frees its resources and is tried again"):
        proxy.answer(binding("denied"), 403, times=ALWAYS)
        cluster.create(manifests.pod("denied", cpu=3))
        assert cluster.wait_pending("denied", "403 Forbidden")["reason"] == "SchedulerError"
        cluster.eventually(lambda: cluster.list("Event", fields="involvedObject.name=denied,reason=PodBindFailure"))
        cluster.create(manifests.pod("allowed", cpu=3))
        cluster.wait_bound("allowed")
        proxy.heal()
        cluster.delete("Pod", "allowed", grace_seconds=0)
        assert cluster.wait_bound("denied") == "n1"

    with subtests.test("a condition is written in spite of a failure"):
        proxy.answer("PATCH .*/pods/large/status", 500)
        cluster.create(manifests.pod("large", cpu=9))
        cluster.wait_pending("large", "insufficient cpu")


def test_decisions_that_are_overtaken(cluster, ykshim, proxy, subtests):
    cluster.create(manifests.node("n1", cpu=4))
    scheduler = ykshim(kubeconfig=proxy.kubeconfig)

    with subtests.test("a binding does not land on a new pod of the same name"):
        held = proxy.stall(binding("twin"))
        cluster.create(manifests.pod("twin"))
        cluster.eventually(lambda: held.hits)
        cluster.delete("Pod", "twin", grace_seconds=0)
        cluster.create(manifests.pod("twin", cpu=9))
        proxy.heal()
        cluster.eventually(lambda: "Completed" in states(scheduler, "twin"))
        cluster.wait_pending("twin", "insufficient cpu")

    with subtests.test("another scheduler's pod takes the capacity"):
        proxy.answer(binding("slow"), 503)
        held = proxy.stall("GET .*/pods/slow")
        cluster.create(manifests.pod("slow", cpu=3))
        cluster.eventually(lambda: held.hits)
        cluster.create(manifests.pod("quick", cpu=3, scheduler="other", nodeName="n1"))
        cluster.create(manifests.pod("witness", cpu=1))
        cluster.wait_pending("witness")
        proxy.heal()
        cluster.wait_pending("slow", "insufficient cpu")
        assert cluster.wait_bound("witness") == "n1"
        assert proxy.count(binding("slow")) == 1
