"""The form "Try a context": its fields as a context, and a real context as its fields."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from armstream.formats.records import Refused
from armstream.model.vectors import read_vector
from armstream.results.books.example import Example
from armstream.results.trial_notes import ANY_OTHER
from armstream_schemas import Experiment
from armstream_schemas.errors import did_you_mean
from armstream_schemas.experiment import Feature, Features
from armstream_schemas.experiment_parts import vector_length

FEATURE_FIELD = "f."
# One of an arm's features. A comma in brackets belongs to a vector, and one in quotes to text.
_ARM_FEATURE = re.compile(r'(?:\[[^][]*]|"[^"]*"|[^,])+')
_PLAIN_VALUE = re.compile(r"[\w.+-]+(?: [\w.+-]+)*")


def fields_of(example: Example, experiment: Experiment) -> dict[str, str]:
    """The form, filled in. Hashed values and vectors cannot be read back, so they stay empty."""
    fields = {"item": example.item}
    row = np.frombuffer(example.features, "<f4").tolist()
    for (name, feature), value in zip(experiment.encoded_features, row, strict=True):
        if math.isnan(value):
            continue
        if isinstance(feature, list):
            fields[FEATURE_FIELD + name] = str([*feature, ANY_OTHER][min(int(value), len(feature))])
        elif feature.min is not None and feature.max is not None:
            # A float32 has about seven digits of the range.
            span = feature.max - feature.min
            number = round(feature.min + span * value, 6 - math.ceil(math.log10(span)))
            fields[FEATURE_FIELD + name] = f"{min(max(number, feature.min), feature.max) + 0:.15g}"
    lines = (
        _line(name, json.loads(features), experiment)
        for name, features in example.arms.items()
        if experiment.any_arms or name in experiment.arm_names
    )
    return fields | {"arms": "\n".join(lines)}


def _line(name: str, features: dict[str, Any], experiment: Experiment) -> str:
    """An arm as `_arm` reads it."""
    pairs = [f"{key}={_written(value)}" for key, value in features.items() if value is not None]
    needs_bar = pairs or (experiment.arm_features and "|" in name)
    return f"{name} | {', '.join(pairs)}" if needs_bar else name


def _written(value: object) -> str:
    """Text that could be misread goes in quotes, as JSON with no bar and no quote inside.

    >>> _written(30.0), _written("dark red"), _written("a, b|c")
    ('30.0', 'dark red', '"a, b\\\\u007cc"')
    """
    text = value if isinstance(value, str) else json.dumps(value)
    if _PLAIN_VALUE.fullmatch(text):
        return text
    inside = json.dumps(text, ensure_ascii=False)[1:-1]
    return '"' + inside.replace('\\"', "\\u0022").replace("|", "\\u007c") + '"'


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        if text.startswith('"'):
            # Half of a surrogate pair is valid JSON, but no text.
            return str(json.loads(text)).encode().decode()
    return text


def context_of(experiment: Experiment, fields: Mapping[str, str]) -> dict[str, Any]:
    """An empty field is a feature that was not given. Raises Refused."""
    given = {name: fields.get(FEATURE_FIELD + name, "") for name in experiment.features}
    lines = [line.strip() for line in fields.get("arms", "").splitlines() if line.strip()]
    return {
        "features": _checked(given, experiment.features),
        "item": fields.get("item"),
        "arms": [_arm(line, experiment) for line in lines] or None,
    }


def _arm(line: str, experiment: Experiment) -> str | dict[str, Any]:
    """A name or, with arm features, as in `sku-1 | price=30, brand=acme`."""
    name, bar, rest = line.rpartition("|")
    if not (bar and experiment.arm_features):
        name, rest = line, ""
    name = name.strip()
    if not (experiment.any_arms or name in experiment.arm_names):
        hint = did_you_mean(name[:200], experiment.arm_names)
        raise Refused("malformed", f"the experiment has no arm {name!r:.200}{hint}")
    pairs = [part.partition("=") for part in _ARM_FEATURE.findall(rest) if part.strip()]
    if stray := [key.strip() for key, equals, _ in pairs if not equals]:
        advice = "write each feature as name=value, and decimals with a point"
        raise Refused("malformed", f"the arm {name!r:.200} has a stray {stray[0]!r:.200}: {advice}")
    given = {key.strip(): _unquoted(value.strip()) for key, _, value in pairs}
    return {"name": name, "features": _checked(given, experiment.arm_features)} if given else name


def _checked(given: Mapping[str, str], declared: Features) -> dict[str, Any]:
    """A worker takes a value that it cannot read for a missing one. Here that would mislead."""
    values: dict[str, Any] = {}
    for name, text in given.items():
        if (feature := declared.get(name)) is None:
            raise Refused("malformed", f"{name!r:.200} is not one of {', '.join(declared)}")
        if text and (length := vector_length(feature)):
            values[name] = _vector(name, text, length)
        elif text:
            is_number = isinstance(feature, Feature) and feature.min is not None
            values[name] = _number(name, text) if is_number else text
    return values


def _vector(name: str, text: str, length: int) -> list[float]:
    with suppress(ValueError):
        if (vector := read_vector(f"[{text.strip('[] ')}]".encode())) and len(vector) == length:
            return vector
    raise Refused("malformed", f"{name} must be {length:,} numbers, with commas between them")


def _number(name: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    advice = ": write decimals with a point, and no commas" if "," in text else ""
    raise Refused("malformed", f"{name} must be a number, not {text!r:.200}{advice}")
