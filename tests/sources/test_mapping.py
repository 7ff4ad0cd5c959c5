from base64 import b64encode

import jmespath
import pytest

from armstream.sources.expressions import compile_expression
from armstream_schemas import ArmstreamError

NINE = 1_796_112_000_000
BY_UNIT = {"unit": "who", "reward": "amount"}


@pytest.mark.parametrize(
    "time",
    [
        *(NINE // 1000, NINE / 1000, NINE, NINE * 1000, NINE * 10**6, str(NINE)),
        *("2026-12-01T08:00:00Z", "2026-12-01 08:00", "2026-12-01T08:00:00.000000001z"),
        *("2026-12-01T09:00+01:00[Europe/Paris]", "2026-12-01 09:00:00.000 +0100 CET"),
        *("2026-12-01 08:00:00 UTC", "2026-12-01 09:00:00.000 +01:00", "2026-12-01 03:00:00-05"),
        *(20261201080000, "20261201080000", 202612010800, 20261201080000000, 20261201080000.0),
        *("20261201080000.000", "20261201110000+0300", "20261201080000Z", "20261201 080000"),
        *("20261201T080000Z", "20261201T090000.000+01:00", "20261201T08", "20261201080000 UTC"),
    ],
)
def test_a_time_may_have_any_usual_spelling(mapped, time):
    events = mapped([{"who": 7, "at": time}], rewards={"unit": "who", "reward": "1", "time": "at"})
    assert events == [{"unit": "7", "reward": 1, "time": NINE}]


def test_records_are_filtered_and_rewards_scaled(mapped):
    records = [{"who": "a", "amount": amount} for amount in (5950, "250", 100)]
    prefixed = b'\0\0\0\0\1{"who": "b", "amount": 200, "unmapped": NaN}'
    events = mapped(
        [*records, None, prefixed],
        where="to_number(amount) > `100`",
        rewards=BY_UNIT | {"scale": -0.01},
    )
    assert [it and it["reward"] for it in events] == [-59.5, -2.5, None, None, -2]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"who": None}, "rewards.unit (who) is missing"),
        ({"who": {"name": "secret"}}, "rewards.unit (who) is an object"),
        ({"who": "secret" * 50}, "rewards.unit (who) is longer than 256 bytes"),
        ({"who": "secret\ud800"}, "rewards.unit (who) met a value"),
        ({"who": 2.0**53}, "rewards.unit (who) is a floating-point number too large"),
        ({"amount": "secret"}, "rewards.reward (amount) is text that is not a number"),
        ({"amount": float("nan")}, "rewards.reward (amount) is not a finite number"),
        ({"amount": 10**400}, "rewards.reward (amount) is not a finite number"),
        ({"at": "secret"}, "rewards.time (at) is text that is neither"),
        ({"at": "2026-12-01 09:00:00 CET"}, "rewards.time (at) is text that is neither"),
        ({"at": 5}, "rewards.time (at) is not a Unix time"),
        ({"at": 20261301080000}, "rewards.time (at) is not a Unix time"),
        ({"at": 261201080000}, "rewards.time (at) is not a Unix time"),
        ({"at": "9999-12-31T00:00:00"}, "rewards.time (at) is not a Unix time"),
        ({"size": "secret"}, "where (abs(size) > `0`) gives text to abs(), which needs"),
    ],
)
def test_a_dead_letter_names_the_source_and_the_field_and_no_value(mapped, fields, problem):
    record = {"who": "a", "amount": 1, "at": NINE, "size": 1} | fields
    [detail] = mapped([record], where="abs(size) > `0`", rewards=BY_UNIT | {"time": "at"})
    assert detail.startswith(f"source 'orders': {problem}")
    assert "secret" not in detail


def test_hostile_json_is_refused(mapped):
    values = [b"[" * 500_000, b" " * 2_000_000, b"\xffsecret", b"\0", b"7", b"1" * 10_000]
    values.append({"schema": {"type": "struct", "fields": 5}, "payload": 1})
    details = mapped(values, rewards=BY_UNIT)
    assert ["nested" in details[0], "larger" in details[1]] == [True, True]
    assert all(it.startswith("source 'orders': ") and "secret" not in it for it in details)


def test_a_feature_may_be_a_vector(mapped):
    contexts = {"experiment": "e", "id": "view", "features": {"text": "query.embedding"}}
    [event] = mapped([{"view": 1, "query": {"embedding": [0.5, -1]}}], contexts=contexts)
    assert event["features"] == {"text": [0.5, -1]}


def test_contexts_have_items_arms_and_features(mapped):
    contexts = {"experiment": "e", "id": "view", "unit": "user", "item": "story.id"}
    contexts |= {"arms": "skus[].{name: id, features: {price: price}}", "features": {"a.b": "n"}}
    record = {"view": 1, "story": {"id": 17}, "skus": [{"id": 5, "price": 3.5}], "n": 0}
    assert mapped([record, record | {"skus": [{}]}], contexts=contexts) == [
        {
            "id": "1",
            "unit": None,
            "item": "17",
            "arms": [{"name": "5", "features": {"price": 3.5}}],
            "features": {"a.b": 0},
        },
        f"source 'orders': contexts.arms ({contexts['arms']}) "
        "has an arm whose name is missing, or null",
    ]


def test_debeziums_envelope_needs_only_a_path(mapped):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [
        {"field": "id", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "total", "type": "bytes", **decimal},
    ]
    rows = [{"field": it, "type": "struct", "fields": fields} for it in ("before", "after")]
    row = {
        "id": {"scale": 0, "value": b64encode((2**62 + 1).to_bytes(8)).decode()},
        "total": "Fz4=",
    }
    payloads = {"op": "c", "before": None, "after": row}, {"op": "d", "before": row, "after": None}
    records = [{"schema": {"type": "struct", "fields": rows}, "payload": it} for it in payloads]
    rewards = {"unit": "payload.after.id", "reward": "payload.after.total"}
    assert mapped(records, where="payload.op == 'c'", rewards=rewards) == [
        {"unit": str(2**62 + 1), "reward": 59.5},
        None,
    ]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda envelope: {"specversion": "1.0", "data": envelope},
        lambda envelope: {
            "schema": {"type": "struct", "fields": []},
            "payload": {"data": envelope},
        },
        lambda envelope: {"events": [{"data": envelope}], "schema": {"name": "v2"}, "payload": 1},
    ],
)
def test_a_decimal_is_read_wherever_the_records_own_schema_describes_it(mapped, wrap):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [
        {"field": "total", **decimal},
        {"field": "fees", "type": "map", "keys": {"type": "string"}, "values": decimal},
        {"field": "tip", "type": "float"},
    ]
    payload = {"total": "Fz4=", "fees": {"card": "Fz4="}, "tip": 9.989999771118164}
    record = wrap({"schema": {"type": "struct", "fields": fields}, "payload": payload})
    found = "not_null(data, payload.data, events[0].data).payload"
    contexts = {"experiment": "e", "id": "'1'", "features": {"all": found}}
    [event] = mapped([record], contexts=contexts)
    assert event["features"]["all"] == {"total": 59.5, "fees": {"card": 59.5}, "tip": 9.99}


ORDER = {"id": 5001, "test": True, "live": "false", "gift": 1, "status": "paid", "total": "99.00"}
ORDER |= {"tags": ["vip"], "type": "order.paid", "same-status": "paid", "coupon": None}


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ("total > `0`", True),
        ("`100` < total", False),
        ("total > '100'", False),
        ("total == `99`", True),
        ("total != `99`", False),
        ("id == '5001'", True),
        ("total == '99'", False),
        ("live == `false`", True),
        ("test != 'true'", False),
        ("gift != `true`", False),
        ("status == `0`", False),
        ("missing > `0`", False),
        ("max([total, '100.00']) == '100.00'", True),
        ("min_by([{n: '100.00'}, {n: total}], &n).n == '99.00'", True),
        ("sort([total, '100.00', 'x'])[0] == '100.00'", True),
    ],
)
def test_text_is_compared_as_the_number_or_boolean_that_it_spells(mapped, where, passes):
    [event] = mapped([ORDER], where=where, rewards={"unit": "id", "reward": "total"})
    assert event == ({"unit": "5001", "reward": 99} if passes else None)


@pytest.mark.parametrize(
    ("where", "problem"),
    [("status > `0`", "text that is not a number"), ("sum([total]) > `0`", "to_number")],
)
def test_text_that_cannot_be_a_number_is_named(mapped, where, problem):
    assert problem in mapped([ORDER], where=where, rewards={"unit": "id", "reward": 1})[0]


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ("test != true", False),
        ("test == True", True),
        ("coupon == null", True),
        ('status == "paid"', True),
        ('"paid" != status', False),
        ("status == paid", True),
        ('type == "order.paid" && total > "0"', True),
        ('contains(tags, "vip") && starts_with(type, "order.")', True),
        ('contains(["paid", "shipped"], status)', True),
        ('status == "same-status"', True),
        ("missing == coupon", True),
    ],
)
def test_a_bare_word_does_what_its_author_meant(mapped, where, passes):
    [event] = mapped([ORDER], where=where, rewards={"unit": "id", "reward": 1})
    assert event == ({"unit": "5001", "reward": 1} if passes else None)


def test_a_missing_field_does_not_become_the_unit_null(mapped):
    [detail] = mapped([{}], rewards={"unit": "to_string(who)", "reward": 1})
    assert "rewards.unit (to_string(who)) is missing" in detail


@pytest.mark.parametrize(
    ("time", "written", "expected"),
    [
        ("2026-12-01 08:00", NINE + 20_500, NINE + 20_500),
        (202612010800, NINE + 90_000, NINE + 59_000),
        ("2026-12-01T09:00+01:00", NINE + 90_000, NINE + 59_000),
        ("2026-12-01", NINE, NINE),
        (20261130, NINE, NINE - 8 * 3_600_000 - 1000),
        ("2026-12-01T08:00:00", NINE + 90_000, NINE),
    ],
)
def test_a_minute_or_a_day_means_its_moment_nearest_to_the_record(mapped, time, written, expected):
    rewards = {"unit": "'u'", "reward": 1, "time": "at"}
    assert mapped([{"at": time}], written=written, rewards=rewards)[0]["time"] == expected


@pytest.mark.parametrize("text", ["a", "a.b", '"a".b.c', "a == 'x'", "a.b == 'x'"])
def test_the_short_cuts_agree_with_jmespath(text):
    for inner in (None, "x", True, 1, [], [{"b": "x"}], {"b": "x"}, {"b": {"c": 0}}):
        for data in (inner, {"a": inner}):
            assert compile_expression(text)(data) == jmespath.search(text, data)


def test_an_arms_name_is_limited_in_characters_as_in_the_experiments_file(mapped):
    records = [{"who": "a", "amount": 1, "sku": "語" * length} for length in (200, 201)]
    longest, refusal = mapped(records, rewards=BY_UNIT | {"arm": "sku"})
    assert longest["arm"] == "語" * 200
    assert refusal.endswith("is longer than 200 characters")
    [context] = mapped(records[:1], contexts={"experiment": "e", "id": "who", "arms": "[sku]"})
    assert context["arms"] == ["語" * 200]


def test_metrics_are_mapped_and_scaled_and_may_be_absent(mapped):
    metrics = {"revenue": "cents", "discount": "coupon.amount", "orders": "1"}
    records = [{"who": 1, "cents": 5950, "coupon": {"amount": 5}}, {"who": 2, "cents": 100}]
    events = mapped(
        records, rewards={"unit": "who", "metrics": metrics, "scale": {"revenue": 0.01}}
    )
    assert events == [
        {"unit": "1", "metrics": {"revenue": 59.5, "discount": 5, "orders": 1}},
        {"unit": "2", "metrics": {"revenue": 1, "discount": None, "orders": 1}},
    ]


@pytest.mark.parametrize(("total", "problem"), [(None, "found nothing"), ([1], "is a list")])
def test_a_record_with_no_usable_metric_is_refused_by_name(mapped, total, problem):
    rewards = {"unit": "who", "metrics": {"revenue": "total"}}
    [refusal] = mapped([{"who": 1, "total": total}], rewards=rewards)
    assert f"rewards.metrics.revenue (total) {problem}" in str(refusal)


def test_a_lone_scale_with_no_reward_to_scale_is_refused(mapped):
    with pytest.raises(ArmstreamError, match=r"write scale: \{revenue: 0.01\}"):
        mapped([], rewards={"unit": "who", "metrics": {"revenue": "total"}, "scale": 0.01})
