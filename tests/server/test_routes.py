import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from armstream.server.metrics import METRICS
from armstream_schemas import Context, limits
from testkit import topics
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import run_command

pytestmark = pytest.mark.kafka

FLAGS = "/ofrep/v1/evaluate/flags"


def failure(response):
    return response.status_code, response.json()["reason"]


def test_a_decision_and_its_reward_become_an_outcome(site):
    given = {"features": {"device": "phone"}, "unit": "u", "arms": ["short", "long"], "meta": [1]}
    decision = site.post("/v1/decide", {"experiment": "headline", **given}).json()
    assert decision["arm"] in given["arms"]
    reward = {"id": decision["id"], "experiment": "headline", "reward": 1}
    assert site.post("/v1/rewards", reward).status_code == 202
    (outcome,) = site.read("outcomes", id=decision["id"])
    assert {**decision, **given, **reward}.items() <= outcome.items()


def test_the_same_id_gets_the_same_arm(site, id):
    context = {"experiment": "headline", "id": id}
    first, *others = (site.post("/v1/decide", context).json() for _ in range(5))
    assert first["id"] == id
    assert others == [first | {"repeat": True}] * 4


def test_an_item_learns_among_the_arms_that_it_offers(site, id):
    context = {"experiment": "story", "item": id, "arms": ["h1", "h2"]}
    decision = site.post("/v1/decide", context).json()
    site.post("/v1/rewards", {"id": decision["id"], "experiment": "story", "reward": 1})
    (outcome,) = site.read("outcomes", id=decision["id"])
    assert (outcome["item"], outcome["arm"], outcome["reward"]) == (id, decision["arm"], 1)

    def printed():
        return run_command(site.connection, "status", "story", "--item", id, "--json").stdout

    arms = json.loads(wait_for(printed, "the item to be learned"))["arms"]
    assert [it["name"] for it in arms if it["outcomes"]] == [decision["arm"]]


def test_a_ranking_of_arms_with_features_is_rewarded_by_arm(site, id):
    arms = [{"name": "sku-1", "features": {"price": 30}}, "sku-2", "sku-3"]
    decision = site.post("/v1/decide", {"experiment": "shelf", "id": id, "arms": arms}).json()
    first, second = (it["arm"] for it in decision["ranking"])
    reward = {"id": id, "experiment": "shelf", "reward": 1, "time": decision["time"]}
    assert site.post("/v1/rewards", reward | {"arm": second}).status_code == 202
    assert failure(site.post("/v1/rewards", reward)) == (400, "malformed")
    (outcome,) = site.read("outcomes", id=id)
    assert [(it["arm"], it["reward"]) for it in outcome["ranking"]] == [(first, 0), (second, 1)]
    assert outcome["arm_features"] == {"sku-1": {"price": 30}}


def test_a_reward_may_name_a_unit_where_the_experiment_allows_it(site, id):
    decision = site.post("/v1/decide", {"experiment": "coupon", "unit": id}).json()
    site.read("decisions", id=decision["id"])
    reward = {"unit": id, "experiment": "coupon", "reward": 1}
    assert site.post("/v1/rewards", reward).status_code == 202
    assert failure(site.post("/v1/rewards", reward | {"experiment": "headline"}))[0] == 400
    (written,) = site.read("rewards", unit=id)
    assert written["experiment"] == "coupon"


def test_an_evaluation_takes_an_item_and_arms_and_may_give_a_ranking(site, id):
    context = {"targetingKey": id, "item": "s", "arms": ["h1", "h2"]}
    answer = site.post(f"{FLAGS}/story", {"context": context}).json()
    assert (answer["value"] in context["arms"], answer["metadata"]["id"]) == (True, f"{id}/s")
    arms = [{"name": "sku-1", "features": {"price": 30}}, "sku-2"]
    answer = site.post(f"{FLAGS}/shelf", {"context": {"id": id, "arms": arms}}).json()
    assert sorted(answer["value"]["ranking"]) == ["sku-1", "sku-2"]
    assert answer["variant"] == answer["value"]["ranking"][0]


def test_a_lock_is_left_to_the_worker(site, id):
    context = {"experiment": "locked", "unit": id}
    first, second = (site.post("/v1/decide", context).json() for _ in range(2))
    assert (second["reason"], second["arm"]) == ("locked", first["arm"])


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (b"", 400, "malformed"),
        (b'{"experiment": "\xff"}', 400, "malformed"),
        (b'{"experiment": "headline", "features": {"x": NaN}}', 400, "malformed"),
        (b"[" * 100_000, 413, "too_large"),
        ([], 400, "malformed"),
        ({"experiment": "headline", "features": [1]}, 400, "malformed"),
        ({"experiment": "headline", "id": ""}, 400, "malformed"),
        ({"experiment": "headline", "decision": {"time": 1, "arm": "long"}}, 400, "malformed"),
        ({"experiment": "headline", "arms": ["other"]}, 400, "no_eligible_arm"),
        ({"experiment": "story", "arms": ["h1"]}, 400, "malformed"),
        ({"experiment": "shelf"}, 400, "no_eligible_arm"),
        ({"experiment": "locked", "arms": ["other"]}, 400, "no_eligible_arm"),
        ({"experiment": "headline", "id": "x" * 257}, 413, "too_large"),
        ({"experiment": "headline", "unit": "x" * 257}, 413, "too_large"),
        ({"experiment": "headline", "meta": "x" * limits.RECORD_BYTES}, 413, "too_large"),
        ({"experiment": "hedline"}, 404, "unknown_experiment"),
    ],
    ids=lambda it: str(it)[:50],
)
def test_a_bad_context_gets_a_dead_letters_reason(site, body, status, reason):
    assert failure(site.post("/v1/decide", body)) == (status, reason)


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(site):
    head = f"POST /v1/decide HTTP/1.1\r\nHost: x\r\nX-API-Key: {site.api_key}\r\n"
    with socket.create_connection(("127.0.0.1", site.server.port), PATIENCE) as connection:
        connection.sendall(f"{head}Content-Length: {limits.RECORD_BYTES + 1}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_an_offer_of_http_2_is_ignored(site):
    headers = {"X-API-Key": site.api_key, "Connection": "Upgrade", "Upgrade": "h2c"}
    response = site.server.call("/v1/decide", {"experiment": "headline"}, headers=headers)
    assert response.status_code == 200


def test_headers_have_a_size_limit(site):
    response = site.server.call("/healthz", headers={"Cookie": "x" * 66_000})
    assert failure(response) == (431, "headers_too_large")


def test_a_body_of_unknown_length_has_the_same_limit(site):
    chunks = (b" " * 2**16 for _ in range(5))
    assert failure(site.post("/v1/rewards", data=chunks)) == (413, "too_large")


def test_kafka_has_every_reward_of_a_list_when_the_answer_comes(site, id):
    rewards = [{"id": id, "experiment": "shop/é price", "reward": it} for it in (3, "14.9", True)]
    response = site.post("/v1/rewards", rewards)
    assert (response.status_code, response.json()) == (202, {"accepted": 3})
    written = topics.read(site.connection, site.connection.topics.rewards, id=id)
    assert [it["reward"] for it in written] == [3, 14.9, 1]


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({"reward": None}, 400, "malformed"),
        ({"reward": "inf"}, 400, "malformed"),
        ({"reward": 2}, 400, "out_of_range"),
        ({"time": 1_798_236_000}, 400, "out_of_range"),
        ({"reward_id": "x" * 257}, 413, "too_large"),
        ({"experiment": "hedline"}, 404, "unknown_experiment"),
    ],
    ids=lambda it: str(it)[:50],
)
def test_one_bad_reward_refuses_its_list_and_is_named(site, id, fields, status, reason):
    good = {"id": id, "experiment": "headline", "reward": 1}
    response = site.post("/v1/rewards", [good, good | fields])
    assert failure(response) == (status, reason)
    assert response.json()["detail"].startswith("item 1: ")
    site.post("/v1/rewards", good | {"reward": 0})
    assert [it["reward"] for it in site.read("rewards", id=id)] == [0]


def test_results_are_what_status_prints(site):
    topics.send(
        site.connection, site.connection.topics.contexts, [{"id": [], "experiment": "paused"}]
    )
    site.read("dead_letters", experiment="paused")

    def agree():
        printed = json.loads(run_command(site.connection, "status", "paused", "--json").stdout)
        return site.get("/v1/experiments/paused").json() == printed and printed

    assert wait_for(agree, "the server and status to agree")["dead_letters"]
    listed = site.get("/v1/experiments").json()["experiments"]
    assert [it["name"] for it in listed] == site.experiments
    page = site.get(f"/v1/experiments?limit=1&after={site.experiments[0]}").json()
    assert [status["name"] for status in page["experiments"]] == [page["next"]]
    assert page["next"] == site.experiments[1]
    described = site.get("/openapi.json").json()["paths"]["/v1/experiments"]["get"]
    assert [key["name"] for key in described["parameters"]] == ["limit", "after"]


def test_a_name_in_a_path_is_text(site):
    assert site.get("/v1/experiments/shop%2F%C3%A9%20price").status_code == 200
    assert failure(site.get("/v1/experiments/paused%0A")) == (404, "unknown_experiment")


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/decide", {"experiment": "headline"}, 200),
        ("/v1/rewards", [], 202),
        (f"{FLAGS}/headline", {"context": {"id": "1"}}, 200),
        ("/v1/experiments", None, 200),
        ("/v1/experiments/headline", None, 200),
    ],
)
def test_a_route_takes_only_its_own_kind_of_key(site, path, body, status):
    right, other = (site.read_key, site.api_key) if body is None else (site.api_key, site.read_key)
    for headers in ({"X-API-Key": right}, {"Authorization": f"bearer {right}"}):
        assert site.server.call(path, body, headers=headers).status_code == status
    assert failure(site.server.call(path, body, key=other)) == (403, "forbidden")
    for wrong in (None, right[:-1], "é"):
        response = site.server.call(path, body, key=wrong)
        assert failure(response) == (401, "unauthorized")
        assert response.headers["WWW-Authenticate"] == "Bearer"
    assert "key-of" not in site.server.log()


def test_the_documented_context_has_the_events_fields_but_for_decision(site):
    schema = site.server.call("/openapi.json").json()["components"]["schemas"]["Context"]
    assert {*schema["properties"], "decision"} == set(Context.__struct_fields__)


def test_the_console_needs_a_read_key_and_the_probes_none(site):
    keys = None, site.api_key, site.read_key
    assert [site.server.call("/", key=it).status_code for it in keys] == [401, 401, 200]
    assert [site.server.call(it).text for it in ("/healthz", "/readyz")] == ["ok\n"] * 2


def test_a_wrong_path_or_method_gets_a_reason_too(site):
    assert failure(site.post("/v1/decide/", {})) == (404, "not_found")
    assert failure(site.post("/v1/decide")) == (405, "wrong_method")


def test_metrics_are_those_listed_and_hold_no_text_of_a_callers(site):
    site.get("/v1/experiments/made-up")
    site.get("/made-up")
    site.post("/v1/decide", {"experiment": "made-up"})
    page = site.server.call("/metrics").text
    assert "made-up" not in page
    assert 'armstream_server_requests_total{route="/v1/experiments/{name}",status="404"}' in page
    types = re.findall(r"# TYPE (armstream\w+) (\w+)", page)
    assert sorted(types) == sorted((it.name, it.kind) for it in METRICS)
    families = {it.name: it for it in text_string_to_metric_families(page)}
    ages = families["armstream_server_model_age_seconds"].samples
    assert sorted(it.labels["experiment"] for it in ages) == site.experiments


def test_a_units_evaluations_are_one_decision_with_its_other_keys_as_features(site, id):
    body = {"context": {"targetingKey": id, "device": "phone"}}
    first, *others = (site.post(f"{FLAGS}/headline", body).json() for _ in range(4))
    assert others == [first] * 3
    site.post("/v1/rewards", {"id": first["metadata"]["id"], "experiment": "headline", "reward": 1})
    (outcome,) = site.read("outcomes", id=id)
    assert (outcome["unit"], outcome["features"]) == (id, {"device": "phone"})
    assert outcome["arm"] == first["value"] == first["variant"]
    assert outcome["probability"] == first["metadata"]["probability"]
    assert not any("decision" in it for it in site.read("contexts", id=id))


def test_an_evaluation_with_an_id_is_decided_by_the_server(site, id):
    answer = site.post(f"{FLAGS}/headline", {"context": {"targetingKey": "u", "id": id}}).json()
    (context,) = site.read("contexts", id=answer["metadata"]["id"])
    assert (context["id"], context["unit"]) == (id, "u")
    assert context["decision"]["arm"] == answer["value"]


def test_an_evaluation_chooses_among_the_declared_arms_that_it_offers(site, id):
    contexts = [{key: f"{id}-{key}-{n}"} for key in ("id", "targetingKey") for n in range(5)]
    answers = [
        site.post(f"{FLAGS}/headline", {"context": context | {"arms": ["question"]}}).json()
        for context in contexts
    ]
    assert {answer["value"] for answer in answers} == {"question"}


@pytest.mark.parametrize(
    "context",
    [
        {"experiment": "headline", "features": []},
        {"experiment": "locked", "unit": "php", "features": []},
        {"experiment": "shelf", "arms": [{"name": "a", "features": []}, "b"]},
    ],
)
def test_an_empty_list_is_an_empty_object_as_php_writes_it(site, id, context):
    assert site.post("/v1/decide", context).status_code == 200
    flag = {"context": {"id": id, "arms": context.get("arms")}}
    assert site.post(f"{FLAGS}/{context['experiment']}", flag).status_code == 200
    topics.send(site.connection, site.connection.topics.contexts, [context | {"id": f"{id}-topic"}])
    assert site.read("decisions", id=f"{id}-topic")


def test_with_keys_any_host_and_origin_will_do_but_for_the_metrics(site):
    foreign = {"Host": "shop.example", "Origin": "https://www.example"}
    headers = foreign | {"X-API-Key": site.api_key}
    assert site.server.call("/v1/rewards", [], headers=headers).status_code == 202
    assert site.server.call("/healthz", headers=foreign).status_code == 200
    assert failure(site.server.call("/metrics", headers=foreign)) == (403, "forbidden")


@pytest.mark.parametrize("key", ["id", "targetingKey"])
@pytest.mark.parametrize("state", ["paused", "concluded"])
def test_a_stopped_flag_is_static_and_says_why(site, id, key, state):
    answer = site.post(f"{FLAGS}/{state}", {"context": {key: id}}).json()
    assert (answer["value"], answer["reason"]) == ("b", "STATIC")
    assert answer["metadata"]["reason"] == state
    schemas = site.server.call("/openapi.json").json()["components"]["schemas"]
    for name in ("Decision", "Metadata"):
        assert state in schemas[name]["properties"]["reason"]["enum"]


@pytest.mark.parametrize("route", ["decide", "id", "targetingKey"])
@pytest.mark.parametrize(
    ("name", "offers"),
    [
        ("banner", [["shoes", "socks"], ["lamps", "rugs"]]),
        ("shelf", [["a", "b"], ["b", "c"], ["d", "e"]]),
        ("headline", [["short"], ["long", "question"]]),
        *((name, [["b"], ["a"]]) for name in ("locked", "paused", "concluded")),
    ],
)
def test_an_id_that_comes_again_gets_arms_of_its_new_offer(site, id, route, name, offers):
    def check(id, arms):
        if route == "decide":
            context = {"experiment": name, "id": id, "unit": id, "arms": arms}
            decision = site.post("/v1/decide", context).json()
            served = [place["arm"] for place in decision.get("ranking", [decision])]
        else:
            value = site.post(f"{FLAGS}/{name}", {"context": {route: id, "arms": arms}}).json()[
                "value"
            ]
            served = value["ranking"] if name == "shelf" else [value]
        assert set(served) <= set(arms)

    for arms in offers:
        check(id, arms)
    with ThreadPoolExecutor() as at_once:
        list(at_once.map(check, [f"{id}-at-once"] * len(offers), offers))


@pytest.mark.parametrize(
    ("flag", "body", "status", "code"),
    [
        ("headline", b"{", 400, "PARSE_ERROR"),
        ("headline", {"context": []}, 400, "TARGETING_KEY_MISSING"),
        ("headline", {"context": {"id": "1", "arms": "long"}}, 400, "INVALID_CONTEXT"),
        ("headline", {}, 400, "TARGETING_KEY_MISSING"),
        ("headline", {"context": {"targetingKey": ""}}, 400, "TARGETING_KEY_MISSING"),
        ("headline", {"context": {"targetingKey": [1]}}, 400, "INVALID_CONTEXT"),
        ("hedline", {"context": {"targetingKey": "u"}}, 404, "FLAG_NOT_FOUND"),
    ],
)
def test_a_failed_evaluation_has_the_protocols_code(site, flag, body, status, code):
    response = site.post(f"{FLAGS}/{flag}", body)
    assert response.status_code == status
    assert {"key": flag, "errorCode": code}.items() <= response.json().items()
