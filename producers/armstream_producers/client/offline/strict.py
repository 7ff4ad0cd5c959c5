"""Mistakes that production counts, drops or makes dead letters of, and that a test should raise.

Each check raises Refused.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import msgspec

from armstream.decide.catalog import Entry
from armstream.decide.reading import read_context
from armstream.decide.repeats import arms_of
from armstream.decide.reward_terms import refusal_under
from armstream.formats.records import Refused
from armstream.formats.state import StoredReward
from armstream.model.features import Encoder
from armstream_producers.client.answers import RefusedError
from armstream_producers.client.events import encode
from armstream_schemas import Context, Decision, Experiment, Reward
from armstream_schemas.errors import did_you_mean

_MOST_LISTED = 10


def check_context(context: Context, experiment: Experiment) -> None:
    """Its features and arms must be declared, and each value must be one that a model can read."""
    name, read = context.experiment, read_context(encode(context))
    _check_features(read.features, "features", name, experiment)
    for features in (read.arm_features or {}).values():
        _check_features(features, "arm_features", name, experiment)
    _check_arms(read.arms or (), name, experiment)


def is_bad_luck(refusal: RefusedError, context: Context, experiment: Experiment) -> bool:
    """Whether the call only had no arm to offer, as when all are sold out."""
    forgot_its_arms = experiment.any_arms and context.arms is None
    return refusal.reason == "no_eligible_arm" and not forgot_its_arms


def check_fallback(fallback: Any, name: str, experiment: Experiment) -> None:
    """A misspelt fallback would otherwise first be seen in an outage."""
    if isinstance(fallback, Mapping):
        _check_declared(fallback, experiment.actions, "action", name)
    elif fallback is not None:
        _check_arms(names_in(fallback), name, experiment)


def check_forced(choice: Any, name: str, experiment: Experiment) -> None:
    """It must be something that the experiment could have chosen."""
    check_fallback(choice, name, experiment)
    for action, bounds in experiment.actions.items():
        value = choice.get(action) if isinstance(choice, Mapping) else None
        if not isinstance(value, int | float) or not bounds.min <= value <= bounds.max:
            detail = f"{name!r} needs a value for {action!r} from {bounds.min:g} to {bounds.max:g}"
            raise Refused("out_of_range", f"{detail}, not {value!r}")
    if not experiment.actions:
        arms = [] if isinstance(choice, Mapping) else names_in(choice)
        if not 0 < len(set(arms)) == len(arms) <= experiment.positions:
            most = f"{experiment.positions} position(s), each for another arm"
            raise Refused("malformed", f"{name!r} has {most}, and cannot serve {choice!r}")


def check_reward(reward: Reward, entry: Entry, decision: Decision | None) -> None:
    """`reward` has passed `checked_reward`. `decision` is the one that it names, if known."""
    arm = None if reward.arm in (None, "") else str(reward.arm)
    _check_declared(reward.metrics or (), entry.experiment.metrics, "metric", entry.name)
    _check_arms([arm] if arm else [], entry.name, entry.experiment)
    checked: Any = reward
    mark: Literal["unit"] | None = "unit" if reward.id is None else None
    stored = StoredReward("", 0, checked.reward, mark=mark, arm=arm, metrics=checked.metrics)
    if decision and len(shown := arms_of(decision)) == 1 and arm is None:
        # With one arm there is no doubt which position it is for.
        stored.arm = shown[0]
    if refusal := refusal_under(entry.terms, stored, entry.experiment.metrics.keys()):
        raise Refused(refusal.reason, f"a reward for {entry.name!r}: {refusal.detail}")
    if arm and decision and decision.ranking and arm not in arms_of(decision):
        raise Refused("unmatched", f"the arm {arm!r} is not in this id's ranking")


def names_in(choice: Any) -> list[str]:
    """The arms of a ranking, or the one arm."""
    return [str(arm) for arm in (choice if isinstance(choice, list) else [choice])]


def _check_features(
    features: msgspec.Raw,
    section: Literal["features", "arm_features"],
    name: str,
    experiment: Experiment,
) -> None:
    given = msgspec.json.decode(features or b"{}", type=dict[str, msgspec.Raw])
    declared, kind = getattr(experiment, section), section.removesuffix("s").replace("_", " ")
    if experiment.keep_features == "declared":
        _check_declared(given, declared, kind, name)
    for feature, value in given.items():
        if feature in declared and Encoder({feature: declared[feature]}).encode([features], 0)[1]:
            spelt = msgspec.json.encode(declared[feature]).decode()
            detail = f"the {kind} {feature!r} of {name!r} is declared as {spelt:.200}"
            raise Refused("malformed", f"{detail}, and cannot be {bytes(value).decode():.60}")


def _check_arms(arms: Iterable[str], name: str, experiment: Experiment) -> None:
    if not experiment.any_arms:
        _check_declared(arms, dict.fromkeys(experiment.arm_names), "arm", name)


def _check_declared(given: Iterable[str], declared: Collection[str], kind: str, name: str) -> None:
    for word in given:
        if word not in declared:
            listed = ", ".join(list(declared)[:_MOST_LISTED]) or "none"
            more = " and more" * (len(declared) > _MOST_LISTED)
            hint = did_you_mean(str(word), declared) or f"; it has {listed}{more}"
            raise Refused("malformed", f"{name!r} has no {kind} {word!r}{hint}")
