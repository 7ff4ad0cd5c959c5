"""What applying a definition does to a stored experiment. No Kafka here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from armstream.admin.categories import can_take_them, with_new_categories
from armstream.admin.conclusions import check_conclusion, how_to_reopen, in_words, who_takes_part
from armstream_schemas import ArmstreamError, Experiment, Feature, parse_experiment
from armstream_schemas.experiment_parts import Stop
from armstream_schemas.resolve import model_basis, policy_class, tuning_of, untuned
from armstream_schemas.setting_paths import flat_settings, nested
from armstream_schemas.times import duration_ms

Restart = Literal["model", "lift", "locks"]
# The commands set these, whatever a definition says.
_NOT_SETTINGS = dict.fromkeys(["epoch", "resumed", "voided", "relearned", "first_categories"])


class OutgrownError(ArmstreamError):
    """A definition only adds categories, but the experiment's model cannot take them in."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"experiments.{name}: its model cannot take in the new categories; "
            "`armstream apply` teaches a new one from its outcomes"
        )
        self.name = name


class Difference(msgspec.Struct):
    """One setting that changes. `key` is its path, such as "reward.window"."""

    key: str
    before: Any
    after: Any


class Change(msgspec.Struct):
    """What happens to one experiment. `experiment` is the result, with its epoch.

    `notes` are whole sentences about what whoever applies it may not expect.
    """

    name: str
    action: Literal["create", "update", "reset", "relearn", "unchanged"]
    experiment: Experiment
    differences: list[Difference] = []
    restarts: list[Restart] = []
    notes: list[str] = []


def plan_change(
    name: str,
    old: Experiment | None,
    new: Experiment,
    *,
    reset: bool,
    new_epoch: int,
    relearning: int = 0,
) -> Change:
    """Compare two resolved experiments. Raises ArmstreamError if the model cannot carry over.

    With the time of a `relearning`, a model that cannot carry over is replaced by that one's.
    """
    given_voids = new.voided
    fresh = replace(new, epoch=new_epoch, resumed={}, relearned=0, first_categories={})
    if old is None:
        change = Change(name, "create", fresh)
    elif reset:
        new = replace(fresh, voided=old.voided)
        change = Change(name, "reset", new, _differences(old, new), _restarts(old, new))
    else:
        if not can_take_them(grown := with_new_categories(old, new)):
            if grown is not old and not relearning and _needs_no_other_model(grown, new):
                raise OutgrownError(name)
            grown = old
        new = _keep_defaults(name, grown, new)
        if relearning and _broken_parts(grown, new):
            new = replace(new, relearned=relearning, first_categories={})
            change = _plan_relearning(name, old, new)
        else:
            change = _plan_update(name, old, grown, new)
    if given_voids and given_voids != change.experiment.voided:
        change.notes.append("Its voided periods stay as they are: `armstream void` changes them.")
    check_conclusion(name, old, change.experiment)
    if old and old.concluded and change.experiment.concluded == old.concluded:
        when = " once it is no longer paused" * change.experiment.paused
        whom = who_takes_part(change.experiment)
        change.notes.append(
            f"It stays concluded, and serves {in_words(old.concluded.winner)} to {whom}{when}. "
            f"To go on learning, {how_to_reopen(name)}."
        )
    elif old and old.concluded and not change.experiment.concluded:
        change.notes.append("It was concluded, and the reset reopens it.")
    return change


def compare(name: str, old: Experiment, new: Experiment) -> Change:
    """What going from one stored definition to another does. It checks nothing."""
    action: Literal["update", "reset"] = "update" if old.epoch == new.epoch else "reset"
    return Change(name, action, new, _differences(old, new), _restarts(old, new))


def resumed(experiment: Experiment, stops: Iterable[Stop], now: int) -> Experiment:
    """The experiment with those stops ended. Their guards count only decisions from now on."""
    if not (standing := experiment.standing(stops)):
        return experiment
    kept = {name: time for name, time in experiment.resumed.items() if name in experiment.guards}
    # The learner's clock may be ahead of this one.
    ended = {stop.metric: max(now, stop.time + 1, stop.resumed + 1) for stop in standing}
    return replace(experiment, resumed=kept | ended)


def note_uneven_holdouts(changes: list[Change], stored: Mapping[str, Experiment]) -> None:
    """Add a note to each change whose holdout_group has members that hold out other shares."""
    groups: defaultdict[str | None, dict[float, str]] = defaultdict(dict)
    coming = {change.name: change.experiment for change in changes}
    for name, experiment in {**stored, **coming}.items():
        groups[experiment.holdout_group].setdefault(experiment.holdout, name)
    for change in changes:
        if (group := change.experiment.holdout_group) is None:
            continue
        least, most = min(shares := groups[group]), max(shares)
        if least != most:
            change.notes.append(
                f"In holdout_group {group!r}, {shares[least]} holds out {least * 100:g}% and "
                f"{shares[most]} {most * 100:g}%. Only {least * 100:g}% of units are held out of "
                "every member, and only they show the joint effect: give all the same holdout."
            )
        elif not most:
            change.notes.append("Its holdout_group holds nobody out until you give a holdout.")


def _keep_defaults(name: str, old: Experiment, new: Experiment) -> Experiment:
    """`new`, with the values of `old` for the keys that neither of their definitions gave."""
    stored, fresh = (flat_settings(msgspec.to_builtins(side)) for side in (old, new))
    reads_alike = _reads_alike(old, new)
    kept = {
        key: value
        for key, value in stored.items()
        if key not in old.given_keys and _still_fits(key, old, new, reads_alike)
    }
    given = {key: value for key, value in fresh.items() if key in new.given_keys}
    keeps_policy = old.policy_name == new.policy_name or "policy.name" not in new.given_keys
    given["first_categories"] = old.first_categories if keeps_policy and reads_alike else {}
    experiment = parse_experiment(name, nested({"policy.name": new.policy_name} | kept | given))
    experiment.given_keys = new.given_keys
    return experiment


def _needs_no_other_model(old: Experiment, new: Experiment) -> bool:
    """Whether `new` asks for the model of `old`, but for defaults that follow from its size."""
    before, after = (
        {
            key: value
            for key, value in untuned(side).policy_options.items()
            if f"policy.{key}" in side.given_keys
        }
        for side in (old, new)
    )
    is_same_policy = (
        old.policy_name == new.policy_name and after.items() <= old.policy_options.items()
    )
    return (
        is_same_policy
        and before.keys() <= after.keys()
        and set(_broken_parts(old, new)) <= {"policy"}
    )


def _reads_alike(old: Experiment, new: Experiment) -> bool:
    """Whether they have the same features, however those are spelt or ordered."""
    return all(
        _features_meaning(getattr(old, section)) == _features_meaning(getattr(new, section))
        for section in ("features", "arm_features")
    )


def _still_fits(key: str, old: Experiment, new: Experiment, reads_alike: bool) -> bool:
    """Some defaults follow from other settings, and are worked out again when those change."""
    if key == "baseline":
        return old.baseline_arm in new.arm_names and new.positions == 1
    if key == "reward.grace":
        return old.reward.window_ms == new.reward.window_ms
    if not key.startswith("policy."):
        return True
    if key != "policy.name" and not reads_alike:
        return False
    if "policy.name" in old.given_keys | new.given_keys or old.needs_offers != new.needs_offers:
        return old.policy_name == new.policy_name
    return old.default_policy == new.default_policy


def _plan_update(name: str, old: Experiment, grown: Experiment, new: Experiment) -> Change:
    """`grown` is `old` with the new categories, if its model can take them."""
    _check_model_carries_over(name, grown, new)
    # The spelling of the policy, features and actions names the model and orders its columns, so
    # it stays as it was.
    policy = {"name": old.policy_name, **old.policy_options, **tuning_of(new)}
    new = replace(new, policy=policy, features=grown.features, actions=old.actions)
    new = replace(new, arm_features=grown.arm_features, relearned=old.relearned)
    new = _going_on_from(old, new)
    if differences := _differences(old, new):
        return Change(name, "update", new, differences, _restarts(old, new))
    return Change(name, "unchanged", old)


def _plan_relearning(name: str, old: Experiment, new: Experiment) -> Change:
    if problem := _why_not_relearn(old, new):
        raise ArmstreamError(
            f"experiments.{name}: it cannot be relearned, because {problem}; "
            f"to forget what it has learned and start again, use --reset {name}"
        )
    new = _going_on_from(old, new)
    return Change(name, "relearn", new, _differences(old, new), _restarts(old, new))


def _why_not_relearn(old: Experiment, new: Experiment) -> str | None:
    if old.actions != new.actions:
        return "its outcomes are of other actions"
    if bool(old.per_item) != bool(new.per_item) or (old.per_item and old.any_arms != new.any_arms):
        return "its totals would be of other arms, as those of items are kept apart"
    if old.concluded:
        return "its results would no longer be those that it was concluded by"
    return None


def _going_on_from(old: Experiment, new: Experiment) -> Experiment:
    """`new`, with what commands have set. A file does not mention that, and must not undo it."""
    concluded = new.concluded or old.concluded
    return replace(
        new, epoch=old.epoch, resumed=old.resumed, voided=old.voided, concluded=concluded
    )


def _broken_parts(old: Experiment, new: Experiment) -> list[str]:
    """The changes that the model cannot carry over."""
    before, after = _meaning(old), _meaning(new)
    return [key for key in before | after if before.get(key) != after.get(key)]


def _check_model_carries_over(name: str, old: Experiment, new: Experiment) -> None:
    if not (broken := _broken_parts(old, new)):
        return
    before, after = _meaning(old), _meaning(new)
    keys = before | after
    hint, broken = "", [key for key in broken if key != "any_arms"]
    # The user may have named no policy, and changed only what it must choose among.
    if old.any_arms != new.any_arms and (old.policy_name != new.policy_name or "any_arms" in keys):
        broken.append("arms (a list, or any)")
    if old.policy_name != new.policy_name:
        hint = f"; its policy would go from {old.policy_name} to {new.policy_name}"
        broken += ["positions"] if old.positions != new.positions else []
    elif "policy" in broken and not _reads_alike(old, new):
        # The defaults of its options follow from the features.
        broken.remove("policy")
    relearn = f"to teach a new one from its outcomes, use --relearn {name}; "
    raise ArmstreamError(
        f"experiments.{name}: a change of {' and '.join(broken)} makes its model meaningless; "
        f"{'' if _why_not_relearn(old, new) else relearn}"
        f"to forget what it has learned and start again, use --reset {name}{hint}"
    )


def _meaning(experiment: Experiment) -> dict[str, Any]:
    """The model's basis, in a form that is equal however it is spelt or ordered."""
    name = experiment.policy_name
    return model_basis(experiment) | {
        "policy": (name, policy_class(name).read_options(untuned(experiment))),
        "features": _features_meaning(experiment.features),
        "arm_features": _features_meaning(experiment.arm_features),
        "per_item": bool(experiment.per_item),
        "metrics' weights": experiment.weights,
    }


def _features_meaning(features: Mapping[str, list[str | int] | Feature]) -> dict[str, Any]:
    return {
        name: set(map(str, feature))
        if isinstance(feature, list)
        else replace(feature, cycle=feature.cycle and f"{duration_ms(feature.cycle)}ms")
        for name, feature in features.items()
    }


def _restarts(old: Experiment, new: Experiment) -> list[Restart]:
    reset = old.epoch != new.epoch
    before, after = ((side.holdout, side.holdout_group, side.baseline) for side in (old, new))
    locks_end = new.is_stopped or not new.lock or _locked_choices_end(old, new)
    restarts: dict[Restart, Any] = {
        "model": reset,
        "lift": old.holdout and (reset or before != after),
        "locks": old.lock and not old.is_stopped and locks_end,
    }
    return [what for what, does in restarts.items() if does]


def _locked_choices_end(old: Experiment, new: Experiment) -> bool:
    """A lock on an arm outlives a reset, and one on an action does not."""
    if old.actions:
        return old.epoch != new.epoch
    if bool(old.per_item) != bool(new.per_item):
        return True
    return not new.any_arms and (old.any_arms or not set(old.arm_names) <= set(new.arm_names))


def _differences(old: Experiment, new: Experiment) -> list[Difference]:
    before, after = (msgspec.json.decode(msgspec.json.encode(side)) for side in (old, new))
    return list(_compare("", before | _NOT_SETTINGS, after | _NOT_SETTINGS))


def _compare(path: str, before: Any, after: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _compare(f"{path}.{key}", before.get(key), after.get(key))
    elif not _is_same(before, after, path):
        yield Difference(path.removeprefix("."), before, after)


def _is_same(one: Any, other: Any, path: str = "") -> bool:
    """A program may give the arm 7, or an arm's feature 9.5, which a file can only give as text."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_same, one, other, repeat(path)))
    if isinstance(one, dict) and isinstance(other, dict):
        # An arm's value has types of its own, so 1, true and "1" all differ.
        encode = msgspec.json.encode
        return one.keys() == other.keys() and all(
            encode(one[key]) == encode(other[key])
            if key == "value" and path == ".arms"
            else _is_same(one[key], other[key])
            for key in one
        )
    text, value = (one, other) if isinstance(one, str) else (other, one)
    if not (isinstance(text, str) and isinstance(value, int | float)):
        return bool(one == other)
    return text in (spelt := str(value).lower(), spelt.removesuffix(".0"))
