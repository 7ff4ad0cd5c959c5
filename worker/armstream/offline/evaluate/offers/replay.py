"""What other policies would have earned in each position, scored before they are taught.

A logged probability is of one of two kinds, and each has its own weight for a position's reward.

- *Given the positions above*, as in our outcomes. The weight is the product of the ratios of
  probabilities down to that position, which is known as reward-interaction IPS.
- *Marginal*, as in the Open Bandit files. The weight is the ratio of the two policies' chances of
  having that arm in that position, which is known as independent IPS.

With one position both are plain IPS.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Raw

from armstream.offline.evaluate.players import ModelPlayer, Uniform
from armstream.offline.evaluate.replay import blocks
from armstream.offline.evaluate.rounds import Rounds
from armstream.offline.evaluate.values import (
    NOT_EXPLORED,
    ONLY_WHERE_ELIGIBLE,
    Evaluation,
    Value,
    total_of,
    value_of,
)
from armstream.offline.logs.log import Log
from armstream.policies.arrays import Floats, Mask
from armstream_schemas import Experiment

MOST_FIXED_ARMS = 50
# An item may live for only a few thousand rows, and a candidate must get to learn within them.
MOST_IN_A_BLOCK = 250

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
    """A policy in one position of some rows: its weights, its modelled reward, if it can play."""

    weights: Floats
    predicted: Floats
    possible: Mask


def evaluate(
    log: Log, base: Experiment, candidates: Mapping[str, Experiment], *, marginal: bool = False
) -> Evaluation:
    """Value fixed arms, the uniform policy and each candidate. Each row lists its `arms`."""
    positions, arms = log.positions() or 1, _most_offered(log)
    model, learners = ModelPlayer(base), {name: ModelPlayer(it) for name, it in candidates.items()}
    players: dict[tuple[str, str], Uniform | ModelPlayer] = {("uniform", "uniform"): Uniform()}
    players |= {(name, "candidate"): it for name, it in learners.items()}
    low, high = base.reward.bounds
    rewards, residuals, inverse = (np.empty((len(log.rows), positions)) for _ in range(3))
    # By policy, kind and position: the weight, reward, residual and prediction of each usable row.
    terms: dict[tuple[str, str, int], list[Floats]] = defaultdict(list)
    known: dict[str, Raw] = {}
    # The model predicts for the first position. These sums scale that to each of the others.
    earned, expected = np.ones(positions), np.ones(positions)

    for block in blocks(len(log.rows), MOST_IN_A_BLOCK):
        rounds = Rounds(log.rows[block], positions, known)
        first = model.means(rounds)
        means = [low + (high - low) * np.minimum(first * it, 1) for it in earned / expected]
        rewards[block], inverse[block] = rounds.rewards, rounds.inverse
        for at, own in enumerate(means):
            residuals[block, at] = rounds.rewards[:, at] - _of_played(own, rounds, at)
        scores = {(arm, "arm"): _fixed(arm, rounds, means, marginal) for arm in arms}
        scores |= {key: _scores(it, rounds, means, marginal) for key, it in players.items()}
        for key, by_position in scores.items():
            for at, it in enumerate(by_position):
                columns = it.weights, rewards[block, at], residuals[block, at], it.predicted
                used = it.possible & ~np.isnan(rewards[block, at])
                terms[(*key, at)].append(np.array(columns)[:, used])

        seen = ~np.isnan(rounds.rewards)
        earned[1:] += np.clip((rounds.rewards - low) / (high - low), 0, 1).sum(0, where=seen)[1:]
        expected[1:] += np.take_along_axis(first, rounds.played, 1).sum(0, where=seen)[1:]
        placed = [it for row in rounds.rows for it in row.by_position()]
        for row in rounds.rows:
            if row.own_features:
                known.update(row.features_by_arm())
        shown = [it for it in placed if it.reward is not None and it.status != "not_shown"]
        for learner in (model, *learners.values()):
            learner.learn(shown)

    if (inverse <= 1).all() and any(len(row.arms or ()) > 1 for row in log.rows):
        log.notes.append(NOT_EXPLORED)
    # A log with a row for each position does not say how long its rankings were.
    reached = (inverse > 0).any(axis=0) if marginal else (inverse > 0).mean(axis=0)
    counts = (~np.isnan(rewards)).sum(axis=0)
    bounds = float(min(low, np.nanmin(rewards))), float(max(high, np.nanmax(rewards)))
    return Evaluation(
        len(log.rows),
        dict(log.left_out),
        float(reached @ (np.nansum(rewards, axis=0) / np.maximum(counts, 1))),
        list(base.features),
        list(_values(terms, counts.tolist(), np.asarray(reached, float).tolist(), bounds)),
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


def _of_played(table: Floats, rounds: Rounds, position: int) -> Floats:
    return table[np.arange(len(table)), rounds.played[:, position]]


def _fixed(arm: str, rounds: Rounds, means: list[Floats], marginal: bool) -> Iterator[_Score]:
    column = np.array([menu.index(arm) if arm in menu else -1 for menu in rounds.menus])
    # Lower down, a probability given the positions above says nothing of the rankings that had
    # this arm among them.
    for at, own in enumerate(means if marginal else means[:1]):
        weights = (rounds.played[:, at] == column) * rounds.inverse[:, at]
        yield _Score(weights, own[np.arange(len(own)), column], column >= 0)


def _scores(
    player: Uniform | ModelPlayer, rounds: Rounds, means: list[Floats], marginal: bool
) -> Iterator[_Score]:
    left, rows = player.playable(rounds).copy(), np.arange(len(rounds.rows))
    arms, weights = left.sum(axis=1), np.ones(len(rows))
    for at, (own, chances) in enumerate(zip(means, player.marginals(rounds), strict=False)):
        if marginal or at == 0:
            weights = _of_played(chances, rounds, at) * rounds.inverse[:, at]
        else:
            left[rows, rounds.played[:, at - 1]] = False
            given_above = player.chances(rounds, left)
            weights = weights * _of_played(given_above, rounds, at) * rounds.inverse[:, at]
        yield _Score(weights, (chances * own).sum(axis=1), arms > at)


def _values(
    terms: Mapping[tuple[str, str, int], list[Floats]],
    counts: list[int],
    reached: list[float],
    bounds: tuple[float, float],
) -> Iterator[Value]:
    """Each policy's value in each position that has rewards, and then in the whole ranking."""
    by_policy: dict[tuple[str, str], list[Value]] = defaultdict(list)
    for (policy, kind, at), parts in terms.items():
        if counts[at]:
            weights, rewards, residuals, predicted = np.hstack(parts)
            columns = {"rewards": rewards, "residuals": residuals, "predicted": predicted}
            value = value_of(policy, kind, weights=weights, **columns, bounds=bounds)
            if value.rows < counts[at]:
                value.warnings.append(ONLY_WHERE_ELIGIBLE)
            value.position = at + 1 if len(counts) > 1 else None
            by_policy[policy, kind].append(value)
    shares = [share for share, count in zip(reached, counts, strict=True) if count]
    for (_, kind), values in by_policy.items():
        yield from values
        if kind != "arm" and len(counts) > 1:
            yield total_of(values, shares)
