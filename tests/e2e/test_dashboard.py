"""The dashboard of a standby in a browser. The tests share one real cluster, whose first leader has been replaced."""

import re
from contextlib import ExitStack, suppress
from datetime import datetime
from types import SimpleNamespace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from shim.model.resources import DEVICES_SUFFIX
from shim.sandbox.manifests import GPU_CLASS, gpu_claim, gpu_class, gpu_slice, node
from shim.sandbox.mcm import StandIn
from tests.support.browser import browser_tab, card, link, row
from tests.support.core import CoreProcess
from tests.support.devices import claim, device, pool, shareable, want
from tests.support.gangs import Gang, group, template
from tests.support.helm import ACCOUNT
from tests.support.mcm import mcm_kinds  # noqa: F401
from tests.support.proxy import ALWAYS, Proxy
from tests.support.queues import config_map, document, queue, queued
from tests.support.scheduler import Scheduler

pytestmark = pytest.mark.asyncio(loop_scope="module")

PLUGIN_GPU = "nvidia.com/gpu"
QUEUES = document(
    queue("ml", guaranteed={"vcore": 2}, max={"vcore": 4, GPU_CLASS + DEVICES_SUFFIX: 3}),
    queue("org", queue("team", max={"vcore": 2}), max={"vcore": 100}),
    queue("owner", guaranteed={"vcore": 2}, properties={"preemption.delay": "1s"}),
    queue("misc"),
    placementrules=[{"name": "provided"}],
)
# The words of the page that lie on more than one line.
BROKEN_WORDS = """() => {
    const [texts, broken] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/[A-Za-z0-9]+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def machines():
    tainted = device("bad", fields={"taints": [{"key": "ecc", "effect": "NoSchedule"}]})
    return [
        *(node(name) for name in ("gpu-1", "mixed", "spare", "sick")),
        node("plugin", resources={PLUGIN_GPU: "2"}),
        node("one", labels={"rack": "1"}),
        node("ten", labels={"rack": "10"}),
        node("small", cpu=1),
        gpu_class(),
        gpu_slice("gpu-1", 4),
        pool("mixed", [shareable("big", "80Gi"), tainted]),
        pool("half", [device("h0")], slices=2, nodeName="ten"),
    ]


def running_work():
    """The gang `tune` has one of its two members, so a GPU is reserved for the other."""
    tune = Gang("tune", group(size=2, resourceClaimTemplateName="one-gpu", **on("gpu-1")), queue="root.misc")
    share = want(1, "device.allowMultipleAllocations", of=GPU_CLASS, memory="5Gi")
    return [
        gpu_claim("first", 2),
        queued("train-0", "ml", app="train", claims=["first"], **on("gpu-1")),
        template("one-gpu", want(of=GPU_CLASS)),
        tune.pod(0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}], **on("gpu-1")),
        *(claim(f"share-{n}", share) for n in range(8)),
        *(queued(f"share-{n}", "misc", app="serve", cpu="100m", claims=[f"share-{n}"]) for n in range(8)),
        queued("holder", "misc", resources={PLUGIN_GPU: "2"}),
        queued("filler", "org.team", **on("ten")),
        queued("victim", "misc", **on("small")),
        *(queued(f"p{n:02}", "misc", app="many", cpu="10m", **on("one")) for n in range(55)),
    ]


def waiting_work():
    """The last of them makes the node group grow."""
    return [
        gpu_claim("second", 2),
        queued("train-1", "ml", app="train", claims=["second"]),
        queued("finetune-languagemodel-worker-0", "misc", resources={PLUGIN_GPU: "1"}),
        Gang("pair", group(size=2), queue="root.org.team").pod(0),
        queued("large", "misc", cpu=12),
    ]


@pytest.fixture(scope="module")
def scene(sandbox, shared_cluster, mcm_kinds, tmp_path_factory):  # noqa: F811
    cluster, folder = shared_cluster, tmp_path_factory.mktemp("dashboard")
    account = sandbox.kubeconfig_for(ACCOUNT, "yunikorn")

    def start(kubeconfig, *flags):
        flags = ("--leader-elect", "--lease-duration=3600", "--nodes=0:1:default.pool", *flags)
        scheduler = Scheduler(sandbox, kubeconfig, flags)
        stack.callback(lambda: print(scheduler.output()))
        stack.callback(scheduler.kill)
        return scheduler

    def leads(scheduler):
        return scheduler.is_ready() and scheduler.get("/api/v1/leader").json()["role"] == "leader"

    with ExitStack() as stack:
        stack.callback(cluster.wipe)
        StandIn(sandbox.api).add_group("pool", cpu=16)
        cluster.create(config_map(QUEUES))
        first = start(account)
        created = [cluster.create(manifest) for manifest in (*machines(), *running_work())]
        proxy = stack.enter_context(Proxy(sandbox.kubeconfig, folder))
        core = stack.enter_context(CoreProcess(folder / "core.log"))
        cluster.eventually(lambda: leads(first))
        leader = start(proxy.kubeconfig, "--core", core.address)
        for pod in (each for each in created if each["kind"] == "Pod"):
            cluster.wait_bound(pod)
        for manifest in waiting_work():
            cluster.create(manifest)
        cluster.eventually(lambda: "last-decision" in str(cluster.get("MachineDeployment", "pool")["metadata"]))
        leader.wait_ready()
        assert first.terminate() == 0
        cluster.eventually(lambda: leads(leader))
        standby = start(account)
        standby.wait_ready()
        yield SimpleNamespace(cluster=cluster, leader=leader, standby=standby, proxy=proxy, core=core)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(scene):
    async with browser_tab(scene.standby.url) as tab:
        yield tab


async def visit(page, address, showing):
    """Loads the page anew until it has the text, as a slow page would pause for long before it asks again."""
    for patience in (500, 1000, 2000, 4000):
        await page.goto("about:blank")
        await page.goto(f"/#/{address}")
        with suppress(AssertionError):
            await expect(page.locator("body")).to_contain_text(showing, timeout=patience)
            break
    await expect(page.locator("body")).to_contain_text(showing)


async def test_a_standby_shows_what_the_leader_knows(page, scene):
    await visit(page, "waiting", "default/train-1")
    identity = scene.leader.get("/api/v1/leader").json()["identity"]
    await expect(page.get_by_role("banner")).to_contain_text(f"{identity} leads Live")
    await expect(row(page, "default/train-1")).to_contain_text("queue root.ml")
    await visit(page, "groups", "Growing")
    await expect(row(page, "default.pool")).to_contain_text(re.compile("1 in 0.1"))


async def test_a_new_leader_shows_when_a_pod_was_placed_and_what_a_group_last_did(page, scene):
    conditions = scene.cluster.pod("train-0")["status"]["conditions"]
    (bound,) = (each["lastTransitionTime"] for each in conditions if each["type"] == "PodScheduled")
    await visit(page, "pod/default/train-0", "Devices held")
    shown = await card(page, "Queue").locator("time").get_attribute("datetime")
    assert datetime.fromisoformat(shown) == datetime.fromisoformat(bound)
    await visit(page, "groups", "added 1 node")


async def test_a_queue_leads_to_its_applications_and_they_to_their_pods(page):
    await visit(page, "queue/root.ml", "default/train-1")
    cpu = card(page, "Usage").locator("[data-key=vcore]")
    await expect(cpu).to_contain_text("1 / 4 · 2 guaranteed")
    await expect(cpu.locator(".fill")).to_have_attribute("width", "25.0%")
    await expect(card(page, "Pods").locator("tbody .name")).to_have_text(["default/train-1", "default/train-0"])
    await link(card(page, "Applications"), "train").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Application train")
    await expect(cpu.locator(".fill")).to_have_attribute("width", "25.0%")
    await expect(row(card(page, "Pods"), "train-0")).to_contain_text("gpu-1")
    await visit(page, "app/pair", "in the way")
    await expect(row(card(page, "Quotas"), "in the way")).to_contain_text("queue root.org.team")


async def test_a_shared_device_shows_every_holder_with_its_share_and_counts_once(page):
    await visit(page, "queues", "misc")
    await expect(row(page, "root").locator(f"[data-key^='{GPU_CLASS}']")).to_contain_text(re.compile(r"\D4 / 7"))
    await visit(page, "node/mixed", "big")
    await link(page, "big").click()
    await expect(page.locator(".summary")).to_contain_text("is shared by 8 claims")
    await expect(card(page, "Holders").locator(".holding")).to_have_text([re.compile("share-.*5Gi memory")] * 8)
    await link(page, "default/share-7").last.click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Pod default/share-7")


async def test_tainted_unusable_and_reserved_devices_are_not_free(page):
    await visit(page, "nodes", "1 reserved")
    for name, text in {
        "gpu-1": "0 of 4 free.*1 reserved",
        "mixed": "0 of 2 free.*1 tainted",
        "ten": "0 of 1 free.*1 unusable",
    }.items():
        await expect(page.get_by_role("row").filter(has=link(page, name))).to_contain_text(re.compile(text))
    await visit(page, "node/ten", "its pool is incomplete")
    await visit(page, "node/gpu-1", "reserved for")
    await link(card(page, "Devices"), "tune").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Application tune")


async def test_a_pod_that_waits_for_a_device_plugins_gpu_has_counts_holders_and_suggestions(page):
    await visit(page, "pod/default/finetune-languagemodel-worker-0", f"request {PLUGIN_GPU}: 1")
    asked = card(page, "Devices asked for")
    await expect(asked).to_contain_text("2 match and 0 are free")
    await expect(link(row(asked, "plugin"), "default/holder")).to_be_visible()
    await expect(card(page, "What would let it run")).to_contain_text("default/holder")


async def test_lists_are_filtered_by_selector_and_queue_and_paged(page):
    await visit(page, "nodes?q=rack=1", "one")
    await expect(page.locator("tbody .name")).to_have_text(["one"])
    await page.get_by_role("searchbox").fill("rack in (1,")
    await expect(page.get_by_role("main")).to_contain_text("is not a label requirement")
    await visit(page, "node/one", "of 55")
    await link(page, "Next").click()
    await expect(card(page, "Pods").locator("tbody tr")).to_have_count(5)
    await visit(page, "waiting", "default/large")
    await page.get_by_label("Filter by queue").select_option("root.ml")
    await expect(page.locator("tbody .name")).to_have_text(["default/train-1"])


async def test_what_was_removed_rejected_or_failed_is_counted_and_listed_with_its_history(page, scene):
    hard = "placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard"
    hopeless = Gang("hopeless", group(cpu=5, **on("one")), parameters=hard, queue="root.misc")
    scene.cluster.create(hopeless.pod(0, cpu=5, **on("one")))
    scene.cluster.create(queued("stray", "nowhere"))
    scene.cluster.delete("Node", "spare")
    for machine, state, name, story in (
        ("node", "Removed", "spare", "was removed at"),
        ("application", "Rejected", "stray", "no placement rule matched"),
        ("application", "Failed", "hopeless", "did not fit as a whole within 1 s"),
    ):
        await visit(page, f"states/{machine}", re.compile(rf"{state}\s*1"))
        await link(page, f"{state} 1").click()
        await link(page, name).click()
        await expect(page.get_by_role("main")).to_contain_text(story)
        await expect(card(page, "Timeline")).to_contain_text(state)
    await visit(page, "apps?state=Failed", "did not fit as a whole")


async def test_a_preempted_pod_and_a_node_that_is_not_ready_say_why(page, scene):
    sick = {"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "runtime is down"}
    scene.cluster.patch_status("Node", "sick", {"conditions": [sick]})
    scene.cluster.wait_bound(scene.cluster.create(queued("asker", "owner", **on("small"))))
    await visit(page, "pod/default/victim", "preempted for pod default/asker of queue root.owner")
    await visit(page, "node/sick", "KubeletNotReady: runtime is down")
    await expect(card(page, "Timeline")).to_contain_text("runtime is down")


async def test_every_page_has_an_address_and_breaks_no_word_on_a_phone_or_a_laptop(page):
    for address, text in {
        "nodes": "gpu-1",
        "nodes?q=nothing": "No node matches.",
        "node/gpu-1": "its pods and claims are counted",
        "node/gpu-2": "did you mean gpu-1?",
        "pod/default/train-1": "What would let it run",
        "app/tune": "Task group",
        "claim/default/first": "default/train-0",
        f"device/{GPU_CLASS}/mixed/big": "Holders",
        "queue/root.ml": "default/train-1",
        "queues?q=team": "org",
        "states/task": "TaskBound",
        "waiting": "finetune",
        "apps": "finetune",
        "usage": "root.misc",
        "groups": "added 1 node",
        "elsewhere": "No such page",
    }.items():
        await page.goto(f"/#/{address}")
        await expect(page.get_by_role("main")).to_contain_text(text)
        for width in (375, 1280):
            await page.set_viewport_size({"width": width, "height": 700})
            assert await page.evaluate("document.documentElement.scrollWidth") == width, address
            assert await page.evaluate(BROKEN_WORDS) == [], address


async def test_an_invalid_queue_configuration_gets_a_banner(page, scene):
    scene.cluster.patch("ConfigMap", "yunikorn-configs", {"data": {"queues.yaml": "partitons: []"}}, "yunikorn")
    await visit(page, "queues", "is invalid and not in force")
    await expect(page.get_by_role("status")).to_contain_text("partitons")
    scene.cluster.patch("ConfigMap", "yunikorn-configs", {"data": {"queues.yaml": QUEUES}}, "yunikorn")
    await expect(page.get_by_role("status")).to_be_empty()


async def test_it_says_when_the_core_or_the_api_server_is_away_or_the_token_is_revoked(page, scene):
    """It comes last, as the leader is of no use afterwards."""
    banner, notice = page.get_by_role("banner"), page.get_by_role("status")
    await visit(page, "claim/default/first", "Devices held")
    scene.core.kill()
    await expect(banner).to_contain_text("Not scheduling")
    await expect(notice).to_contain_text("core")
    await expect(page.get_by_role("main")).not_to_contain_text("0 devices")
    await visit(page, "nodes", "unknown while the core is away")

    scene.proxy.answer("", 401, times=ALWAYS)  # the watches stay open, as they do when a token is revoked
    await expect(notice).to_contain_text(re.compile(r"the API server has been away or refusing us for \d+ s: 401"))
    assert scene.leader.get("/readyz").status == 503

    scene.proxy.heal()
    scene.proxy.reset("", times=ALWAYS)
    scene.proxy.cut()
    await expect(banner).to_contain_text("Stale")
    await expect(notice).to_contain_text(re.compile(r"What it knows of the cluster is from .*, \w+ ago"))
