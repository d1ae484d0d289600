"""What the dashboard shows, in a real browser at the width of a desktop and of a phone."""

# ruff: noqa: F811

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import (  # noqa: F401
    assert_fits,
    enter,
    open_panel,
    screen,
    screens,
    shared_worker,
    skip_pause,
    visit,
)
from tests.support.serving import KEYS, SHOP, TITLES, post, serving
from tests.support.stores import entry

MARKUP = '"><img src=x onerror=alert(1)><b>&amp;</b>'
LONG_TITLE = "Dr. Strangelove, or how a title goes on " * 3 + "W" * 60
PRICES = {"kettle": 40, "teapot": 25, "lamp": 30, "novel": 8, "atlas": 15}
EVENTS = [
    *SHOP,
    *({"type": "update-item", "item": item, "price": price} for item, price in PRICES.items()),
    *({"user": "buff", "item": f"f{n}", "rating": 3, "timestamp": 1 + n} for n in range(1700)),
    {"type": "item", "item": "f1699", "title": LONG_TITLE},
    *({"type": "purchase", "user": "buff", "item": "f", "timestamp": 2000 + n} for n in range(3)),
]
CHEAP = {"filter": "price <= limit", "vars": {"limit": 20}, "pin": {"atlas": 1}, "fields": "price"}
SETTINGS = {
    "pipelines": {"cheap": CHEAP, "best": {"model": "popular"}},
    "experiments": {"home": {"variants": {"best": 50, "cheap": 50}}},
    "catalog_only": True,
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with shared_worker(tmp_path_factory.mktemp("shop"), EVENTS, **SETTINGS) as http:
        yield http


def titles(http, query):
    return [found["title"] for found in http.get(f"/v1/recommend?{query}").json()["items"]]


def test_a_widget_is_previewed_with_its_rules_and_the_address_holds_the_view(shop, visit, screen):
    page = visit(shop.base_url, screen, "#user=42")
    first, second = page.locator("#first"), page.locator("#second")
    expect(page.locator("#state")).to_have_text("live")
    expect(first.locator(".link")).to_have_text(titles(shop, "user=42"))
    expect(first.locator(".reasons summary").first).to_contain_text("Steel kettle")

    page.get_by_label("Compared with").select_option(label="popular")
    expect(second.locator(".link")).to_have_text(titles(shop, "user=42&model=popular"))

    page.get_by_label("Recommended by").select_option(label="cheap")
    expect(first.locator(".link")).to_have_text(["World atlas", "A long novel"])
    expect(first.locator(".rules")).to_contain_text("price <= limit")
    expect(first.locator("li").first).to_contain_text(re.compile("pinned.*price 15"))
    first.get_by_text("Try a filter").click()
    enter(first.get_by_label("Variables"), "limit 35")
    expect(first).to_contain_text("write the variables as in")
    enter(first.get_by_label("Variables"), "limit = 26, unused = [1, 2]")
    expect(first.locator(".link")).to_have_text(["World atlas", "Clay teapot", "A long novel"])
    enter(first.get_by_label("Filter"), "price > limit")
    enter(page.get_by_label("Category"), "Home")
    expect(first.locator(".link")).to_have_text(["Desk lamp"])
    assert_fits(page)

    page.reload()
    expect(first.locator(".link")).to_have_text(["Desk lamp"])
    expect(page.get_by_label("Category")).to_have_value("Home")
    expect(page.get_by_label("Compared with")).to_have_value("model=popular")
    page.evaluate("location.hash = 'user=cy'")
    expect(page.locator("#user")).to_have_value("cy")
    expect(first.locator(".link")).to_have_text(titles(shop, "user=cy"))
    page.go_back()
    expect(first.get_by_label("Filter")).to_have_value("price > limit")

    page.get_by_label("Compared with").select_option(label="home")
    variant = shop.get("/v1/recommend?user=42&pipeline=home").json()["pipeline"]
    expect(second.locator(".rules div").first).to_have_text(f"variant{variant}")


def test_items_are_found_by_title(shop, visit, screen):
    page = visit(shop.base_url, screen, "#user=")
    page.get_by_label("On the page").fill("clay")
    page.get_by_role("option", name="Clay teapot").click()
    expect(page.locator("#first .link")).to_have_text(titles(shop, "item=teapot"))

    open_panel(page, "Item")
    enter(page.get_by_label("Find an item"), "steel KETTLE")
    expect(page.locator("#record")).to_contain_text(TITLES["kettle"][1])
    expect(page.locator("#neighbors .link").first).to_have_text("Clay teapot")
    page.get_by_label("Neighbours by").select_option(label="cheap")
    expect(page.locator("#neighbors .link")).to_have_text(["World atlas", "A long novel"])
    page.locator("#neighbors .link").last.click()
    expect(page.get_by_label("Find an item")).to_have_value("A long novel")
    assert_fits(page)


def test_a_history_is_readable_paged_and_named_by_type(shop, visit, screen):
    page = visit(shop.base_url, screen, "#user=buff")
    rows, size = page.locator("#history li"), page.locator("#history-size")
    expect(rows.first).to_contain_text("purchase ×3")
    expect(rows.nth(1)).to_contain_text(f"3 ★{LONG_TITLE}")
    assert_fits(page)
    page.get_by_role("button", name="Older").click()
    expect(size).to_have_text("16–30 of 1,701")
    expect(rows.first).to_contain_text("f1685")
    page.get_by_role("button", name="Oldest").click()
    expect(size).to_have_text("1,696–1,701 of 1,701")
    expect(rows.last.locator(".link")).to_have_text("f0")


def experiment_events(http):
    """Over three days, users of `cheap` click three times as often. Both buy alike."""
    ids, now = {}, time.time()
    for user in range(20):
        answer = http.get(f"/v1/recommend?user=v{user}&pipeline=home").json()
        ids[answer["pipeline"]] = answer["id"]
    for pipeline, clickers in ("best", 20), ("cheap", 60):
        for n in range(100):
            when = now - 86_400 * (n % 3)
            where = {"user": f"{pipeline}{n}", "item": "lamp", "timestamp": when}
            where["recommendation"] = ids[pipeline]
            yield where | {"type": "impression"}
            if n < clickers:
                yield where | {"type": "click"}
            if n < 15:
                yield where | {"type": "purchase", "value": 30}


def test_the_report_has_a_verdict_figures_and_plots(shop, visit, screens):
    pages = [visit(shop.base_url, each, "#panel=report&experiment=") for each in screens]
    for page in pages:
        expect(page.locator("#report")).to_contain_text("Choose an experiment")
    post(shop, list(experiment_events(shop)))
    for page in pages:
        page.get_by_label("Report on").select_option("home")
        verdict = page.locator("#report > :first-child")
        expect(verdict).to_contain_text("cheap beats best on click-through: +200.0%")
        cards = page.locator(".difference")
        expect(cards.filter(has_text="Click-through")).to_contain_text("+200%better")
        expect(cards.filter(has_text="Revenue")).to_contain_text("may be chance")
        cheap = page.locator("#report > .figures tbody tr").last.locator("td")
        expect(cheap).to_have_text(
            ["cheap (50%)", "100", "100", "60", "60%", "15", "0.150", "450.00", "4.50"]
        )
        expect(page.get_by_label("Click-through by day").locator("polyline")).to_have_count(2)
        page.get_by_text("The figures by day").click()
        expect(page.locator("#report details tbody tr")).to_have_count(6)
        assert_fits(page)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_an_empty_worker_says_how_to_load_data_and_markup_stays_text(store, log, tally, visit):
    user, seen, titled, bare = (f"{name}{MARKUP}" for name in ("a", "seen", "titled", "bare"))
    with serving(**store, pipelines={MARKUP: {"model": "tally"}}) as http:
        page = visit(http.base_url, "phone")
        expect(page.locator("#empty")).to_contain_text("streamrec ingest", use_inner_text=True)
        expect(page.locator("#empty")).to_be_in_viewport()
        log.append([entry(user=user, item=seen, rating=MARKUP)])
        record = {"type": "item", "item": titled, "title": MARKUP, "categories": [MARKUP]}
        pairs = [(user, seen), ("other", seen), ("other", titled), ("other", bare)]
        post(http, [record, *({"user": u, "item": i, "rating": 5} for u, i in pairs)])
        skip_pause(page)
        expect(page.locator("#empty")).to_be_hidden()
        skip_pause(page)
        expect(page.locator("#user")).to_have_value(user)
        expect(page.locator("#first .link")).to_have_text([bare, MARKUP])
        expect(page.locator("#first .reasons summary").first).to_contain_text(seen)

        page.get_by_label("Allow changes").check()
        page.get_by_label(f"Rate “{bare}” 4").first.click()
        expect(page.locator("#notice")).to_contain_text(f"Rated “{bare}” 4 as user {user}")
        page.get_by_label("Close this message").click()
        skip_pause(page)
        page.locator("#history .link", has_text="seen").click()
        expect(page.locator("#neighbors .link")).to_have_count(2)

        open_panel(page, "Models")
        page.get_by_label("What this model").select_option(label=MARKUP)
        expect(page.locator("#description")).to_contain_text(bare)
        enter(page.get_by_label("About this item"), MARKUP)
        expect(page.locator("#description td")).to_have_text([f"{MARKUP} [{titled}]", "1"])
        assert_fits(page)
        open_panel(page, "Worker")
        expect(page.locator("#rejected code")).to_contain_text(MARKUP)
        expect(page.locator("body img, body b")).to_have_count(1)  # the logo
        assert_fits(page)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_it_asks_for_a_key_and_offers_only_what_that_key_may_do(store, visit):
    at_home = {"recommend": {"filter": "'Home' in categories"}}
    with serving(SHOP, **store, **KEYS, pipelines=at_home) as http:
        page = visit(http.base_url, "desktop", "#user=42")
        key = page.get_by_label("Key", exact=True)
        enter(key, "wrong")
        expect(page.locator("#key-error")).to_contain_text("does not accept")
        enter(key, KEYS["read_key"])
        expect(page.locator("#first .link")).to_have_text(titles(http, "user=42"))
        expect(page.get_by_label("Allow changes")).to_be_hidden()
        expect(page.locator("#first option[value^=model]")).to_have_count(0)
        page.locator("#first").get_by_text("Try a filter").click()
        enter(page.locator("#first").get_by_label("Filter"), "'Home > Kitchen' not in categories")
        expect(page.locator("#first .rules")).to_contain_text("in categories) and ('Home > K")
        expect(page.locator("#first .link")).to_have_text(["Desk lamp"])
        open_panel(page, "Report")
        expect(page.locator("#report")).to_contain_text("needs the worker's api_key")

        page.get_by_text("Forget key").click()
        enter(key, KEYS["api_key"])
        expect(page.locator("#report")).to_contain_text("Nothing to report yet")
        expect(page.get_by_label("Allow changes")).to_be_visible()
