"""Features that an experiment does not declare are counted, and reach none of our topics."""

import json
from base64 import b64decode
from collections import Counter
from html import unescape

import pytest

from armstream.cli.commands.status_show import show
from testkit import console
from testkit.engine import Rig

SECRET = "ann@example.com"
DECLARED = {"device": ["phone", "desktop", 3], "age": {"min": 0, "max": 99}}
FEATURES = {"device": "phone", "email": SECRET}
ARMS = ["a", {"name": "b", "features": {"seller": SECRET}}]


def context(**fields):
    return json.dumps({"id": "x", "experiment": "e", "features": FEATURES} | fields).encode()


def all_written(rig):
    values = [
        record.value or b""
        for (topic, _), log in rig.logs.items()
        if topic not in ("contexts", "rewards")
        for record in log
    ]
    values += [b64decode(letter["payload_base64"]) for letter in rig.dead_letters]
    return b"".join(values) + json.dumps([rig.decisions, rig.outcomes, rig.dead_letters]).encode()


def ignored(rig):
    rig.finish()
    status = console.status(rig)
    return {(row.feature, row.category): (row.count, row.closest) for row in status.ignored}


@pytest.mark.parametrize("lock", [None, "1h"])
def test_no_topic_gets_them_from_a_context_that_is_decided(lock):
    rig = Rig()
    rig.apply(arms=["a", "b"], features=DECLARED, lock=lock, reward={"by_unit": "last"})
    logged = {"arm": "a", "probability": 0.5, "time": rig.now}
    for id in [*range(9)] * 2:
        decision = logged if id % 2 else None
        rig.context(id, features=FEATURES, arms=ARMS, unit=id, partition=0, decision=decision)
    rig.finish()
    assert [outcome["features"] for outcome in rig.outcomes] == [{"device": "phone"}] * 9
    assert SECRET.encode() not in all_written(rig)
    assert ignored(rig) == {("email", None): (18, None), ("seller", None): (18, None)}


@pytest.mark.parametrize("lock", [None, "1h"])
@pytest.mark.parametrize(
    "misplaced",
    [{"feature": FEATURES}, {"email": SECRET}, {"arms": ["a", {"name": "b", "seller": SECRET}]}],
)
def test_no_topic_gets_what_is_under_a_key_that_a_context_does_not_have(lock, misplaced):
    rig = Rig()
    rig.apply(arms=["a", "b"], features=DECLARED, lock=lock)
    for id in range(12):
        rig.context(id, unit=f"unit-{id}", meta={"email": "kept"}, partition=0, **misplaced)
    rig.finish()
    assert [outcome["meta"] for outcome in rig.outcomes] == [{"email": "kept"}] * 12
    assert SECRET.encode() not in all_written(rig)


def test_a_rewards_dead_letter_keeps_its_misspelt_key(rig):
    record = rig.send("rewards", {"id": "x", "experiment": "e", "rewrad": 1})
    rig.finish()
    assert [b64decode(letter["payload_base64"]) for letter in rig.dead_letters] == [record.value]


@pytest.mark.parametrize(
    ("value", "is_truncated"),
    [
        (context(unit=1.5, arms=ARMS), False),
        (context(arms=ARMS[1]), False),
        (context(arms=[ARMS]), False),
        (context(features=json.dumps(FEATURES)), False),
        (context(experiment="misspelt", arms=ARMS), True),
        (context(experiment=None), True),
        (context(meta=float("nan")), True),
        (context(meta="x" * 300_000), True),
        (context()[:-1], True),
        (b"[%b]" % context(), True),
        (context().decode().encode("utf-16"), True),
        (b"\0\0\0\0\x07\x02x\x02e\x1e" + SECRET.encode(), True),
        (context(unit=1.5, features=None, feature=FEATURES), True),
        (context(unit=1.5, arms=[{"name": "b", "seller": SECRET}]), True),
        (b'{"id": 1, "experiment": "e", "attributes": {"email": "%b"' % SECRET.encode(), True),
    ],
    ids=range(15),
)
def test_no_dead_letter_has_them(rig, value, is_truncated):
    rig.apply(epoch=2, arms=["a", "b"], features=DECLARED)
    rig.send("contexts", value)
    rig.finish()
    [letter] = rig.dead_letters
    assert b"ann" not in all_written(rig).replace(b"\0", b"")
    assert letter.get("truncated", False) == is_truncated


@pytest.mark.parametrize("keep_features", ["declared", "all"])
def test_status_counts_each_once_and_suggests_a_spelling(rig, keep_features):
    rig.apply(epoch=2, arms=["a", "b"], features=DECLARED, keep_features=keep_features)
    sent = [{"devise": "phone"}, {"device": "Phone"}, {"device": "tablet"}, {"device": 7}]
    sent += [{"device": 3, "age": 200}, {"device": "3"}, {"device": None}, {}, None]
    for id, features in enumerate(sent * 5):
        rig.context(id, features=features, partition=0)
    assert ignored(rig) == {
        ("devise", None): (5, "device"),
        ("device", "Phone"): (5, "phone"),
        ("device", "tablet"): (5, None),
        ("device", "7"): (5, None),
    }


def test_what_may_be_personal_is_counted_without_its_name(rig):
    rig.apply(epoch=2, arms=["a", "b"], features=DECLARED)
    for id, text in enumerate([SECRET, "Ann Smith", "+44 7700 900123", "10.0.0.1", "user8812734"]):
        rig.context(id, features={"device": text} | ({} if "Smith" in text else {text: 1}))
    assert ignored(rig) == {("device", ""): (5, None), ("", None): (4, None)}


def test_a_flood_of_names_is_bounded_and_does_not_hide_a_later_misspelling(rig):
    rig.apply(epoch=2, arms=["a", "b"], features=DECLARED)
    for id in range(100):
        rig.context(
            id, features={f"word{id}_{letter}": 1 for letter in "abcdefghijklmnopqrstuvwxyz"}
        )
        rig.run()
    rig.context("last", features={"agee": 30})
    found = ignored(rig)
    assert len(found) <= 51
    assert sum(count for count, _ in found.values()) == 2_601
    assert found["agee", None] == (1, "age")


def test_status_and_the_console_say_it_in_words(rig, capsys):
    rig.apply(epoch=2, arms=["a", "b"], features=DECLARED)
    rig.context(1, features={"devise": "phone", "device": "tablet"})
    rig.finish()
    show(console.status(rig), rig.now)
    page = console.pages(rig).experiment({"name": "e"})
    for shown in capsys.readouterr().out, unescape(page.body.decode()):
        assert "the feature 'devise' is not declared; did you mean 'device'?" in shown
        assert "the feature 'device' does not list 'tablet'" in shown
        assert "1 times" not in shown


@pytest.mark.parametrize(("name", "category"), [('size "\n', 3), ("size", 10**30)])
def test_a_feature_may_have_any_name_and_category(rig, name, category):
    rig.apply(epoch=2, arms=["a", "b"], features={name: [category, "é"]})
    for id, value in enumerate([category, "é", "e"]):
        rig.context(id, features={name: value}, partition=0)
    assert ignored(rig) == {(name, "e"): (1, None)}


@pytest.mark.parametrize("odd_one", [{}, {"x": 1, "zip": 1}, {"x": 1, "email": "a", "zip": 1}])
def test_a_large_batch_is_counted_and_sifted_alike_whether_or_not_its_names_agree(odd_one):
    rig = Rig(1)
    rig.apply(arms=["a"], features={"x": {"min": 0, "max": 1}})
    sent = [{"x": 1, "email": "ann@example.com"}] * 40 + [odd_one] * bool(odd_one)
    for id, features in enumerate(sent):
        rig.context(id, features=features)
    expected = Counter(name for features in sent for name in features if name != "x")
    assert {name: count for (name, _), (count, _) in ignored(rig).items()} == expected
    assert [outcome["features"] for outcome in rig.outcomes] == [{"x": 1}] * len(sent)
