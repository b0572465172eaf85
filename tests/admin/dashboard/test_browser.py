"""The dashboard in headless Chromium."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from shim.admin.exposure import Exposure
from shim.admin.server import serving
from shim.model.scaling import GroupReport
from shim.sandbox.control_plane import free_port
from shim.sandbox.manifests import node, pod
from shim.util.addresses import LOOPBACK, Address
from tests.support.browser import browser_tab, card, link, row
from tests.support.devices import cluster, device, job, pool, shareable, want
from tests.support.views import QUEUES, member, metered

MARKUP = "<img src=x onerror=alert(1)><b>bold?#%"
SET_HIDDEN = """value => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
COUNT_REQUESTS = """() => {
    const send = fetch;
    window.asked = 0;
    window.fetch = (...request) => (window.asked++, send(...request));
}"""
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


@pytest.fixture
def address():
    return Address(LOOPBACK, free_port())


@pytest.fixture
async def tab(address):
    async with browser_tab(f"http://{address}") as tab:
        yield tab


@pytest.fixture
async def page(tab, address, scheduler):
    async with serving(address, scheduler):
        yield tab


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(20):
        await page.keyboard.press("Tab")
        if await target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError("the keyboard never reached it")


async def test_the_keyboard_leads_from_the_queues_to_why_a_pod_waits(page):
    await page.goto("/")
    await expect(row(page, "guaranteed")).to_contain_text("1 / 4 · 2 guaranteed")
    await tab_to(page, page.get_by_role("link", name=re.compile("^Waiting")))
    await page.keyboard.press("Enter")
    await expect(row(page, "default/lost")).to_be_visible()
    await page.keyboard.type("/train")
    await expect(row(page, "default/lost")).to_be_hidden()
    await tab_to(page, link(page, "default/train-1"))
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("list")).to_contain_text("It fits on gpu-1.")
    await expect(row(page, "in the way")).to_contain_text("2 / 3")
    await expect(link(page, "second")).to_have_attribute("href", "#/claim/default/second")
    await page.go_back()
    await expect(page.get_by_role("searchbox")).to_have_value("train")


async def test_every_page_has_an_address_and_breaks_no_word_on_a_phone_or_a_laptop(page, scheduler, rig):
    rig.apply(member("finetune-languagemodel-worker-0", "finetune-languagemodel", user="mallory", cpu=100))
    group = GroupReport("default.pool", 0, 9, 3, 2, 1, "Steady", "", {"spare": 1.0}, (), {}, "grew by 1", 1.0, 1, 0, 0)
    scheduler.planner = SimpleNamespace(report=lambda: [group])
    for address, text in {
        "nodes?state=Draining": "spare",
        "nodes?q=nothing": "No node matches.",
        "node/gpu-1": "its pods and claims are counted",
        "node/gpu-2": "did you mean gpu-1?",
        "pod/default/train-0": "Devices held",
        "app/train": "RunApplication",
        "claim/default/first": "default/train-0",
        "queue/root.ml": "default/train-1",
        "queues?q=default": "teams",
        "states/task": "TaskBound",
        "waiting": "finetune",
        "apps": "finetune",
        "groups": "grew by 1",
        "elsewhere": "No such page",
    }.items():
        await page.goto(f"/#/{address}")
        await expect(page.get_by_role("main")).to_contain_text(text)
        for width in (375, 1280):
            await page.set_viewport_size({"width": width, "height": 700})
            assert await page.evaluate("document.documentElement.scrollWidth") == width, address
            assert await page.evaluate(BROKEN_WORDS) == [], address


async def test_names_and_messages_stay_text(page, rig):
    rig.apply(node(MARKUP, labels={"note": MARKUP}), member("odd", MARKUP, queue="root.ml", nodeSelector={MARKUP: "x"}))
    rig.apply(pod("gated", schedulingGates=[{"name": MARKUP}]))
    for listing, heading in (("nodes", "Node"), ("waiting", "Application")):
        await page.goto(f"/#/{listing}")
        await link(page, MARKUP).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(f"{heading} {MARKUP}")
        await expect(page.locator(".summary")).to_contain_text(f"{heading} {MARKUP} ")
        assert await page.locator("main img, main b").count() == 0
    await page.goto("/#/pod/default/gated")
    await expect(page.locator(".summary")).to_contain_text(f"gates: {MARKUP}")


async def test_an_update_keeps_focus_scroll_and_selection(page, rig):
    rig.apply(*(node(f"worker-{index:02}") for index in range(60)))
    await page.goto("/#/nodes")
    await expect(row(page, "gpu-1")).to_contain_text(re.compile("2 of 4 free.*default/train-0"))
    await link(page, "worker-30").focus()
    await link(page, "worker-30").select_text()
    place = await link(page, "worker-30").bounding_box()
    rig.apply(node("worker-30", ready=False), node("worker-30a"))
    await expect(row(page, "NotReady")).to_contain_text("worker-30")
    await expect(link(page, "worker-30")).to_be_focused()
    assert await page.evaluate("String(getSelection())") == "worker-30"
    assert (await link(page, "worker-30").bounding_box())["y"] == pytest.approx(place["y"], abs=2)
    await link(page, "Next").click()
    await expect(page.get_by_role("navigation", name="Paging")).to_contain_text("63 of 63")
    await link(page, "States").click()
    await link(page, "NotReady 1").click()
    await expect(page.locator("tbody .name")).to_have_text(["worker-30"])


async def test_a_hidden_tab_asks_nothing_until_it_is_shown(page, rig):
    await page.clock.install()
    await page.goto("/#/nodes")
    await expect(link(page, "spare")).to_be_visible()
    await page.evaluate(SET_HIDDEN, True)
    await page.evaluate(COUNT_REQUESTS)
    rig.apply(node("late"))
    await page.clock.run_for(600_000)
    assert await page.evaluate("asked") == 0
    await page.evaluate(SET_HIDDEN, False)
    await expect(link(page, "late")).to_be_visible()


async def test_it_says_when_the_scheduler_or_its_core_is_away(tab, address, scheduler, core):
    async with serving(address, scheduler):
        await tab.goto("/#/nodes")
        await expect(link(tab, "spare")).to_be_visible()
    await expect(tab.get_by_role("status")).to_contain_text("The scheduler is not answering. This page is from")
    await expect(link(tab, "spare")).to_be_visible()
    async with serving(address, scheduler):
        await expect(tab.get_by_role("status")).to_be_empty()
        await core.stop()
        await expect(tab.get_by_role("banner")).to_contain_text("Not scheduling")
        await expect(tab.get_by_role("status")).to_contain_text("the core did not answer")
        await expect(row(tab, "gpu-1")).to_contain_text("unknown while the core is away")
        scheduler.informers = [SimpleNamespace(served=True, silence=100)]
        await tab.reload()
        await expect(tab.get_by_role("banner")).to_contain_text("Stale")
        await expect(tab.get_by_role("status")).to_contain_text("1m ago")


async def test_it_asks_for_a_token_and_keeps_it_for_the_tab(tab, address, scheduler):
    async def review(_, body):
        return json.dumps({"status": {"authenticated": body["spec"].get("token") == "right", "allowed": True}})

    async with serving(address, scheduler, Exposure(needs_token=True), SimpleNamespace(post=review)):
        await tab.goto("/#/nodes")
        await expect(tab.get_by_label("Bearer token")).to_be_focused()
        await tab.keyboard.type("wrong\n")
        await expect(tab.get_by_role("status")).to_contain_text("does not accept this token")
        await tab.keyboard.type("right\n")
        await expect(link(tab, "spare")).to_be_visible()
        await tab.reload()
        await expect(link(tab, "spare")).to_be_visible()
        assert await tab.context.storage_state() == {"cookies": [], "origins": []}


async def test_a_queue_leads_to_its_applications_and_they_to_their_pods(page):
    await page.goto("/#/queue/root.ml")
    cpu = card(page, "Usage").locator("[data-key=vcore]")
    await expect(cpu).to_contain_text("1 / 4 · 2 guaranteed")
    await expect(cpu.locator(".fill")).to_have_attribute("width", "25.0%")
    await expect(card(page, "Pods").locator("tbody .name")).to_have_text(["default/train-1", "default/train-0"])
    await link(card(page, "Applications"), "train").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Application train")
    await expect(cpu.locator(".fill")).to_have_attribute("width", "25.0%")
    await expect(row(card(page, "Pods"), "train-0")).to_contain_text("gpu-1")


async def test_lists_are_filtered_by_selector_and_queue_and_paged(page, rig):
    rig.apply(node("one", labels={"rack": "1"}), node("ten", labels={"rack": "10"}))
    rig.apply(*(pod(f"p{index:02}", cpu="10m", nodeName="one") for index in range(55)))
    await page.goto("/#/nodes?q=rack=1")
    await expect(page.locator("tbody .name")).to_have_text(["one"])
    await page.get_by_role("searchbox").fill("rack in (1,")
    await expect(page.get_by_role("main")).to_contain_text("is not a label requirement")
    await page.goto("/#/node/one")
    await link(page, "Next").click()
    await expect(card(page, "Pods").locator("tbody tr")).to_have_count(5)
    await page.goto("/#/waiting")
    await expect(page.locator("tbody .name")).to_have_count(2)
    await page.get_by_label("Filter by queue").select_option("root.ml")
    await expect(page.locator("tbody .name")).to_have_text(["default/train-1"])


async def test_what_was_removed_or_rejected_is_counted_and_listed_with_its_history(page, rig):
    rig.delete("Node", "spare")
    rig.delete("Pod", "lost")
    for machine, state, name, story in (
        ("node", "Removed", "spare", "was removed at"),
        ("application", "Rejected", "stray", "no placement rule matched"),
    ):
        await page.goto(f"/#/states/{machine}")
        await link(page, f"{state} 1").click()
        await link(page, name).click()
        await expect(page.locator(".summary")).to_contain_text(story)
        await expect(card(page, "Timeline")).to_contain_text(state)


async def test_devices_show_their_states_and_every_holder_with_its_share(page, rig):
    tainted = device("bad", fields={"taints": [{"key": "ecc", "effect": "NoSchedule"}]})
    rig.apply(*cluster(n=[shareable("big", "80Gi"), tainted]), pool("half", [device("h0")], slices=2, nodeName="n"))
    for number in range(8):
        rig.apply(*job(f"share-{number}", want(1, "device.allowMultipleAllocations", memory="5Gi")))
    await page.goto("/#/queues")
    await expect(row(page, "root").locator("[data-key^='gpu.deviceclass']")).to_contain_text("3 / 7")
    await page.goto("/#/nodes?q=kubernetes.io/hostname=n")
    await expect(page.locator("tbody")).to_contain_text(re.compile("0 of 3 free.*1 tainted.*1 unusable"))
    await link(page, "n").click()
    await expect(row(page, "h0")).to_contain_text("its pool is incomplete")
    await link(page, "big").click()
    await expect(page.locator(".summary")).to_contain_text("is shared by 8 claims")
    await expect(card(page, "Holders").locator(".holding")).to_have_text([re.compile("share-.*5Gi memory")] * 8)
    await link(page, "default/share-7").last.click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Pod default/share-7")


@pytest.mark.parametrize("rig", [metered(QUEUES)], ids=["metered"])
async def test_the_chart_of_usage_keeps_names_as_text(page, rig):
    rig.apply(node("n1"), member("p", "app", user=MARKUP, cpu=2), member("q", "other", cpu=1))
    rig.advance(3600)
    await page.goto("/#/usage?by=user&since=1d")
    await expect(row(page, MARKUP)).to_contain_text("2")
    await expect(page.locator(".chart rect.c0 title").first).to_contain_text(MARKUP)
