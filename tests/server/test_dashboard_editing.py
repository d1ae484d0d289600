"""Changing a user's ratings from the dashboard, in a real browser."""

# ruff: noqa: F811

from itertools import count

import pytest
from playwright.sync_api import expect

from tests.support.browser import (  # noqa: F401
    assert_fits,
    enter,
    screen,
    screens,
    shared_worker,
    skip_pause,
    visit,
)
from tests.support.serving import SHOP, post

_NUMBERS = count()
RATED = [("kettle", 4, 2000.5), ("teapot", 5, 1000)]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with shared_worker(tmp_path_factory.mktemp("shop"), SHOP) as http:
        yield http


@pytest.fixture
def user(shop):
    """A user of this test alone, who has `RATED`."""
    name = f"user{next(_NUMBERS)}"
    post(shop, [{"user": name, "item": i, "rating": r, "timestamp": t} for i, r, t in RATED])
    return name


def held(http, user):
    rows = http.get("/v1/history", params={"user": user, "fresh": True}).json()["ratings"]
    return [(row["item"], row["rating"], row["timestamp"]) for row in rows]


def allow_changes(page):
    page.get_by_label("Allow changes").check()
    expect(page.locator(".remove").first).to_be_visible()
    expect(page.locator("#first .stars").first).to_be_visible()
    return page


def rate(page, item, rating):
    page.get_by_label("Rate as user").fill(item)
    enter(page.get_by_label("Rating,"), str(rating))


def expect_notice(page, text):
    expect(page.locator("#notice")).to_contain_text(text)
    expect(page.locator("#notice > div")).to_be_in_viewport(ratio=1)
    page.clock.fast_forward(1000)


def undo(page):
    page.get_by_role("button", name="Undo").click()
    expect_notice(page, "Undone")


def test_it_opens_read_only_and_a_double_click_is_one_named_action_with_undo(
    shop, user, visit, screen
):
    page = visit(shop.base_url, screen, f"#user={user}", paused=True)
    expect(page.locator("#first li").first).to_be_visible()
    expect(page.locator("#history li")).to_have_count(2)
    expect(page.locator(".stars, .remove, #rate:visible")).to_have_count(0)
    allow_changes(page)

    for control, text in [
        (page.locator(".remove").first, f"Removed “Steel kettle” from user {user}'s history"),
        (page.locator("#first").get_by_label("Rate “A long novel” 2"), "Rated “A long novel” 2"),
    ]:
        control.dblclick()
        expect(page.locator("#notice")).to_contain_text(text)
        page.mouse.down()  # as a slow second click, on the row that has moved up
        page.mouse.up()
        expect_notice(page, text)
        assert abs(len(held(shop, user)) - len(RATED)) == 1
        undo(page)
        assert held(shop, user) == RATED

    page.reload()
    expect(page.locator("#history li")).to_have_count(2)
    expect(page.locator(".remove")).to_have_count(0)


def test_rating_finds_titles_checks_the_range_and_asks_before_a_new_item(shop, user, visit, screen):
    page = allow_changes(visit(shop.base_url, screen, f"#user={user}"))
    value = page.get_by_label("Rating, 1 to 5")
    for outside in 45, -3:
        rate(page, "World atlas", outside)
        assert not value.evaluate("field => field.validity.valid")

    rate(page, "clay teapot", 2)
    expect_notice(page, f"Rated “Clay teapot” 2 as user {user}. It was 5.")
    undo(page)
    assert held(shop, user) == RATED

    question = page.get_by_role("dialog")
    rate(page, f"Film of {user}", 5)
    expect(question).to_contain_text("makes a new item")
    expect(question).to_be_in_viewport(ratio=1)
    page.keyboard.press("Enter")
    expect(question).to_be_hidden()
    assert held(shop, user) == RATED
    page.clock.fast_forward(1000)
    page.get_by_role("button", name="Rate", exact=True).click()
    question.get_by_text("Make a new item").click()
    expect_notice(page, f"Rated “Film of {user}” 5")
    undo(page)
    assert held(shop, user) == RATED


def test_a_write_goes_only_to_the_user_on_the_screen(shop, user, visit, screen):
    page, others = allow_changes(visit(shop.base_url, screen, f"#user={user}")), held(shop, "ann")
    page.locator("#user").fill("ann")
    rate(page, "World atlas", 5)
    expect_notice(page, f"Nothing was changed: this was meant for user {user}")
    page.get_by_label("Close this message").click()

    waiting = []
    page.route("**/v1/history?user=ann*", lambda route: waiting.append(route))
    with page.expect_request("**/v1/history?user=ann*"):
        page.locator("#user").press("Enter")
    expect(page.locator("#history")).to_have_attribute("inert", "")
    page.locator(".remove").first.dispatch_event("click")
    expect_notice(page, "Nothing was changed")
    for route in waiting:
        route.continue_()
    page.unroute_all()
    expect(page.locator("#history li")).to_have_count(3)
    assert (held(shop, user), held(shop, "ann")) == (RATED, others)


def test_purchases_are_erased_only_after_a_warning(shop, user, visit):
    bought = {"type": "purchase", "user": user, "item": "kettle"}
    post(shop, [bought | {"timestamp": 10}, bought | {"timestamp": 3000}])
    page = allow_changes(visit(shop.base_url, "desktop", f"#user={user}"))
    page.get_by_label("Remove “Steel kettle”").click()
    expect(page.get_by_role("dialog")).to_contain_text("2 purchase events")
    page.get_by_text("Remove it").click()
    expect_notice(page, "Removed “Steel kettle”")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    assert held(shop, user) == RATED[1:]


def test_a_phone_has_room_for_a_thumb_and_refreshes_after_a_tap(shop, user, visit):
    page = allow_changes(visit(shop.base_url, "phone", f"#user={user}"))
    sizes = page.locator("button:visible, select:visible, .switch").evaluate_all(
        "all => all.map((e) => Math.min(e.offsetWidth, e.offsetHeight))"
    )
    assert min(sizes) >= 44
    assert_fits(page)
    page.locator("#first .reasons summary").first.tap()
    post(shop, [{"user": user, "item": "atlas", "rating": 3}])
    skip_pause(page)
    expect(page.locator("#history li")).to_have_count(3)


def test_the_keyboard_reaches_every_list_and_keeps_its_place(shop, user, visit, screen):
    page = allow_changes(visit(shop.base_url, screen, f"#user={user}"))
    expect(page.locator("#second .stars").first).to_be_visible()
    focused = page.locator(":focus")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press(*["Tab"] * 10)
    expect(focused).to_have_text(page.locator("#first .link").first.inner_text())
    press(*["Tab"] * 4, "ArrowDown", "ArrowRight")
    expect(focused).to_have_accessible_name("Remove “Clay teapot” from the history")
    press("Enter")
    expect_notice(page, "Removed “Clay teapot”")
    expect(focused).to_have_text("Steel kettle")
    press("Tab", "Enter")
    expect_notice(page, "Undone")
    expect(page.locator("#history")).to_be_focused()
    press("Tab", "Enter")
    expect(page.get_by_role("button", name="Item", exact=True)).to_be_focused()
    assert held(shop, user) == RATED
