"""Arguments in the types that applications really hold."""

import enum
import json
import uuid
from decimal import Decimal

import numpy as np
import pytest

from armstream_producers import RefusedError
from armstream_producers.client import events
from armstream_schemas import Context, Reward


class Colour(enum.Enum):
    RED = "red"


class Size(str, enum.Enum):  # noqa: UP042 (the older spelling, whose str() is not its value)
    SMALL = "s"


KEY = uuid.UUID(int=5)
NAMES = [
    ("café".encode(), "café"),
    (bytearray(b"a"), "a"),
    (memoryview(b"a"), "a"),
    (KEY, str(KEY)),
    (np.int64(7), 7),
    (np.float64(7), 7),
    (np.str_("a"), "a"),
    (np.bytes_(b"a"), "a"),
    (Colour.RED, "red"),
    (Size.SMALL, "s"),
    (Decimal("9.90"), "9.90"),
]


def sent(**arguments):
    return json.loads(events.encode(events.make_context(**{"experiment": "e"} | arguments)))


@pytest.mark.parametrize(("given", "text"), NAMES, ids=lambda value: type(value).__name__)
def test_a_name_means_the_same_text_in_every_argument(given, text):
    fields = {"experiment": given, "id": given, "unit": given, "item": given}
    expected = dict.fromkeys(fields, text) | {
        "arms": [text],
        "id": str(text),
        "experiment": str(text),
    }
    assert sent(**fields, arms=[given]) == expected
    [(context, fallback)] = events.with_fallbacks([Context(**fields, arms=[given])], given)
    assert (json.loads(events.encode(context)), fallback) == (expected, text)
    reward = events.checked_reward(Reward(given, b"e", Decimal("1.5"), given, arm=given))
    assert reward == Reward(str(text), "e", 1.5, str(text), arm=text)
    assert events.checked_reward(Reward(None, "e", 1, unit=given)).unit == str(text)


@pytest.mark.parametrize(
    "arms",
    [{"b", "a"}, (name for name in "ab"), np.array(["a", "b"]), dict.fromkeys("ab").keys()],
    ids=lambda arms: type(arms).__name__,
)
def test_arms_may_be_any_collection(arms):
    assert sent(arms=arms)["arms"] == ["a", "b"]


@pytest.mark.parametrize(
    "arms",
    [
        {"a": {"price": 30}, "b": None},
        {"a": {"price": 30}, "b": None}.items(),
        [{"name": b"a", "features": {b"price": np.int32(30)}}, {"name": "b"}],
        [{"name": "a", "price": 30}, "b"],
    ],
)
def test_arms_keep_their_features(arms):
    assert sent(arms=arms)["arms"] == [{"name": "a", "features": {"price": 30}}, "b"]


def test_features_from_redis_are_text():
    features = {b"country": b"se", Colour.RED: Size.SMALL}
    assert sent(features=features)["features"] == {"country": "se", "red": "s"}


def test_a_shared_fallback_from_a_generator_serves_every_context():
    made = events.with_fallbacks([{"experiment": "e"}] * 2, (name for name in "ab"))
    assert [fallback for _, fallback in made] == [["a", "b"]] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"arms": "ab"}, "list of names"),
        ({"arms": b"ab"}, "list of names"),
        ({"arms": 2}, "list of names"),
        ({"arms": {"a": 30}}, "an arm's features must be a mapping"),
        ({"arms": [{"sku": "a"}]}, "needs a name"),
        ({"features": "country=se"}, "features must be a mapping"),
        ({"unit": b"\xff"}, "UTF-8"),
        ({"id": float("nan")}, "text or an integer"),
        ({"id": object()}, "text or an integer"),
    ],
)
def test_what_has_no_plain_meaning_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(RefusedError, match=cause):
        sent(**arguments)
