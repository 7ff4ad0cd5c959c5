"""A world's rounds as the events that a user's services would send."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from armstream_producers.traffic.tracks import Track
from armstream_schemas import ArmstreamError, Context, Decision, OfferedArm, Reward, Truth

# Delays as shares of a track's span. The cut keeps every reward inside the window.
_MEAN_DELAY, _LONGEST_DELAY = 0.1, 0.9


def contexts_for(tracks: list[Track], seed: int, numbers: range, id_prefix: str) -> list[Context]:
    """Each round's context, once for each track."""
    given = tracks[0].world.contexts(seed, numbers)
    offers: Any = given.arms
    if given.arms and given.arm_features:
        rows = zip(given.arms, given.arm_features, strict=True)
        offers = [[OfferedArm(arm, known.get(arm)) for arm in arms] for arms, known in rows]
    columns: list[Any] = [given.features, offers, given.units, given.items]
    return [
        Context(f"{id_prefix}{number}", track.name, features, arms, unit, item=item)
        for number, features, arms, unit, item in zip(
            numbers, *(column or repeat(None) for column in columns), strict=False
        )
        for track in tracks
    ]


def rewards_for(
    track: Track, seed: int, numbers: Sequence[int], decisions: list[Decision]
) -> Iterator[tuple[int, Reward]]:
    """The events that follow some decisions, each with the ms to wait before it is sent.

    They are stamped by the worker's clock, so that a slow read pushes none out of its window.
    """
    chosen: Any = [_choice(decision) for decision in decisions]
    try:
        fed = track.world.play(seed, numbers, chosen)
    except KeyError as arm:
        raise ArmstreamError(f"{track.name!r} chose {arm}, which this world lacks") from None
    settings = track.experiment.reward
    delays = np.minimum(fed.delay * _MEAN_DELAY, _LONGEST_DELAY) * track.rewards_within_ms
    truths = np.column_stack([fed.mean, fed.best_mean, fed.best_reward]).tolist()
    paid = (fed.reward[:, None] if fed.by_position is None else fed.by_position).tolist()
    units = track.world.contexts(seed, numbers).units if settings.by_unit else None
    declared = track.experiment.metrics
    metrics = {name: column.tolist() for name, column in fed.metrics.items() if name in declared}

    for row, decision in enumerate(decisions):
        id, delay, unit = decision.id, int(np.ceil(delays[row])), units[row] if units else None
        shown = Reward(id, track.name, time=decision.time, shown=True, truth=Truth(*truths[row]))
        arms: list[Any] = [it.arm for it in decision.ranking] if decision.ranking else [None]
        rewards = [
            Reward(id, track.name, reward, time=decision.time + delay, arm=arm)
            for arm, reward in zip(arms, paid[row], strict=False)
            if reward or settings.default != 0
        ]
        if rewards and not (decision.ranking or unit):
            # One event says it all.
            rewards[0].shown, rewards[0].truth = True, shown.truth
        else:
            # The truth goes by id, as a reward by unit may be credited to another decision.
            yield 0, shown
        for reward in rewards:
            if unit and reward.reward:
                reward.id, reward.unit = None, unit
            reward.metrics = {name: column[row] for name, column in metrics.items()} or None
            if track.experiment.weights and reward.metrics:
                reward.reward = None
            yield delay, reward


def _choice(decision: Decision) -> str | list[str] | list[float]:
    if decision.ranking:
        return [it.arm for it in decision.ranking]
    return decision.arm or list((decision.action or {}).values())
