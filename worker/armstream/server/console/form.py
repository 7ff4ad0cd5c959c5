"""From the fields of the form "Try a context" to a context."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from armstream.formats.records import Refused
from armstream.model.vectors import read_vector
from armstream_schemas import Experiment
from armstream_schemas.experiment import Feature, Features
from armstream_schemas.experiment_parts import vector_length

FEATURE_FIELD = "f."
# One of an arm's features. A comma in brackets belongs to a vector.
_ARM_FEATURE = re.compile(r"(?:\[[^][]*]|[^,])+")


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
        raise Refused("malformed", f"the experiment has no arm {name!r:.200}")
    pairs = [part.partition("=") for part in _ARM_FEATURE.findall(rest) if part.strip()]
    given = {key.strip(): value.strip() for key, _, value in pairs}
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
    raise Refused("malformed", f"{name} must be a number, not {text!r:.200}")
