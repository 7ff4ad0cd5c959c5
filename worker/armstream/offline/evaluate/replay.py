"""What other policies would have earned on a log.

Whatever learns here is scored before it is taught: the log is taken in order of time, a block at
a time, and a model meets each block knowing only the earlier ones. So no row vouches for itself,
and the estimates stay unbiased although the logging policy was learning too.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from armstream.formats.updates import OVERRULED
from armstream.model import Model, Offers, Shown
from armstream.offline.evaluate.values import (
    NOT_EXPLORED,
    ONLY_WHERE_ELIGIBLE,
    Evaluation,
    Value,
    value_of,
)
from armstream.offline.logs.log import Log
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.policies.arrays import Floats
from armstream.results.books.ledger import scale
from armstream_schemas import Experiment

_FIRST_BLOCK = 50
_BLOCK_GROWTH = 0.05
_BLOCK_CELLS = 1_000_000


def prepare(log: Log) -> None:
    """Keep the rows that a policy drew, in order of time. Raises ArmstreamError."""
    if any(row.action for row in log.rows):
        raise log.error("has continuous actions, and evaluate compares finite arms only")
    log.drop_unusable("holdout", "locked", *OVERRULED)
    if log.rows and not any(map(_has_probabilities, log.rows)):
        raise log.error("has no logged probabilities; name their column with --probability-column")
    log.drop("no probability", lambda row: not _has_probabilities(row))
    if not log.rows:
        raise log.error("has no row that a policy drew and that has a reward")
    if all(row.time is not None for row in log.rows):
        log.rows.sort(key=lambda row: row.time or 0)


def _has_probabilities(row: LoggedOutcome) -> bool:
    return all(it.probability for it in row.ranking) if row.ranking else bool(row.probability)


def evaluate(log: Log, base: Experiment, candidates: Mapping[str, Experiment]) -> Evaluation:
    """Value each arm, the uniform policy and each candidate, on a prepared log.

    `base` is resolved and has every arm of the log. Its model is the doubly robust estimator's.
    """
    rows, names = log.rows, base.arm_names
    column = {name: at for at, name in enumerate(names)}
    played = np.array([column[row.arm] for row in rows])
    rewards = np.array([row.reward for row in rows], dtype=np.float64)
    inverse = 1 / np.array([row.probability for row in rows], dtype=np.float64)
    low, high = base.reward.bounds
    bounds = min(low, rewards.min()), max(high, rewards.max())

    # Single precision, as this has a cell for every row and arm.
    means = np.empty((len(rows), len(names)), np.float32)
    for block, model, x in walk(rows, base):
        means[block] = low + (high - low) * np.clip(model.predict(Offers(x), 0), 0, 1)
    residuals = rewards - means[np.arange(len(rows)), played]
    eligible = _eligible(rows, names)

    def value(policy: str, kind: str, choices: _Choices) -> Value:
        used = choices.possible
        result = value_of(
            policy,
            kind,
            weights=(choices.of_played * inverse)[used],
            rewards=rewards[used],
            residuals=residuals[used],
            predicted=choices.predicted[used],
            bounds=(float(bounds[0]), float(bounds[1])),
        )
        if not used.all():
            result.warnings.append(ONLY_WHERE_ELIGIBLE)
        return result

    results = [
        value(name, "arm", _Choices(1.0 * (played == at), means[:, at], eligible[:, at]))
        for at, name in enumerate(names)
    ]
    offered = eligible.sum(axis=1)
    evenly = _Choices(1 / offered, means.sum(axis=1, where=eligible) / offered, offered > 0)
    results.append(value("uniform", "uniform", evenly))
    for name, candidate in candidates.items():
        choices = _choices_of(candidate, rows, names, played, means)
        results.append(value(name, "candidate", choices))
    notes = list(log.notes)
    if len(names) > 1 and (inverse == 1).all() and (offered > 1).any():
        notes.append(NOT_EXPLORED)
    logged = float(rewards.mean())
    return Evaluation(len(rows), dict(log.left_out), logged, list(base.features), results, notes)


class _Choices(NamedTuple):
    """A policy in each row: its chance of the logged arm, its modelled reward, if it can play."""

    of_played: Floats
    predicted: Floats | np.ndarray
    possible: np.ndarray


def _choices_of(
    candidate: Experiment,
    rows: Sequence[LoggedOutcome],
    names: list[str],
    played: np.ndarray,
    means: np.ndarray,
) -> _Choices:
    """The candidate chooses among its own arms that the log has played and the row offers."""
    choices = _Choices(np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), bool))
    column = {name: at for at, name in enumerate(names)}
    playable = [name for name in names if name in candidate.arm_names]
    menus = {
        arms: playable if arms is None else list(filter(set(arms).__contains__, playable))
        for arms in {row.arms for row in rows}
    }
    for block, model, x in walk(rows, candidate):
        offered = [menus[row.arms] for row in rows[block]]
        possible = np.array(list(map(bool, offered)))
        if not possible.any():
            continue
        now = int(rows[block.start].time or 0)
        given = model.probabilities(
            Offers(x[possible], menu := list(compress(offered, possible))), now
        )
        chances = np.zeros((len(given), len(names)))
        for row, arms in enumerate(menu):
            chances[row, [column[arm] for arm in arms]] = given[row, : len(arms)]
        at = block.start + np.flatnonzero(possible)
        choices.possible[at] = True
        choices.of_played[at] = chances[np.arange(len(at)), played[at]]
        choices.predicted[at] = (chances * means[at]).sum(axis=1)
    return choices


def walk(
    rows: Sequence[LoggedOutcome], experiment: Experiment
) -> Iterator[tuple[slice, Model, np.ndarray]]:
    """Yield each block with its features and a model that has been taught the blocks before it."""
    model, known = Model(experiment), set(experiment.arm_names)
    for block in blocks(len(rows), max(_FIRST_BLOCK, _BLOCK_CELLS // max(len(known), 100))):
        part = rows[block]
        x, _ = model.encode([row.features for row in part], [int(row.time or 0) for row in part])
        yield block, model, x
        usable = [row.arm in known for row in part]
        if part := list(compress(part, usable)):
            shown = Shown.of(
                experiment,
                [row.arm for row in part],
                x[usable],
                scale(np.array([row.reward for row in part], dtype=np.float64), experiment),
                [int(row.time or 0) for row in part],
            )
            model.learn(shown)


def blocks(rows: int, most: int) -> Iterator[slice]:
    """They grow with what has been taught, up to `most` rows."""
    start = 0
    while start < rows:
        block = slice(start, start + min(most, max(_FIRST_BLOCK, int(start * _BLOCK_GROWTH))))
        yield block
        start = block.stop


def _eligible(rows: Sequence[LoggedOutcome], names: list[str]) -> np.ndarray:
    """(rows, arms): whether the row could have been given the arm."""
    menus = {arms: at for at, arms in enumerate(dict.fromkeys(row.arms for row in rows))}
    table = np.array([[arms is None or name in arms for name in names] for arms in menus])
    eligible: np.ndarray = table[[menus[row.arms] for row in rows]]
    return eligible
