"""What a product manager tries in Chromium. One server shows the engine in memory to all tests."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from armstream.server.console import pages
from armstream.server.console.render import link
from armstream_producers.worlds.products import Products
from testkit.console import play, serving, status
from testkit.engine import Rig
from testkit.waiting import PATIENCE

PHONE = {"width": 390, "height": 700}
SHELF, SHELF_ROUNDS = Products("shelf", positions=3), 1_400
OFFER = SHELF.contexts(1, [SHELF_ROUNDS - 1]).arm_features[0]
STORY = {"arms": ["calm", "loud"], "baseline": "calm", "per_item": True}
WON = {"winner": "calm", "time": "2027-02-01"}
# The words of the page that lie on more than one line. A word may break after a hyphen.
BROKEN_WORDS = r"""() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\w+([.,]\d+)*%?/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


def play_shelf(rig):
    """Products come and go, and each context has an address that the experiment does not keep."""
    rig.apply("shelf", **SHELF.experiment())
    for start in range(0, SHELF_ROUNDS, 100):
        numbers, first = np.arange(start, start + 100), len(rig.decisions)
        contexts = SHELF.contexts(1, numbers)
        for number, own, offer in zip(
            numbers, contexts.features, contexts.arm_features, strict=True
        ):
            arms = [
                {"name": name, "features": {**offer[name], "cost": "private"}} for name in offer
            ]
            rig.context(f"s{number}", "shelf", features={**own, "email": "private"}, arms=arms)
        rig.run()
        rankings = [[place["arm"] for place in made["ranking"]] for made in rig.decisions[first:]]
        clicks = SHELF.play(1, numbers, rankings).by_position
        for row, position in np.argwhere(clicks):
            rig.reward(f"s{numbers[row]}", 1, "shelf", arm=rankings[row][position])
        rig.run(), rig.run(700_000)


@pytest.fixture(scope="module")
def rig():
    rig = Rig(1)
    play_shelf(rig)
    rig.apply("story", **STORY)
    play(rig, lambda made, *_: made["arm"] == "loud", name="story", steps=3, context=_story)
    rig.apply("price", actions={"price": {"min": 10, "max": 30}}, baseline={"price": 10})
    play(rig, lambda made, *_: made["action"]["price"] > 22, name="price", steps=5)
    arms, features = ["personalisation", "recommendations"], {"city": {"buckets": 16}}
    rig.apply("Café-Menü", arms=arms, features=features, holdout=0.6)
    play(rig, _pays_by_city, name="Café-Menü", steps=12, size=100, step_ms=10**8, context=_city)
    for number in range(152):
        rig.apply(f"test-{number}", arms=["a", "b"])
    for number in range(147, 152):
        rig.context("c", f"test-{number}", arms=["no such arm"])
    rig.run(), rig.run(10_000)
    return rig


def _story(rng):
    return {"item": f"story/{rng.integers(2)}"}


def _city(rng):
    return {"features": {"city": str(rng.choice(["Oslo", "Lima", "Pune"], p=[0.2, 0.4, 0.4]))}}


def _pays_by_city(decision, context, rng):
    return (decision["arm"] == "personalisation") == (context["features"]["city"] == "Oslo")


@pytest.fixture(scope="module")
def tab(browser, rig):
    with serving(rig) as url, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "now_ms", lambda: rig.now)
        tab = browser.new_page(base_url=url)
        tab.set_default_timeout(1000 * PATIENCE)
        yield tab
        tab.close()


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    assert tab.page_errors() == []


def submit(page, label, value):
    page.get_by_label(label).fill(value)
    with page.expect_navigation():
        page.locator("main button").click()


def names(page):
    return page.locator("tbody th").all_inner_texts()


def test_a_trial_begins_with_a_real_context_and_only_its_declared_features(rig, page):
    page.goto(link("try", name="shelf"))
    expect(page.get_by_text("This is a real one")).to_be_visible()
    lines = [
        f"{name} | price={own['price']}, stars={own['stars']}, brand={own['brand']}"
        for name, own in OFFER.items()
    ]
    expect(page.get_by_label("Arms on offer")).to_have_value("\n".join(lines))
    shown = {
        "budget": float(page.get_by_label("budget").input_value()),
        "device": page.get_by_label("device").input_value(),
    }
    assert shown in SHELF.contexts(1, range(SHELF_ROUNDS - 32, SHELF_ROUNDS)).features
    assert "private" not in page.content()
    assert b"private" not in rig.snapshots.latest["shelf"].ledger
    assert "Not given" not in page.inner_text("#prospects")
    answer = page.inner_text("#prospects")
    submit(page, "budget", str(shown["budget"]))
    assert page.inner_text("#prospects") == answer


@pytest.mark.parametrize(
    ("name", "label", "typed", "said"),
    [
        ("shelf", "budget", "50", "budget 50 is outside 0 to 1, and is taken as 1."),
        ("shelf", "budget", "0,9", "not '0,9': write decimals with a point"),
        ("shelf", "budget", "", "Not given, and so taken as unknown: budget."),
        ("shelf", "Arms", "sku-20 | brand=zed", "brand “zed” is not listed"),
        ("shelf", "Arms", "sku-20", "for sku-20, and so taken as unknown: price, stars, brand."),
        ("shelf", "Arms", "sku-x", "Never shown, and so taken as new: sku-x."),
        ("story", "Arms", "laud", "no arm 'laud'"),
        ("story", "Item", "stroy", "Nothing is known of the item “stroy”"),
    ],
)
def test_a_trial_says_what_it_took_or_what_is_wrong(page, name, label, typed, said):
    page.goto(link("try", name=name))
    submit(page, label, typed)
    expect(page.locator("#prospects")).to_contain_text(said)


@pytest.mark.parametrize(("kind", "result"), [("try", "#tried"), ("experiment", "#item h3")])
def test_a_result_is_on_a_phones_screen_and_names_its_input_after_back(page, kind, result):
    page.set_viewport_size(PHONE)
    page.goto(link(kind, name="story"))
    for item in "story/0", "story/1":
        submit(page, "Item", item)
        expect(page.locator("#prospects, #item").locator("tbody tr").first).to_be_in_viewport()
    page.go_back()
    expect(page.locator(result)).to_contain_text("“story/0”")
    expect(page.get_by_label("Item")).to_have_value("story/0")


def test_arms_that_are_gone_are_marked_and_not_recommended(page):
    page.goto(link("experiment", name="shelf"))
    rows = page.locator("#arms tbody th").all_inner_texts()
    gone = {row.split()[0] for row in rows if row.endswith("gone")}
    assert rows[0].split()[0] in gone
    assert gone.isdisjoint(OFFER)
    recommended = page.locator("#segments, #summary .tiles").all_inner_texts()
    assert set() < set(re.findall(r"sku-\d+", " ".join(recommended))) <= OFFER.keys()


def test_the_look_up_gives_an_example_and_then_what_is_being_served(rig, page):
    page.goto(link("experiment", name="story"))
    page.locator("#items a").click()
    first = page.locator("#item tbody tr").first
    expect(first).to_contain_text("loud")
    rig.apply("story", **STORY, concluded=WON)
    page.reload()
    expect(first).to_contain_text(re.compile(r"calm.*100%", re.DOTALL))
    expect(page.locator("#item")).to_contain_text("Everyone gets calm")
    rig.apply("story", **STORY, concluded=WON | {"winner": "loud"}, paused=True)
    page.reload()
    expect(page.locator("#state")).to_have_text("Paused")
    expect(page.locator("#summary")).to_contain_text("Everyone gets the baseline, calm")
    expect(page.locator("#summary")).to_contain_text("Once it is resumed, everyone gets loud")
    expect(first).to_contain_text(re.compile(r"calm.*100%", re.DOTALL))
    rig.apply("story", **STORY)


def test_the_list_has_counts_trouble_first_numeric_order_and_a_pager_on_top(page):
    page.goto("/")
    expect(page.locator("#filters")).to_contain_text("All 156")
    trouble = int(page.locator("#filters .pill").inner_text())
    listed = names(page)
    assert {f"test-{number}" for number in range(147, 152)} <= set(listed[:trouble])
    assert page.locator("td .toned.warn").count() >= trouble
    numbered = [name for name in listed[trouble:] if name.startswith("test-")]
    assert numbered[:12] == [f"test-{number}" for number in range(12)]
    expect(page.get_by_role("link", name="Next").first).to_be_in_viewport()


def test_a_search_needs_no_hyphen_or_accent_and_the_leader_is_the_policys(rig, page):
    page.goto("/")
    submit(page, "Search by name", "cafe menu")
    assert names(page) == ["Café-Menü"]
    assert max(status(rig, "Café-Menü").arms, key=lambda arm: arm.pulls).name == "personalisation"
    expect(page.locator("[data-label='Leading arm']")).to_contain_text("recommendations")


def test_a_price_experiment_shows_its_best_price(page):
    page.goto(link("experiment", name="price"))
    assert float(page.inner_text("#best-action bdi").removeprefix("price ")) > 22


def test_a_hashed_feature_is_explained_and_a_value_leads_to_its_group(page):
    page.goto(link("experiment", name="Café-Menü"))
    row = page.locator("#segments tbody tr", has=page.locator(".dot", has_text="personalisation"))
    group = row.locator("th bdi").inner_text()
    page.get_by_role("link", name="Try a value").click()
    submit(page, "city", "Oslo")
    expect(page.locator("#notes")).to_have_text(f"city “Oslo” is taken as {group}.")


def test_a_share_has_one_rounding_and_the_recent_lift_a_date(page):
    page.goto(link("experiment", name="Café-Menü"))
    row = page.locator("#segments tbody tr", has=page.locator(".dot", has_text="personalisation"))
    share = int(row.locator("th small").inner_text().strip("(%)"))
    best_for = page.locator("[data-label='Best for contexts']")
    expect(best_for).to_have_text([f"{share}%", f"{100 - share}%"])
    expect(page.locator(".lift")).to_contain_text(re.compile(r"Since \d\d Jan 2027, .* the lift"))


def test_a_keyboard_reads_a_chart_also_across_an_update(page):
    page.goto(link("experiment", name="Café-Menü"))
    page.get_by_role("link", name="Try a context").focus()
    for key in "Tab", "Tab", "Home", "ArrowRight":
        page.keyboard.press(key)
    tips = page.locator(".chart").last.locator(".tip").all_text_contents()
    assert "recommendations: " in tips[1]
    assert page.text_content("#reading") == tips[1]
    page.evaluate("refresh()")
    page.keyboard.press("ArrowRight")
    assert page.text_content("#reading") == tips[2]


def test_no_word_or_number_breaks_on_a_phone(page):
    page.set_viewport_size(PHONE)
    addresses = ["/", link("experiment", name="story", item="story/1"), link("try", name="shelf")]
    addresses += [link("experiment", name=name) for name in ("shelf", "price", "Café-Menü")]
    for address in addresses:
        page.goto(address)
        assert page.evaluate(BROKEN_WORDS) == [], address
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], address


def test_a_typed_address_leads_to_a_page(page):
    for address in "/console", "/console/", "/console/sign-in", "/console/sign-out":
        page.goto(address)
        expect(page.get_by_role("heading", level=1)).to_have_text("Experiments")
    assert page.goto("/console/exper").status == 404
    expect(page.get_by_role("link", name="See all experiments")).to_be_visible()
