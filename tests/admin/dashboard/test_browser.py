"""The dashboard in headless Chromium, over the rig. tests/e2e/test_dashboard.py checks what it says of a cluster."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from shim.admin.exposure import Exposure
from shim.admin.server import serving
from shim.sandbox.control_plane import free_port
from shim.sandbox.manifests import node, pod
from shim.util.addresses import LOOPBACK, Address
from tests.support.browser import browser_tab, link, row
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


async def test_it_says_when_the_scheduler_is_away(tab, address, scheduler):
    async with serving(address, scheduler):
        await tab.goto("/#/nodes")
        await expect(link(tab, "spare")).to_be_visible()
    await expect(tab.get_by_role("status")).to_contain_text("The scheduler is not answering. This page is from")
    await expect(link(tab, "spare")).to_be_visible()
    async with serving(address, scheduler):
        await expect(tab.get_by_role("status")).to_be_empty()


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


@pytest.mark.parametrize("rig", [metered(QUEUES)], ids=["metered"])
async def test_the_chart_of_usage_keeps_names_as_text(page, rig):
    rig.apply(node("n1"), member("p", "app", user=MARKUP, cpu=2), member("q", "other", cpu=1))
    rig.advance(3600)
    await page.goto("/#/usage?by=user&since=1d")
    await expect(row(page, MARKUP)).to_contain_text("2")
    await expect(page.locator(".chart rect.c0 title").first).to_contain_text(MARKUP)
