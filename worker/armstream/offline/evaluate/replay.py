"""What other policies would have earned on a log, in each position.

Whatever learns here is scored before it is taught: the log is taken in order of time, a block at
a time, and a model meets each block knowing only the earlier ones. So no row vouches for itself,
and the estimates stay unbiased although the logging policy was learning too.

A logged probability is of one of two kinds, and each has its own weight for a position's reward.

- *Given the positions above*, as in our outcomes. The weight is the product of the ratios of
  probabilities down to that position, which is known as reward-interaction IPS.
- *Marginal*, as in the Open Bandit files. The weight is the ratio of the two policies' chances of
  having that arm in that position, which is known as independent IPS.

With one position both are plain IPS.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from armstream.offline.evaluate.players import ModelPlayer, Uniform
from armstream.offline.evaluate.rounds import Rounds, in_blocks
from armstream.offline.evaluate.values import (
    NOT_EXPLORED,
    ONLY_WHERE_ELIGIBLE,
    Evaluation,
    Value,
    total_of,
    value_of,
)
from armstream.offline.logs.log import Log
from armstream.policies.arrays import Floats, Indices
from armstream_schemas import Experiment

MOST_FIXED_ARMS = 50

_GIVEN_ABOVE = [
    "Probabilities are read as given the positions above. A position's value assumes that its "
    "reward does not depend on the arms below it.",
    "Not estimated: a fixed arm below the first position.",
]
_MARGINAL = [
    "Probabilities are read as marginal for each position. A position's value assumes that its "
    "reward does not depend on the arms in the other positions.",
    "Not estimated: how the arms of one ranking help or harm each other.",
]


class _Score(NamedTuple):
    """A policy in one position: its weight in each row, and its modelled reward there.

    The modelled reward is NaN in a row where the policy has no arm to play.
    """

    weights: Floats
    predicted: Floats


class _Logged:
    """What the log did and what the reward model expected, with a column for each position."""

    def __init__(self, rows: int, positions: int, arms: list[str], base: Experiment) -> None:
        self._arms, (self._low, self._high) = arms, base.reward.bounds
        self.rewards, self.residuals, self.inverse, self._effects = np.empty((4, rows, positions))
        # The number of the played arm among the fixed ones, or -1.
        self._played: Indices = np.empty((rows, positions), np.intp)
        # Each fixed arm's mean in the first position. It is in single precision, as it has a cell
        # for every arm and row, and is NaN where the row does not offer the arm.
        self._first = np.empty((len(arms), rows), np.float32)
        # The model predicts for the first position. These sums scale that to each of the others.
        self._earned, self._expected = np.ones((2, positions))

    def add(self, rounds: Rounds, first: Floats) -> list[Floats]:
        """Take in a block and the model's means for it. Returns the means in each position."""
        block, effects = rounds.block, self._earned / self._expected
        self.rewards[block], self.inverse[block] = rounds.rewards, rounds.inverse
        self._effects[block], of_played = effects, np.take_along_axis(first, rounds.played, 1)
        self.residuals[block] = rounds.rewards - self._in_units(of_played * effects)
        columns = rounds.columns_of(self._arms)
        means = np.where(columns < 0, np.nan, np.take_along_axis(first, columns, 1))
        self._first[:, block] = means.T
        is_played = columns[:, None] == rounds.played[:, :, None]
        self._played[block] = np.where(is_played.any(axis=2), is_played.argmax(axis=2), -1)

        seen = ~np.isnan(rounds.rewards)
        scaled = np.clip((rounds.rewards - self._low) / (self._high - self._low), 0, 1)
        self._earned[1:] += scaled.sum(axis=0, where=seen)[1:]
        self._expected[1:] += of_played.sum(axis=0, where=seen)[1:]
        return [self._in_units(first * effect) for effect in effects]

    def always(self, arm: int, position: int) -> _Score:
        """The score of the policy that always puts a fixed arm, given by its number, there."""
        weights = (self._played[:, position] == arm) * self.inverse[:, position]
        return _Score(weights, self._in_units(self._first[arm] * self._effects[:, position]))

    def _in_units(self, scaled: Floats) -> Floats:
        return self._low + (self._high - self._low) * np.minimum(scaled, 1)


def evaluate(
    log: Log, base: Experiment, candidates: Mapping[str, Experiment], *, marginal: bool = False
) -> Evaluation:
    """Value fixed arms, the uniform policy and each candidate. Each row lists its `arms`.

    `base` can play every arm of the log. Its model is the doubly robust estimator's.
    """
    positions = base.positions
    arms = _most_offered(log) if base.needs_offers else base.arm_names
    logged, model = _Logged(len(log.rows), positions, arms, base), ModelPlayer(base)
    learners = {
        name: model if candidate is base else ModelPlayer(candidate)
        for name, candidate in candidates.items()
    }
    players: dict[tuple[str, str], Uniform | ModelPlayer] = {("uniform", "uniform"): Uniform()}
    players |= {(name, "candidate"): learner for name, learner in learners.items()}
    scores = {key: np.empty((positions, len(_Score._fields), len(log.rows))) for key in players}
    for rounds in in_blocks(log.rows, base):
        means = logged.add(rounds, model.means(rounds))
        for key, player in players.items():
            scores[key][:, :, rounds.block] = list(_scores(player, rounds, means, marginal))
        shown = rounds.shown()
        for learner in {model, *learners.values()}:
            learner.learn(shown)

    rewards, seen = logged.rewards, ~np.isnan(logged.rewards)
    low, high = base.reward.bounds
    bounds = float(min(low, np.nanmin(rewards))), float(max(high, np.nanmax(rewards)))
    # A log with a row for each position does not say how long its rankings were.
    reached = (logged.inverse > 0).mean(axis=0)
    reached = np.ceil(reached) if marginal else reached
    rewarded = np.flatnonzero(seen.any(axis=0)).tolist()

    def value(policy: str, kind: str, position: int, score: _Score) -> Value:
        used = seen[:, position] & ~np.isnan(score.predicted)
        result = value_of(
            policy,
            kind,
            weights=score.weights[used],
            rewards=rewards[:, position][used],
            residuals=logged.residuals[:, position][used],
            predicted=score.predicted[used],
            bounds=bounds,
        )
        if result.rows < np.count_nonzero(seen[:, position]):
            result.warnings.append(ONLY_WHERE_ELIGIBLE)
        result.position = position + 1 if positions > 1 else None
        return result

    results = [
        value(arm, "arm", position, logged.always(number, position))
        for number, arm in enumerate(arms)
        # Lower down, a probability given the positions above says nothing of the rankings that
        # had this arm among them.
        for position in rewarded
        if marginal or position == 0
    ]
    for key, by_position in scores.items():
        values = [value(*key, position, _Score(*by_position[position])) for position in rewarded]
        results += values
        if positions > 1:
            results.append(total_of(values, reached[rewarded].tolist()))
    if (logged.inverse <= 1).all() and any(len(row.arms or ()) > 1 for row in log.rows):
        log.notes.append(NOT_EXPLORED)
    return Evaluation(
        len(log.rows),
        dict(log.left_out),
        float(reached @ (np.nansum(rewards, axis=0) / np.maximum(seen.sum(axis=0), 1))),
        list(base.features),
        results,
        list(log.notes),
        list(base.arm_features),
        [] if positions == 1 else _MARGINAL if marginal else _GIVEN_ABOVE,
    )


def _most_offered(log: Log) -> list[str]:
    offered = Counter[str]()
    for menu, rows in Counter(row.arms or () for row in log.rows).items():
        offered.update(dict.fromkeys(menu, rows))
    if len(offered) > MOST_FIXED_ARMS:
        log.notes.append(
            f"of {len(offered):,} arms, the {MOST_FIXED_ARMS} that were offered most are valued"
        )
    return sorted(arm for arm, _ in offered.most_common(MOST_FIXED_ARMS))


def _scores(
    player: Uniform | ModelPlayer, rounds: Rounds, means: list[Floats], marginal: bool
) -> Iterator[_Score]:
    left, rows = player.playable(rounds).copy(), np.arange(len(rounds.rows))
    arms, weights = left.sum(axis=1), np.ones(len(rows))
    for position, (own, chances) in enumerate(zip(means, player.marginals(rounds), strict=False)):
        played, inverse = rounds.played[:, position], rounds.inverse[:, position]
        if marginal or position == 0:
            weights = chances[rows, played] * inverse
        else:
            left[rows, rounds.played[:, position - 1]] = False
            weights = weights * player.chances(rounds, left)[rows, played] * inverse
        yield _Score(weights, np.where(arms > position, (chances * own).sum(axis=1), np.nan))
