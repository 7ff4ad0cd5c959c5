"""What is served when the policy does not decide: in a pause, the holdout, or once concluded."""

from typing import NamedTuple

from armstream.decide.catalog import Entry
from armstream_schemas import Experiment, Placement
from armstream_schemas.events import Reason


class Served(NamedTuple):
    """With continuous arms, the arm is ""."""

    arm: str
    action: dict[str, float] | None = None
    ranking: list[Placement] | None = None


def stop_reason(experiment: Experiment, is_excluded: bool = False) -> Reason | None:
    """Why the policy decides nothing, if so.

    A pause overrules a conclusion, as the way out of a winner that turns out badly. So does a
    rollout, for the units that it leaves out.
    """
    if experiment.is_paused:
        return "paused"
    if is_excluded:
        return "excluded"
    return "concluded" if experiment.concluded else None


def baseline(
    entry: Entry, offered: list[str] | None, now: int, reason: Reason | None
) -> Served | None:
    """The baseline, or else the first eligible arm. None if no arm is eligible.

    For the reason `concluded`, the winner comes before both.
    """
    experiment = entry.experiment
    concluded = experiment.concluded if reason == "concluded" else None
    winner = concluded.winner if concluded else None
    if experiment.actions:
        action = winner if isinstance(winner, dict) else experiment.baseline_action
        return Served("", {name: action[name] for name in experiment.actions})
    if experiment.baseline_arm:
        eligible = entry.available(now)
        if offered is not None:
            eligible = eligible.intersection(offered)
        for arms in (winner, experiment.baseline_arm), experiment.arm_names:
            for arm in arms:
                if isinstance(arm, str) and arm in eligible:
                    return Served(arm)
        return None
    [offer] = entry.eligible([offered], now)
    order = sorted(offer, key=lambda arm: arm != winner)[: experiment.positions]
    if not order:
        return None
    ranking = [Placement(arm, 1.0) for arm in order] if experiment.positions > 1 else None
    return Served(order[0], None, ranking)
