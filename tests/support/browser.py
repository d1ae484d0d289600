"""A real Chromium for the dashboard's tests, and a worker that the tests of one file share."""

import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import serving

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True},
}
_HOUR_MS = 3_600_000


# Not for the session: Playwright keeps an event loop running in the thread of the other tests.
@pytest.fixture(scope="module")
def screens():
    """A page for each of `SCREENS`. Tests share them, as a new one is slow to open."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        pages = {name: browser.new_page(**options) for name, options in SCREENS.items()}
        for page in pages.values():
            page.clock.install()
        yield pages


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
def visit(screens):
    """Opens a dashboard. It may ask for nothing outside its address, and no script may fail."""
    faults = []
    with ExitStack() as stack:

        def open_at(address, screen, fragment="", paused=False):
            home, page = f"{address}/", screens[screen]
            stack.callback(page.goto, "about:blank")
            for event, listener in {
                "pageerror": lambda error: faults.append(error),
                "console": lambda said: "Failed to load" in said.text or faults.append(said.text),
                "request": lambda asked: asked.url.startswith(home) or faults.append(asked.url),
            }.items():
                page.on(event, listener)
                stack.callback(page.remove_listener, event, listener)
            if paused:
                page.clock.pause_at((page.evaluate("Date.now()") + _HOUR_MS) / 1000)
                stack.callback(page.clock.resume)
            policy = page.goto(home + fragment).headers["content-security-policy"]
            assert "default-src 'none'" in policy
            return page

        yield open_at
    assert faults == []


@contextmanager
def shared_worker(directory, events, **settings):
    """`serving` for a fixture of a module, which starts before a test's surroundings are clean."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for name in [name for name in os.environ if name.startswith("STREAMREC_")]:
            patch.delenv(name)
        with serving(events, data_dir=directory / "data", port=0, **settings) as http:
            yield http


def skip_pause(page):
    """Spares a test the wait for the page's next refresh."""
    page.clock.fast_forward(3000)


def enter(field, text):
    field.fill(text)
    field.press("Enter")


def open_panel(page, name):
    page.get_by_role("navigation").get_by_role("button", name=name).click()


def assert_fits(page):
    """Nothing is cut off, or reaches beyond the screen's width."""
    too_wide = page.locator("body").evaluate(
        """(body, width) => [...body.querySelectorAll(":not(svg, svg *, input, select *, select)")]
            .filter((e) => e.getBoundingClientRect().right > width
                || (getComputedStyle(e).overflowX !== "visible" && e.scrollWidth > e.clientWidth))
            .map((e) => e.outerHTML.slice(0, 200))""",
        page.viewport_size["width"],
    )
    assert too_wide == []
