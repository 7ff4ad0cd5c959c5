"""`keep_features: declared`: the other features go before anything is sent on or stored."""

import re
import string
from collections.abc import Container
from functools import lru_cache
from itertools import islice

import msgspec
from msgspec import Raw

from armstream.decide.reading import BRACE, NULL, SQUARE, decode
from armstream.formats.records import Refused
from armstream.formats.updates import IGNORED_NAMES
from armstream_schemas import Experiment

_object = msgspec.json.Decoder(dict[str, Raw])
_list = msgspec.json.Decoder(list[Raw])
# In what is not JSON, features may begin at their key, or wherever it stops being text.
_MAY_BEGIN_FEATURES = re.compile(rb"features|[\x00-\x08\x0e-\x1f]")
_FEATURE_NAME = re.compile(r"[\w$][\w .:/-]{0,63}")
_CATEGORY_NAME = re.compile(r"[\w-]{1,24}")
_MOST_DIGITS = 3
_PUNCTUATION = f"{string.punctuation} "


def with_declared_features(
    context: bytes, experiment: Experiment | None, *, keep_names: bool = False
) -> bytes:
    """A context's JSON, less its undeclared features and its arms'. Raises Refused.

    With no experiment, none is declared. `keep_names` leaves the names of some, with null for
    their values, so that the worker can count what a client has dropped.

    >>> sent = b'{"id": 1, "features": {"x": 2, "email": "ann@example.com"}}'
    >>> experiment = Experiment(arms=["a"], features={"x": [1, 2]})
    >>> with_declared_features(sent, experiment)
    b'{"id":1,"features":{"x":2}}'
    >>> with_declared_features(sent, experiment, keep_names=True)
    b'{"id":1,"features":{"x":2,"email":null}}'
    """
    given = decode(context, _object)
    kept = _keeping(given, experiment.features if experiment else (), keep_names)
    if "arms" in given:
        declared = experiment.arm_features if experiment else ()
        kept = kept | {"arms": _arms_keeping(given["arms"], declared, keep_names)}
    return context if kept == given else msgspec.json.encode(kept)


def dead_letter_payload(value: bytes, experiment: Experiment | None) -> tuple[bytes, bool]:
    """What a dead letter may copy of a record, and whether it may lack declared features.

    Where the record or its experiment cannot be read, any of its features may be undeclared.
    """
    if experiment and experiment.keep_features == "all":
        return value, False
    try:
        kept = with_declared_features(value, experiment)
    except Refused:
        start = _MAY_BEGIN_FEATURES.search(value)
        return (value[: start.start()], True) if start else (value, False)
    return kept, experiment is None and kept != value


def only_declared(features: Raw, declared: Container[str], keep_names: bool = False) -> Raw:
    """An object of features, less the undeclared ones. Nothing is kept of what is no object."""
    if memoryview(features)[0] != BRACE:
        return NULL
    given = _object.decode(features)
    kept = {name: value for name, value in given.items() if name in declared}
    if len(kept) == len(given):
        return features
    if keep_names:
        dropped = (safe_feature_name(name) for name in given if name not in declared)
        kept |= dict.fromkeys(islice(dropped, IGNORED_NAMES), NULL)
    return Raw(msgspec.json.encode(kept))


@lru_cache(maxsize=1024)
def safe_feature_name(name: str) -> str:
    """The name, or "" if it may be about a person: some programs use ids or addresses as keys."""
    return name if _FEATURE_NAME.fullmatch(name) and _has_few_digits(name) else ""


def safe_category_name(value: str) -> str:
    """The value if it is one short word, or else "". Longer text may be a name or an address."""
    return value if _CATEGORY_NAME.fullmatch(value) and _has_few_digits(value) else ""


def masked(name: str) -> str:
    """How an id or a unit is written, without saying whose it is.

    >>> masked("Ann-17@example.com")
    'Xxx-99@xxxxxxx.xxx'
    """
    kinds = (
        "9" if char.isdigit() else "X" if char.isupper() else char if char in _PUNCTUATION else "x"
        for char in name[:40]
    )
    return "".join(kinds)


def _has_few_digits(text: str) -> bool:
    return sum(map(str.isdigit, text)) <= _MOST_DIGITS


def _keeping(owner: dict[str, Raw], declared: Container[str], keep_names: bool) -> dict[str, Raw]:
    """The fields of a context or of an arm."""
    if "features" not in owner:
        return owner
    return owner | {"features": only_declared(owner["features"], declared, keep_names)}


def _arms_keeping(arms: Raw, declared: Container[str], keep_names: bool) -> Raw:
    """A list of arms. Of a misplaced object or list, which may hold features, nothing is kept."""

    def kept_of(arm: Raw) -> Raw:
        if (first := memoryview(arm)[0]) != BRACE:
            return NULL if first == SQUARE else arm
        given = _object.decode(arm)
        kept = _keeping(given, declared, keep_names)
        return arm if kept == given else Raw(msgspec.json.encode(kept))

    if (first := memoryview(arms)[0]) != SQUARE:
        return NULL if first == BRACE else arms
    offered = _list.decode(arms)
    kept = list(map(kept_of, offered))
    return arms if kept == offered else Raw(msgspec.json.encode(kept))
