"""The dashboard, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import KEYS, SHOP, TITLES, listed, post, serving
from tests.support.stores import entry

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)

PIPELINES = {"counted": {"model": "tally"}}
MARKUP = '"><img src=x onerror=alert(1)><b>&amp;</b>'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a worker's dashboard. It may ask only that worker, and its scripts may not fail."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))

    def open_at(http, fragment=""):
        home = f"{http.base_url}/"
        page.on("request", lambda asked: asked.url.startswith(home) or faults.append(asked.url))
        assert "default-src 'none'" in page.goto(home + fragment).headers["content-security-policy"]
        return page

    yield open_at
    page.close()
    assert faults == []


def titles(http, query):
    return [TITLES[item][0] for item in listed(http.get(f"/v1/recommend?fresh=true&{query}"))]


def test_every_panel_shows_the_worker_and_a_rating_changes_the_list(store, log, tally, visit):
    with serving(SHOP, **store, pipelines=PIPELINES) as http:
        page = visit(http, "#user=42")
        first, second = page.locator("#first .link"), page.locator("#second .link")
        expect(page.locator("#state")).to_have_text("live")
        expect(page.locator("#counts")).to_have_text("10 ratings · 4 users · 5 items")
        expect(page.locator("#history .link")).to_have_text(["Steel kettle"])
        expect(first).to_have_text(titles(http, "user=42"))
        expect(page.locator("#first summary").first).to_contain_text("Steel kettle")
        expect(second).to_have_text(titles(http, "user=42&pipeline=counted"))

        page.locator("#first li", has_text="A long novel").get_by_label("Rate 5").click()
        expect(page.locator("#history .link")).to_have_text(["A long novel", "Steel kettle"])
        expect(first).to_have_text(titles(http, "user=42"))
        assert "A long novel" not in first.all_text_contents()
        page.locator("#history").get_by_label("Unrate").first.click()
        expect(page.locator("#history li")).to_have_count(1)

        page.fill("#second-pipeline", "by=user similarity=cosin")
        page.keyboard.press("Enter")
        expect(page.locator("#second")).to_contain_text("did you mean 'cosine'")

        page.locator("#history .link").click()
        expect(page.locator("#neighbors")).to_contain_text("Nearest to Steel kettle")
        expect(page.locator("#neighbors .link").first).to_have_text("Clay teapot")

        page.get_by_label("Model", exact=True).fill("counted")
        page.get_by_label("Containing").fill("kettle")
        page.keyboard.press("Enter")
        expect(page.locator("#description td")).to_have_text(["Steel kettle [kettle]", "3"])

        log.append([entry(user="42", item="lamp", rating="five")])
        expect(page.locator("#rejected")).to_contain_text("rating 'five' is not a number")
        expect(page.locator("#events-plot")).to_contain_text(f"{http.worker.events} applied")
        expect(page.locator("#memory-plot")).to_contain_text("of 1 GB")
        expect(page.locator("#plots polyline[points*=' ']")).to_have_count(4)
    expect(page.locator("#state")).to_have_text("unreachable")


def test_markup_in_ids_and_titles_stays_text(store, log, tally, visit):
    user, seen, titled, bare = (f"{name}{MARKUP}" for name in ("user", "seen", "titled", "bare"))
    with serving(**store, pipelines=PIPELINES) as http:
        page = visit(http)
        expect(page.locator("#first")).to_contain_text("there are no ratings yet")
        log.append([entry(user=user, item=seen, rating=MARKUP)])
        record = {"type": "item", "item": titled, "title": MARKUP, "categories": [MARKUP]}
        pairs = [(user, seen), ("other", seen), ("other", titled), ("other", bare)]
        post(http, [record, *({"user": u, "item": i, "rating": 5} for u, i in pairs)])

        expect(page.get_by_label("User", exact=True)).not_to_have_value("")
        page.get_by_label("User", exact=True).fill(user)
        page.keyboard.press("Enter")
        expect(page.locator("#history .link")).to_have_text([seen])
        expect(page.locator("#first .link")).to_have_text([bare, MARKUP])
        expect(page.locator("#first summary").first).to_contain_text(seen)
        page.locator("#history .link").click()
        expect(page.locator("#neighbors .link")).to_have_text([bare, MARKUP])
        expect(page.locator("#rejected code")).to_contain_text(MARKUP)
        page.get_by_label("Model", exact=True).fill("tally")
        page.keyboard.press("Enter")
        expect(page.locator("#description")).to_contain_text(bare)
        page.get_by_label("Item to rate").fill(bare)
        page.get_by_label("Rating", exact=True).fill("4")
        page.keyboard.press("Enter")
        expect(page.locator("#first .link")).to_have_text([MARKUP])
        expect(page.locator("main img, main b")).to_have_count(0)


def test_it_asks_for_a_key_and_offers_only_what_that_key_may_do(store, visit):
    with serving(SHOP, **store, **KEYS) as http:
        page = visit(http, "#user=42")

        def enter(key):
            page.get_by_label("Key", exact=True).fill(key)
            page.keyboard.press("Enter")

        enter("wrong")
        expect(page.locator("#key-error")).to_contain_text("does not accept")
        enter(KEYS["read_key"])
        expect(page.locator("#read-only")).to_be_visible()
        expect(page.locator("#first .link")).to_have_text(titles(http, "user=42"))
        expect(page.locator("#second li").first).to_be_visible()
        expect(page.locator(".stars, .remove, #rate:visible")).to_have_count(0)

        page.get_by_text("Forget key").click()
        enter(KEYS["api_key"])
        page.locator("#first").get_by_label("Rate 2").first.click()
        expect(page.locator("#history .rating")).to_have_text(["2 ★", "5 ★"])
