"""Headless Chromium: the machine's own, or else the one that `make test` had Playwright download."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MS = 60_000  # on a busy machine the page may pause for 30 s

expect.set_options(timeout=PATIENCE_MS)


@asynccontextmanager
async def browser_tab(base_url):
    """A blank tab. A script error or a breach of the content security policy fails the test."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    errors = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        tab = await browser.new_page(base_url=base_url)
        tab.set_default_timeout(PATIENCE_MS)
        tab.on("pageerror", errors.append)
        tab.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield tab
        await browser.close()
    assert errors == []


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))
