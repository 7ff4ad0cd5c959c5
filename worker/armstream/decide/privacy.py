"""`keep_features: declared`: the other features go before anything is sent on or stored."""

import re
import string
from collections.abc import Container, Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from armstream.decide.reading import BRACE, NULL, SQUARE, decode
from armstream.formats.records import Record, Refused
from armstream.formats.updates import IGNORED_NAMES
from armstream_schemas import Context, Experiment, OfferedArm, Reward

_object = msgspec.json.Decoder(dict[str, Raw])
_list = msgspec.json.Decoder(list[Raw])
# A reward that was sent to `contexts` by mistake stays whole in its dead letter.
_EVENT_KEYS = frozenset(Context.__struct_fields__ + Reward.__struct_fields__)
_ARM_KEYS = OfferedArm.__struct_fields__
# In what is not JSON, features may begin at their key, or wherever it stops being text.
_MAY_BEGIN_FEATURES = re.compile(rb"features|[\x00-\x08\x0e-\x1f]")
# In a context, they may also be under a key of the sender's own.
_MAY_BEGIN_CONTEXTS_FEATURES = re.compile(
    rb'%b|"(?!(?:%b)")[\w$.-]++"\s*+:'
    % (_MAY_BEGIN_FEATURES.pattern, "|".join(_EVENT_KEYS).encode())
)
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


def drop_unused(contexts: Iterable[Record], experiment: Experiment) -> None:
    """Take undeclared features and unknown keys out of valid contexts that are to be relayed."""
    if experiment.keep_features == "all":
        return
    check = _checker(tuple(experiment.features), tuple(experiment.arm_features)).decode
    for record in contexts:
        value = record.value or b""
        try:
            check(value)
        except msgspec.MsgspecError:
            record.value = _with_known_keys(with_declared_features(value, experiment))


def dead_letter_payload(
    value: bytes, experiment: Experiment | None, is_context: bool
) -> tuple[bytes, bool]:
    """What a dead letter may copy of a record, and whether it may lack declared features.

    Where the record or its experiment cannot be read, any of its features may be undeclared.
    """
    if experiment and experiment.keep_features == "all":
        return value, False
    try:
        kept = with_declared_features(value, experiment)
    except Refused:
        start = (_MAY_BEGIN_CONTEXTS_FEATURES if is_context else _MAY_BEGIN_FEATURES).search(value)
        return (value[: start.start()], True) if start else (value, False)
    if is_context and (known := _with_known_keys(kept)) != kept:
        return known, True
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


@lru_cache(maxsize=4096)
def _checker(features: tuple[str, ...], arm_features: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Reads a context only if it has nothing to drop, which is usual and quick to find out."""

    def only(keys: Iterable[str], **types: Any) -> Any:
        # msgspec cannot express every name. A context that has another takes the slow way.
        names = {f"f{at}": key for at, key in enumerate(filter(_FEATURE_NAME.fullmatch, keys))}
        fields = [(field, types.get(key, Raw), None) for field, key in names.items()]
        return msgspec.defstruct("Only", fields, rename=names, forbid_unknown_fields=True, gc=False)

    arm: Any = str | int | only(_ARM_KEYS, features=only(arm_features) | None)
    context = only(_EVENT_KEYS, features=only(features) | None, arms=list[arm] | None)
    return msgspec.json.Decoder(context)


def _with_known_keys(context: bytes) -> bytes:
    """A context's JSON, less the keys that no event or arm has, such as `feature`."""

    def known(fields: dict[str, Raw], keys: Container[str]) -> dict[str, Raw]:
        return {key: value for key, value in fields.items() if key in keys}

    given = decode(context, _object)
    kept: dict[str, Any] = known(given, _EVENT_KEYS)
    if memoryview(given.get("arms", NULL))[0] == SQUARE:
        arms = [
            _object.decode(arm) if memoryview(arm)[0] == BRACE else arm
            for arm in _list.decode(given["arms"])
        ]
        kept_arms = [known(arm, _ARM_KEYS) if isinstance(arm, dict) else arm for arm in arms]
        if kept_arms != arms:
            return msgspec.json.encode(kept | {"arms": kept_arms})
    return context if len(kept) == len(given) else msgspec.json.encode(kept)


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
