"""Fixtures that open a result's page in Chromium. They import what they need late, since every test loads this file."""

import itertools
import os
import shutil

import pytest

MARKUP = "</script><img src=x onerror=alert(1)>$$x$$@{y}<!--"
# The headless shell draws pages with the same engine and starts no browser around it, so it is the faster.
PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")
ALL_DRAWN = "() => !document.querySelector('figure:not([data-drawn])')"


@pytest.fixture(scope="module")
def tab():
    """A file's tests share one, since opening it takes as long as loading a page in it."""
    from playwright.sync_api import sync_playwright

    if not (chromium := next(filter(None, map(shutil.which, PROGRAMS)), None)):
        (pytest.fail if os.environ.get("PROFADVISOR_REQUIRE_BROWSER") else pytest.skip)("no chromium on PATH")
    with sync_playwright() as driver:
        # A page is gone again before the optimising compilers would have paid for themselves.
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--js-flags=--max-opt=1"])
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """Chromium compiles Bokeh once for each address. With only one, it would restore the last page's state."""
    folder = tmp_path_factory.mktemp("pages")
    return itertools.cycle([folder / "one.html", folder / "other.html"])


def resize(tab, width):
    tab.set_viewport_size({"width": width, "height": 800})


def on_a_phone(show, result):
    """The result's page on a dark phone, which it has to fit."""
    page = show(result, width=375, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    return page


def without_plots(text):
    """The page without Bokeh and the scripts that call it."""
    body, *scripts = text.split("<script>")
    return "<script>".join([body, *(each for each in scripts if "Bokeh" not in each)])


@pytest.fixture
def show(tab, places):
    """Loads a result's page anew. The test fails on any request, console error or dialog.

    Plots take four fifths of a page's time, so a test that looks at none can leave them out.
    """
    from profadvisor.render import html

    faults, addresses = [], []
    listeners = {
        "request": lambda each: each.url.startswith((*addresses, "data:")) or faults.append(each.url),
        "console": lambda each: each.type in ("error", "warning") and faults.append(each.text),
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append("a dialog"), dialog.dismiss()),
    }

    def load(result, width=1280, color_scheme="light", plots=True):
        path, text = next(places), html.page(result)
        path.write_text(text if plots else without_plots(text), encoding="utf-8")
        addresses.append(path.as_uri())
        resize(tab, width)
        tab.emulate_media(color_scheme=color_scheme)
        tab.goto(addresses[-1])
        if plots:
            tab.wait_for_function(ALL_DRAWN)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield load
    tab.goto("about:blank")  # or the page would redraw for the next test's width and colours
    tab.mouse.move(0, 0)  # or the next page would open with the pointer on it
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
