"""Fixtures that open a result's page in Chromium. They import what they need late, since every test loads this file."""

import functools
import os
import shutil

import pytest

MARKUP = "</script><img src=x onerror=alert(1)>$$x$$@{y}<!--"
# The headless shell draws pages with the same engine and starts no browser around it, so it is the faster.
PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := next(filter(None, map(shutil.which, PROGRAMS)), None)):
        (pytest.fail if os.environ.get("PROFADVISOR_REQUIRE_BROWSER") else pytest.skip)("no chromium on PATH")
    with sync_playwright() as driver:
        # A page is gone again before the optimising compilers would have paid for themselves.
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--js-flags=--max-opt=1"])


@pytest.fixture(scope="module")
def tab_for(browser):
    """Tests with the same options share a tab, since opening one takes as long as loading a page in it."""

    @functools.cache
    def open_tab(width, color_scheme, permissions):
        viewport = {"width": width, "height": 800}
        return browser.new_page(viewport=viewport, color_scheme=color_scheme, permissions=list(permissions))

    return open_tab


@pytest.fixture
def show(tab_for, save):
    """Loads a result's page anew. The test fails on any request, console error or dialog."""
    from playwright.sync_api import expect

    from profadvisor.render import html

    faults, addresses, tabs = [], [], set()
    listeners = {
        "request": lambda each: each.url.startswith((*addresses, "data:")) or faults.append(each.url),
        "console": lambda each: each.type in ("error", "warning") and faults.append(each.text),
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append("a dialog"), dialog.dismiss()),
    }

    def load(result, width=1280, color_scheme="light", permissions=()):
        addresses.append(save(html.page(result), f"page-{len(addresses)}.html").as_uri())
        if (tab := tab_for(width, color_scheme, tuple(permissions))) not in tabs:
            tabs.add(tab)
            for event, listener in listeners.items():
                tab.on(event, listener)
        tab.goto(addresses[-1])
        expect(tab.locator("figure:not([data-drawn])")).to_have_count(0, timeout=30_000)
        return tab

    yield load
    for tab in tabs:
        tab.mouse.move(0, 0)  # or the next page would open with the pointer on it
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
    assert faults == []
