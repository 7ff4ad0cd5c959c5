"""From the fields of the form "Try a context" to a context."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from armstream.formats.records import Refused
from armstream_schemas import Experiment
from armstream_schemas.experiment import Feature, Features

FEATURE_FIELD = "f."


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
    pairs = [part.partition("=") for part in rest.split(",") if part.strip()]
    given = {key.strip(): value.strip() for key, _, value in pairs}
    return {"name": name, "features": _checked(given, experiment.arm_features)} if given else name


def _checked(given: Mapping[str, str], declared: Features) -> dict[str, str | float]:
    """A worker takes a value that it cannot read for a missing one. Here that would mislead."""
    values: dict[str, str | float] = {}
    for name, text in given.items():
        if (feature := declared.get(name)) is None:
            raise Refused("malformed", f"{name!r:.200} is not one of {', '.join(declared)}")
        if text:
            is_number = isinstance(feature, Feature) and feature.min is not None
            values[name] = _number(name, text) if is_number else text
    return values


def _number(name: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise Refused("malformed", f"{name} must be a number, not {text!r:.200}")
