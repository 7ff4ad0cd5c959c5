"""Where a context that is tried is not taken as it was given, or lacks something, in sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from armstream.formats.snapshots import Snapshot
from armstream.model.features import Encoder
from armstream.results.figures import some_of
from armstream.results.items import arms_of
from armstream.results.results import Results
from armstream.results.status import in_force
from armstream_schemas import Experiment
from armstream_schemas.experiment import Features

# Stands for any category that a feature does not list.
ANY_OTHER = "any other"
_MOST_ALIKE = 5


def notes_on(
    context: Mapping[str, Any], experiment: Experiment, snapshot: Snapshot | None, now: int
) -> list[str]:
    """For a context that could be tried."""
    results, features = Results(experiment, in_force(experiment, snapshot)), context["features"]
    notes = [f"{taken}." for taken in _taken(features, experiment.features)]
    if missing := _missing(features, experiment.features):
        notes.append(f"Not given, and so taken as unknown: {some_of(missing)}.")
    item_arms = arms_of(experiment, snapshot, context["item"]) if experiment.per_item else None
    if experiment.per_item and item_arms is None:
        notes.append(f"Nothing is known of the item “{context['item']}”, so it is taken as new.")
    offer = offer_of(context["arms"] or experiment.arm_names)
    notes += _on_arm_features(offer, experiment)
    known = (item_arms or ()) if experiment.per_item else results.live.arms
    for arms, words in [
        (experiment.out_of_date(now), "Outside their dates, and so left out"),
        (results.gone, "Gone from real offers"),
        (offer.keys() - known if experiment.any_arms else (), "Never shown, and so taken as new"),
    ]:
        if names := [name for name in offer if name in arms]:
            notes.append(f"{words}: {some_of(names)}.")
    return notes


def offer_of(arms: Sequence[str | Mapping[str, Any]]) -> dict[str, Any]:
    """The features that a context gives each of its arms, by name."""
    objects = ({"name": arm} if isinstance(arm, str) else arm for arm in arms)
    return {arm["name"]: arm.get("features", {}) for arm in objects}


def _on_arm_features(offer: Mapping[str, Any], experiment: Experiment) -> Iterator[str]:
    declared = experiment.arm_features
    lacking: dict[str, list[str]] = {}
    changed = []
    for arm, given in offer.items():
        features = given or experiment.declared_arm_features.get(arm, {})
        changed += [f"For {arm}, {note}." for note in _taken(given, declared, hashed=False)]
        if missing := _missing(features, declared):
            lacking.setdefault(some_of(missing), []).append(arm)
    unknown = [
        f"Not given for {some_of(arms)}, and so taken as unknown: {missing}."
        for missing, arms in lacking.items()
    ]
    for notes in changed, unknown:
        yield from notes[:_MOST_ALIKE]
        if more := len(notes[_MOST_ALIKE:]):
            yield f"There are {more:,} more like these."


def _taken(given: Mapping[str, Any], declared: Features, hashed: bool = True) -> Iterator[str]:
    """What the model makes of each value, if that is something else."""
    for name, value in given.items():
        feature = declared[name]
        if isinstance(feature, list):
            if value not in [*map(str, feature), ANY_OTHER]:
                yield f"{name} “{value}” is not listed, and is taken as “{ANY_OTHER}”"
        elif feature.buckets and hashed:
            [[group]], _ = Encoder({name: feature}).encode([msgspec.json.encode({name: value})], 0)
            yield f"{name} “{value}” is taken as hashed group {group:.0f}"
        elif feature.min is not None and feature.max is not None:
            nearest = min(max(value, feature.min), feature.max)
            if nearest != value:
                span = f"{feature.min:.10g} to {feature.max:.10g}"
                yield f"{name} {value:.10g} is outside {span}, and is taken as {nearest:.10g}"


def _missing(given: Mapping[str, Any], declared: Features) -> list[str]:
    """The clock gives the features that are cycles."""
    return [
        name
        for name, feature in declared.items()
        if name not in given and (isinstance(feature, list) or not feature.cycle)
    ]
