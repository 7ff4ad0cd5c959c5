"""The experiments for a log with offers: one that fits it, and the candidates."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

from msgspec.structs import replace

from armstream.offline.evaluate.features import infer_features
from armstream.offline.evaluate.setup import as_candidate, features_of, parsed, range_of, undated
from armstream.offline.logs.log import Log
from armstream.policies.offers import Strategy
from armstream_schemas import ArmstreamError, Experiment, limits
from armstream_schemas.resolve import policy_class

# What a policy may be unable to use, from the least loss on, and the setting without it.
_OPTIONAL: dict[str, Any] = {"features": {}, "arm_features": {}, "per_item": False}


def has_offers(
    log: Log, live: Experiment | None, candidates: Collection[Experiment], policies: Sequence[str]
) -> bool:
    """Whether one choice among a fixed list of arms cannot describe the log or a candidate."""
    try:
        if any(issubclass(policy_class(name.lower()), Strategy) for name in policies):
            return True
    except ValueError as error:
        raise ArmstreamError(f"--policy: {error}") from None
    if log.positions() or log.has_arm_features():
        return True
    if (live and live.needs_offers) or any(candidate.needs_offers for candidate in candidates):
        return True
    return all(row.arms for row in log.rows) and len({row.arm for row in log.rows}) > limits.ARMS


def settings_of(
    log: Log,
    live: Experiment | None,
    only: Collection[str],
    of_arms: Collection[str],
    by_item: bool,
) -> dict[str, Any]:
    """An experiment's settings, less the policy. Features are the live one's, or inferred."""
    arms = sorted({arm for menu in {row.arms or () for row in log.rows} for arm in menu})
    declared = live and not of_arms and live.declared_arm_features
    if live and not of_arms:
        arm_features = live.arm_features
    else:
        shown = log.of_arms()
        arm_features = infer_features(shown, of_arms)
        log.notes += [f"of the arms' features, {note}" for note in shown.notes]
    return {
        "arms": undated(arms, live) if live and declared else arms,
        "features": features_of(log, live, only),
        "arm_features": arm_features,
        "per_item": (live and live.per_item) or by_item,
        "positions": log.positions() or 1,
        "reward": {"range": (live and live.reward.range) or range_of(log)},
    }


def fitted(log: Log, settings: dict[str, Any], policy: str | None) -> Experiment:
    """The policy, or the default, with all that it can use. The log notes what it cannot."""
    given = [key for key in _OPTIONAL if settings[key]]
    refusals = []
    for lost in (it for size in range(len(given) + 1) for it in combinations(given, size)):
        kept = settings | {key: _OPTIONAL[key] for key in lost} | {"policy": policy}
        declared = settings["arms"]
        names = [getattr(arm, "name", arm) for arm in declared]
        has_own_features = names != declared and kept["arm_features"]
        # Policies for a fixed list of arms refuse `any`, and are then given the log's list.
        for arms in [declared] if has_own_features else ["any", names]:
            try:
                experiment = parsed(policy or "the log", kept | {"arms": arms})
            except ArmstreamError as error:
                refusals.append(error)
                continue
            if lost:
                whose = policy or f"{experiment.policy_name}, the default policy,"
                log.notes.append(f"{whose} is valued without {' and '.join(lost)}")
            return experiment
    raise refusals[-1 if len(settings["arms"]) <= limits.ARMS else 0]


def candidate_of(log: Log, name: str, experiment: Experiment, base: Experiment) -> Experiment:
    """An experiment of a file, which fills as many positions as the log has."""
    if experiment.positions > 1:
        log.need_positions(f"the candidate {name!r}")
    offered = {arm for menu in {row.arms or () for row in log.rows} for arm in menu}
    if not (experiment.any_arms or offered.intersection(experiment.arm_names)):
        raise ArmstreamError(f"the candidate {name!r} has none of the log's arms")
    candidate = as_candidate(experiment, base)
    if experiment.positions == base.positions:
        return candidate
    if experiment.positions == 1:
        raise ArmstreamError(
            f"the candidate {name!r} picks one arm, and the log has rankings; "
            f"give it positions: {base.positions}"
        )
    log.notes.append(f"the candidate {name!r} fills the log's {base.positions} positions")
    return replace(candidate, positions=base.positions)


def candidates_of(
    log: Log,
    settings: dict[str, Any],
    base: Experiment,
    policies: Sequence[str],
    from_file: Mapping[str, Experiment],
) -> dict[str, Experiment]:
    """Named policies, then a file's experiments. With neither, the default policy."""
    found = {name: fitted(log, settings, name) for name in policies}
    found |= {name: candidate_of(log, name, it, base) for name, it in from_file.items()}
    return found or {base.policy_name: base}
