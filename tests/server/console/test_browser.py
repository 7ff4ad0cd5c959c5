"""The console in Chromium, against one broker, worker and server. The tests run in order."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from armstream.admin.experiments import apply_experiments, conclude_experiment
from armstream.runtime.checkup import check_up
from armstream.server.console.render import link
from armstream_producers import Client
from testkit import topics
from testkit.kafka import Cluster
from testkit.server import Server
from testkit.tls_proxy import tls_proxy
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, run_command

pytestmark = pytest.mark.kafka

KEY, ODD_NAME, SCRIPT = "key-of-the-analyst", 'shop/../"it\'s" <b>&?#', "<script>"
_AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}
_DEVICES = ["phone", "desktop"]
EXPERIMENTS = {
    "coupon": {"arms": ["none", "five-off"], "holdout": 0.3, "reward": _AT_ONCE},
    ODD_NAME: {"arms": ["plain", SCRIPT], "features": {"device": _DEVICES}, "reward": _AT_ONCE},
    "story": {"arms": "any", "per_item": True, "reward": _AT_ONCE},
    "new": {"arms": ["a", "b"]},
}
_BEST = {"phone": SCRIPT, "desktop": "plain"}
_ROUNDS = 200


@pytest.fixture(scope="module")
def site(browser):
    """It has a broker of its own, which the last test kills."""
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        connection = cluster.connection()
        worker = Worker(connection)
        server = stack.enter_context(Server(connection, read_keys=KEY))
        stack.enter_context(worker)
        page = browser.new_page(base_url=server.url)
        page.set_default_timeout(1000 * PATIENCE)
        site = SimpleNamespace(**locals(), errors=[], rounds=0)
        page.on("console", lambda it: site.errors.append(it.text))
        page.on("pageerror", lambda it: site.errors.append(str(it)))
        yield site
        page.close()


@pytest.fixture
def page(site):
    yield site.page
    errors, site.errors[:] = list(site.errors), []
    assert errors == []


@pytest.fixture(scope="module")
def played(site):
    apply_experiments(site.connection, EXPERIMENTS)
    site.client = site.stack.enter_context(Client(site.connection))
    for _ in range(4):
        play(site)


def play(site):
    """Rounds in three experiments, until the console has counted them."""
    rng = np.random.default_rng(site.rounds)
    devices = rng.choice(_DEVICES, _ROUNDS).tolist()
    contexts = [
        *[{"experiment": "coupon"}] * _ROUNDS,
        *({"experiment": ODD_NAME, "features": {"device": it}, "meta": it} for it in devices),
        *[{"experiment": "story", "item": "s/1", "arms": ["h1", "h2"]}] * _ROUNDS,
    ]
    for it in site.client.decide_many(contexts, timeout=PATIENCE):
        is_best = it.arm in ("five-off", "h2", _BEST.get(it.meta))
        site.client.reward(it, float(rng.random() < (0.85 if is_best else 0.4)))
    site.rounds += _ROUNDS

    def counted(name):
        page = site.server.call(link("experiment", name=name), key=KEY).text
        return f'data-figure="rewarded" value="{site.rounds}"' in page

    wait_for(lambda: all(map(counted, ["coupon", ODD_NAME, "story"])), "the rounds to be counted")


def expected(site, status):
    """Chromium logs each answer that is not a success."""
    assert any(str(status) in it for it in site.errors)
    site.errors[:] = [it for it in site.errors if f"status of {status}" not in it]


def figures(part):
    pairs = part.locator("data").evaluate_all("all => all.map(it => [it.dataset.figure, it.value])")
    return {key: float(value) for key, value in pairs}


def test_a_shared_link_leads_through_signing_in(site, page):
    page.goto(link(q="cou"))
    for key in ("wrong", KEY):
        expect(page.get_by_label("Read key")).to_be_focused()
        with page.expect_navigation():
            page.keyboard.type(f"{key}\n")
        expect(page.get_by_text("not a read key")).to_have_count(int(key != KEY))
        if key != KEY:
            # As when a browser restores the tab, or the address is entered again.
            page.goto(page.url)
    assert page.url == site.server.url + link(q="cou")
    [cookie] = page.context.cookies()
    assert cookie["httpOnly"]
    assert KEY not in cookie["value"] + site.server.log()
    expected(site, 401)


def test_the_empty_list_says_what_to_do_and_fills_by_itself(request, page):
    page.goto("/")
    expect(page.get_by_text("armstream apply FILE")).to_be_visible()
    request.getfixturevalue("played")
    expect(page.locator("tbody th")).to_have_text(sorted(EXPERIMENTS))
    expect(page.locator("#pause.good")).to_have_text("Live")
    row = page.get_by_role("row").filter(has_text="coupon")
    expect(row).to_contain_text(re.compile(r"Running\s+800\s+five-off.*\s+\+"))


def test_a_keyboard_searches_and_names_stay_text(played, page):
    page.goto("/")
    page.get_by_role("searchbox").fill("<B>")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for _ in range(20):
        if page.evaluate("document.activeElement.textContent") != ODD_NAME:
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(ODD_NAME)
    for device, arm in _BEST.items():
        row = page.locator("#segments tr").filter(has_text=re.compile(rf"{device} \("))
        expect(row.locator("td").first).to_contain_text(arm)
    assert page.locator("script").count() == 1


def test_all_experiments_leads_back_to_the_search(played, page):
    page.goto(link(q="cou"))
    page.get_by_role("link", name="coupon").click()
    page.get_by_role("link", name="Try a context").click()
    page.get_by_role("link", name="All experiments").click()
    expect(page.get_by_role("searchbox")).to_have_value("cou")


def test_a_selection_or_a_press_holds_an_update_and_says_so(site, played, page):
    page.goto("/")
    # The page now differs from the server's, so the next update must replace it.
    page.locator("td.number").first.evaluate("cell => cell.textContent = 'outdated'")
    page.get_by_text("outdated").dblclick()
    expect(page.locator("#pause.warn")).to_have_text("Paused while text is selected")
    page.get_by_role("link", name="coupon").hover()
    page.mouse.down()
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#pause.warn")).to_have_text("Paused while you press")
    page.mouse.up()
    expect(page.get_by_role("heading", level=1)).to_have_text("coupon")


def test_records_of_no_experiment_show_on_the_list_and_over_http(site, played, page):
    stray = {"id": "1", "experiment": "cupon", "reward": 1}
    topics.send(site.connection, site.connection.topics.rewards, [stray])
    page.goto("/")
    expect(page.locator("#kafka")).to_contain_text("did you mean 'coupon'")
    [problem] = json.loads(site.server.call("/v1/experiments", key=KEY).text)["problems"]
    expect(page.locator("#kafka strong")).to_have_text(f"{problem['what']}.")
    checkup = check_up(site.connection)
    assert not checkup.workers_are_down
    assert checkup._replace(time=checkup.time + 31_000).workers_are_down


def test_trying_a_context_logs_nothing(site, played, page):
    before = topics.end_offsets(site.connection, site.connection.topics.contexts)
    page.goto(link("experiment", name=ODD_NAME))
    page.get_by_role("link", name="Try a context").click()
    for device, arm in _BEST.items():
        page.get_by_label("device").select_option(device)
        with page.expect_navigation():
            page.get_by_role("button", name="Show what").click()
        expect(page.locator("tbody th").first).to_have_text(arm)
        assert figures(page.locator("tbody tr").first)["probability"] > 0.5
    assert topics.end_offsets(site.connection, site.connection.topics.contexts) == before


def test_an_item_can_be_looked_up(played, page):
    page.goto(link("experiment", name="story", item="other"))
    expect(page.get_by_text("Nothing is known of this item")).to_be_visible()
    page.get_by_label("Item").fill("s/1")
    page.keyboard.press("Enter")
    expect(page.locator("#item tbody th")).to_have_text(["h2", "h1"])


def test_new_and_unknown_experiments_say_what_to_do(site, played, page):
    page.goto(link("experiment", name="new"))
    expect(page.get_by_text("armstream worker")).to_be_visible()
    page.goto(link("experiment", name=SCRIPT))
    expect(page.get_by_role("heading")).to_have_text(f"No experiment is named “{SCRIPT}”")
    expected(site, 404)


def test_dead_letters_load_and_stay_text(site, played, page):
    bad = {"id": f"{SCRIPT}alert(1)", "experiment": "story", "arms": ["h1"]}
    page.goto(link("experiment", name="story"))
    topics.send(site.connection, site.connection.topics.contexts, [bad])
    expect(page.locator("#health")).to_contain_text("1 malformed")
    expect(page.locator("#letters")).to_contain_text(bad["id"])


def test_every_page_fits_a_phone(played, page):
    page.set_viewport_size({"width": 340, "height": 700})
    pages = [link(it, name=name) for it in ("experiment", "try") for name in EXPERIMENTS]
    for url in ["/", link("experiment", name="story", item="s/1"), *pages]:
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 340, url
    page.set_viewport_size({"width": 1200, "height": 800})


def test_the_figures_are_those_of_status_and_metrics_also_after_a_kill(site, played, page):
    page.goto(link("experiment", name="coupon"))
    expect(page.locator(".verdict h2")).to_contain_text("more than the baseline")
    _compare(site, page)
    site.worker.kill()
    site.worker = site.stack.enter_context(Worker(site.connection))
    play(site)
    expect(page.locator("[data-figure=rewarded]")).to_have_text("1,000")
    _compare(site, page)
    assert page.locator(".chart path").count() == 4


def _compare(site, page):
    printed = run_command(site.connection, "status", "coupon", "--json").stdout
    [status] = json.loads(printed)["experiments"]
    shown, regret, lift = figures(page), status["regret"], status["lift"]
    for key, value, metric in [
        ("decisions", status["decisions"], "arm_pulls"),
        ("rewarded", status["join"]["rewarded"], "arm_outcomes"),
        ("regret", regret["estimate"], "regret_estimate"),
        ("regret_lower", regret["lower"], "regret_estimate_lower"),
        ("regret_upper", regret["upper"], "regret_estimate_upper"),
        ("lift", lift["value"], "lift"),
        ("lift_lower", lift["lower"], "lift_lower"),
        ("lift_upper", lift["upper"], "lift_upper"),
    ]:
        assert shown[key] == value == site.worker.metric(f"armstream_{metric}", experiment="coupon")
    for arm in status["arms"]:
        row = figures(page.locator(f"[data-arm={arm['name']}]"))
        assert row == {"pulls": arm["pulls"], "mean_reward": arm["mean_reward"]}


def test_a_concluded_experiment_keeps_its_results(site, played, page):
    page.goto(link("experiment", name="coupon"))
    before = figures(page.locator("#results"))
    conclude_experiment(site.connection, "coupon", "none")
    expect(page.get_by_text("Everyone gets none")).to_be_visible()
    play(site)
    expect(page.locator("[data-figure=rewarded]")).to_have_text(f"{site.rounds:,}")
    assert figures(page.locator("#results")) == before
    listed = run_command(site.connection, "list").stdout.splitlines()
    assert len(listed) == 1 + len(EXPERIMENTS)
    assert listed[1].split()[:5] == ["coupon", "concluded", "thompson", "1,200", "-"]
    assert listed[1].endswith("serves none")


def test_behind_a_tls_proxy_the_cookie_is_secure_and_ends_with_signing_out(
    site, played, browser, tmp_path
):
    with (
        tls_proxy(site.server.port, tmp_path) as url,
        browser.new_page(base_url=url, ignore_https_errors=True) as page,
    ):
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(address := link("try", name="story"))
        page.get_by_label("Read key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#pause.good")).to_have_text("Live")
        assert page.url == url + address
        expect(page.get_by_label("Item")).to_have_value("s/1")
        page.locator("#tried").evaluate("heading => heading.textContent = 'outdated'")
        expect(page.locator("#tried")).to_contain_text("s/1")
        [cookie] = page.context.cookies()
        assert cookie["secure"]
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Read key")).to_be_visible()
        page.context.add_cookies([cookie])
        assert page.goto("/").status == 401


def test_it_says_when_kafka_is_down_and_when_the_server_is(site, played, page):
    page.goto(link("experiment", name="coupon"))
    site.client.close()
    site.worker.kill()
    site.cluster.kill()
    expect(page.get_by_text("Kafka has not answered")).to_be_visible()
    expect(page.locator(".verdict h2")).to_contain_text("more than the baseline")
    for address in "/", link("try", name="story"), link("experiment", name="story", item="s/1"):
        page.goto(address)
        expect(page.locator("#pause.warn")).to_have_text("Kafka is away")
        expect(page.locator("tbody th", has_text=re.compile("coupon|h2"))).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Read key")).to_be_visible()
    expected(site, 401)
    page.get_by_label("Read key").fill(KEY)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert site.errors == []
    site.server.process.kill()
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    expect(page.locator("#pause.warn")).to_have_text("Updates stopped")
    page.goto("about:blank")
    site.errors.clear()
