"""Combine a decision's rewards, and write its outcome and the learner's update."""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from armstream.decide.holdout import unit_hash
from armstream.engine.ingest.decoding import Signal
from armstream.engine.join.windows import Window
from armstream.engine.outbox import Outbox, encode_json
from armstream.formats.chunks import Chunk, Row, Terms
from armstream.formats.updates import Closed
from armstream_schemas import Outcome, Truth
from armstream_schemas.events import Status

# The combined reward, the status, the delay of the first reward, and the truth.
Result = tuple[float | None, Status, int | None, Truth | None]

_COMBINE: dict[str, Callable[[list[float]], float]] = {
    "first": lambda rewards: rewards[0],
    "last": lambda rewards: rewards[-1],
    "sum": sum,
    "max": max,
}
_by_time = attrgetter("time")
_UPDATE_BYTES_PER_ROW = 100


def settle(signals: Sequence[Signal], chunk: Chunk) -> Result:
    """What a decision comes to. Signals count in the order of their times, then of arrival."""
    if len(signals) == 1 and (it := signals[0]).reward is not None and it.shown is None:
        # The usual case, in half the time.
        return it.reward, "rewarded", it.time - chunk.time if it.time > chunk.time else 0, it.truth
    rewards: list[float] = []
    shown = delay = truth = None
    for signal in sorted(signals, key=_by_time):
        if signal.reward is not None:
            if not rewards:
                delay = max(signal.time - chunk.time, 0)
            rewards.append(signal.reward)
        if signal.shown is not None:
            shown = signal.shown
        truth = signal.truth or truth
    if rewards:
        reward = _COMBINE[chunk.terms.combine](rewards)
        return reward, "not_shown" if shown is False else "rewarded", delay, truth
    if shown is False or (shown is None and chunk.terms.needs_shown):
        return None, "not_shown", None, truth
    return chunk.terms.default, "defaulted", None, truth


def hint(result: Result, terms: Terms) -> float:
    """Under `learn: early`: the reward so far, scaled to [0, 1]."""
    reward, status, _, _ = result
    if reward is None or status != "rewarded":
        return 0.0
    low, high = terms.range or (0.0, 1.0)
    return min(max((reward - low) / (high - low), 0.0), 1.0)


def close(window: Window, out: Outbox, only: list[str] | None = None) -> int:
    """Write the outcomes of a window, or `only` those of some ids. Returns how many."""
    chunk = window.chunk
    if only is None and (done := window.closed_early()):
        only = [id for id in chunk.ids if id not in done]
    if only is None:
        ids, rows, features = chunk.ids, chunk.rows(), chunk.encoded_features
    elif only:
        found = [window.find(id) for id in only]
        ids, rows = only, [row for _, row in found]
        features = chunk.features()[[index for index, _ in found]].tobytes()
    else:
        return 0
    silence, signals = settle((), chunk), window.signals
    results = [settle(signals[id], chunk) if id in signals else silence for id in ids]
    _write(chunk, ids, rows, results, out)
    _tell_learner(chunk, ids, rows, results, features, out)
    return len(ids)


def _write(
    chunk: Chunk, ids: list[str], rows: list[Row], results: list[Result], out: Outbox
) -> None:
    # One event is filled in again and again: building each with keywords takes twice as long.
    it = Outcome(**chunk.heading, reward=None, status="defaulted")
    append = out.outcomes.append
    for id, row, result in zip(ids, rows, results, strict=True):
        it.id, it.reason, it.model = id, row.reason, row.model
        if row.action:
            it.action, it.density = row.action, row.probability
        else:
            it.arm, it.probability = row.arm, row.probability
        it.features, it.unit, it.arms, it.meta = row.features, row.unit, row.arms, row.meta
        it.reward, it.status, it.delay_ms, it.truth = result
        append((id.encode(), encode_json(it)))


def _tell_learner(
    chunk: Chunk,
    ids: list[str],
    rows: list[Row],
    results: list[Result],
    features: bytes,
    out: Outbox,
) -> None:
    name, terms = chunk.experiment, chunk.terms
    arms = [row.arm for row in rows]
    rewards, statuses, delays, truths = zip(*results, strict=True)
    size = len("".join(arms).encode()) + len(features) + _UPDATE_BYTES_PER_ROW * len(arms)
    closed = out.closed(name, terms, size)
    closed.arms += arms
    closed.reasons += [row.reason for row in rows]
    closed.statuses += statuses
    closed.rewards += rewards
    closed.times += [chunk.time] * len(arms)
    closed.delays += delays
    closed.features += features
    if rows[0].action:
        actions = [list(row.action.values()) for row in rows if row.action]
        closed.actions += np.array(actions, np.float32).tobytes()
    if terms.learn == "early":
        closed.hinted += [hint(result, terms) for result in results]
    if terms.holdout:
        closed.units += [unit_hash(name, row.unit or id) for id, row in zip(ids, rows, strict=True)]
    if any(truths):
        _add_regret(closed, results)
    for status, count in Counter(statuses).items():
        out.count("outcomes", name, status, by=count)
    out.reward_delays += [delay for delay in delays if delay is not None]


def _add_regret(closed: Closed, results: list[Result]) -> None:
    for reward, _, _, truth in results:
        if truth:
            closed.truths += 1
            closed.pseudo_regret += truth.best_mean - truth.mean
            if truth.best_reward is not None and reward is not None:
                closed.raw_regret = (closed.raw_regret or 0.0) + truth.best_reward - reward
