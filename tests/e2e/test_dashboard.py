"""The dashboard of a standby in a browser, while things go wrong in a real cluster."""

import asyncio
from datetime import datetime

import pytest
from playwright.async_api import expect

from shim.sandbox import manifests
from tests.support.browser import browser_tab, card
from tests.support.preemption import document, pod, queue
from tests.support.proxy import ALWAYS
from tests.support.queues import config_map

ELECT = ("--leader-elect", "--lease-duration", "3600")


@pytest.fixture
def replicas(cluster, ykshim, proxy):
    """`early` was bound before either of them started."""
    cluster.create(config_map(document(queue("owner", guaranteed={"vcore": 2}, preemption_delay="1s"), queue("guest"))))
    cluster.create(manifests.node("n1", cpu=2))
    cluster.create(pod("early", "owner"))
    cluster.request(
        "POST",
        "/api/v1/namespaces/default/pods/early/binding",
        {"metadata": {"name": "early"}, "target": {"name": "n1"}},
    )
    leader = ykshim(*ELECT, kubeconfig=proxy.kubeconfig)
    cluster.wait_phase(cluster.create(pod("victim", "guest")), "Running")
    return leader, ykshim(*ELECT)


async def test_it_tells_the_truth(cluster, replicas, proxy):
    leader, standby = replicas
    async with browser_tab(standby.url) as page:
        banner, notice, summary = page.get_by_role("banner"), page.get_by_role("status"), page.locator(".summary")

        async def visit(address):
            await page.goto("about:blank")
            await page.goto(f"/#/{address}")

        await asyncio.to_thread(cluster.wait_pending, cluster.create(pod("huge", "guest", cpu=9)))
        await visit("waiting")
        await expect(banner).to_contain_text(f"{leader.get('/api/v1/leader').json()['identity']} leads Live")
        await expect(page.get_by_role("main")).to_contain_text("insufficient cpu")

        (bound,) = (each for each in cluster.pod("early")["status"]["conditions"] if each["type"] == "PodScheduled")
        placed = standby.get("/api/v1/explain/pod/early").json()["placedAt"]
        assert datetime.fromisoformat(placed) == datetime.fromisoformat(bound["lastTransitionTime"])

        await asyncio.to_thread(cluster.wait_bound, cluster.create(pod("asker", "owner")))
        await visit("pod/default/victim")
        await expect(summary).to_contain_text("preempted for pod default/asker of queue root.owner")

        sick = {"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "runtime is down"}
        cluster.patch_status("Node", "n1", {"conditions": [sick]})
        cluster.patch("ConfigMap", "yunikorn-configs", {"data": {"queues.yaml": "partitons: []"}}, "yunikorn")
        await visit("node/n1")
        await expect(summary).to_contain_text("KubeletNotReady: runtime is down")
        await expect(card(page, "Timeline")).to_contain_text("runtime is down")
        await expect(notice).to_contain_text("is invalid and not in force")
        await expect(notice).to_contain_text("partitons")

        proxy.answer("", 401, times=ALWAYS)  # the watches stay open, as they do when a token is revoked
        await expect(notice).to_contain_text("the API server has been away or refusing us for")
        await expect(banner).not_to_contain_text("Live")
        assert leader.get("/readyz").status == 503
        proxy.heal()
