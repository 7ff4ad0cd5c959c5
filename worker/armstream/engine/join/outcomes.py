"""Close a window: write each decision's outcome, and the learner's update."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from armstream.decide.holdout import unit_mark
from armstream.engine.chunking import metric_bytes
from armstream.engine.events import choices, keyed_events
from armstream.engine.join.settling import Result, hint, settle, settle_ranking
from armstream.engine.join.windows import Window, Windows
from armstream.engine.outbox import Outbox
from armstream.formats.chunks import Chunk, StoredColumns, Terms
from armstream.formats.updates import ID_BUCKETS, Closed
from armstream.results.books.offers import sample_offers
from armstream_schemas import Outcome
from armstream_schemas.events import PlacementOutcome

_UPDATE_BYTES_PER_ROW = 100


def close(windows: Windows, window: Window, out: Outbox, only: list[str] | None = None) -> int:
    """Write the outcomes of a window, or `only` those of some ids. Returns how many."""
    chunk, terms = window.chunk, window.chunk.terms
    if only is not None:
        out.spend(chunk.size * len(only) // len(chunk.ids))
    elif done := window.closed_early():
        only = [id for id in chunk.ids if id not in done]
    if only is None:
        ids, decisions, encoded = chunk.ids, chunk.columns(), chunk.encoded_features
    elif only:
        found = [windows.find(window, id) for id in only]
        ids, decisions = only, StoredColumns.of(decision for _, decision in found)
        encoded = chunk.features()[[index for index, _ in found]].tobytes()
    else:
        return 0
    times = (
        [chunk.time - earlier for earlier in decisions.earlier]
        if chunk.spread
        else [chunk.time] * len(ids)
    )
    events, rankings = map(window.rewards.get, ids), []
    if terms.positions > 1:
        rows = zip(events, times, decisions.rankings, strict=True)
        both = [
            settle_ranking(joined or (), time, terms, ranking or [])
            for joined, time, ranking in rows
        ]
        results, rankings = [result for result, _ in both], [placed for _, placed in both]
    else:
        silence = settle((), chunk.time, terms)
        results = [
            silence if joined is None else settle(joined, time, terms)
            for joined, time in zip(events, times, strict=True)
        ]
    _write(chunk, ids, times, decisions, results, rankings, encoded, out)
    return len(ids)


def _write(
    chunk: Chunk,
    ids: list[str],
    times: list[int],
    decisions: StoredColumns,
    results: list[Result],
    rankings: list[list[PlacementOutcome]],
    encoded: bytes,
    out: Outbox,
) -> None:
    name, terms = chunk.experiment, chunk.terms
    reasons = decisions.reasons
    settled = list(zip(*results, strict=True))
    rewards, statuses, delays, truths, mixed, metrics = settled
    weights = {metric.name: metric.weight for metric in terms.metrics if metric.weight}
    written = len(out.outcomes)
    out.outcomes += keyed_events(
        Outcome,
        ids,
        experiment=repeat(name),
        **choices(decisions.arms, decisions.probabilities, decisions.actions),
        reason=reasons,
        epoch=repeat(terms.epoch),
        model=decisions.models,
        time=times,
        features=decisions.features,
        reward=rewards,
        status=statuses,
        delay_ms=delays,
        unit=decisions.units,
        arms=decisions.offers,
        meta=decisions.metas,
        truth=truths,
        mixed=mixed,
        item=decisions.items,
        arm_features=decisions.arm_features,
        ranking=rankings,
        metrics=metrics if terms.metrics else [],
        weights=repeat(weights) if weights else [],
    )
    for status in set(statuses):
        out.count("outcomes", name, status, by=statuses.count(status))
    out.reward_delays += [delay for delay in delays if delay is not None]

    if out.needs_whole_outcomes(chunk):
        records = zip(out.outcomes[written:], reasons, strict=True)
        out.send_whole(chunk, [value or b"" for (_, value), why in records if why != "excluded"])
        return
    if "excluded" in reasons:
        # Units outside the rollout are in no mean, lift or model, so the learner hears of none.
        if not any(takes_part := [reason != "excluded" for reason in reasons]):
            return
        encoded = np.frombuffer(encoded, np.float32).reshape(len(ids), -1)[takes_part].tobytes()
        ids, times = list(compress(ids, takes_part)), list(compress(times, takes_part))
        rankings = list(compress(rankings, takes_part))
        decisions = StoredColumns._make(list(compress(column, takes_part)) for column in decisions)
        settled = [tuple(compress(column, takes_part)) for column in settled]
    _tell_learner(chunk, ids, times, decisions, settled, rankings, encoded, out)


def _tell_learner(
    chunk: Chunk,
    ids: list[str],
    times: list[int],
    decisions: StoredColumns,
    settled: list[tuple[Any, ...]],
    rankings: list[list[PlacementOutcome]],
    encoded: bytes,
    out: Outbox,
) -> None:
    """`settled` has a column for each field of the decisions' results."""
    name, terms = chunk.experiment, chunk.terms
    arms, actions = decisions.arms, decisions.actions
    items = decisions.items if any(decisions.items) else ()
    rewards, statuses, delays, truths, mixed, metrics = settled
    size = len("".join(arms).encode()) + len(encoded) + _UPDATE_BYTES_PER_ROW * len(arms)
    placed_metrics = []
    if terms.metrics:
        size += metric_bytes(terms) * len(arms)
        # The outcomes are written by now. The learner gets these in columns, which are smaller.
        for place in chain.from_iterable(rankings):
            placed_metrics.append(place.metrics)
            place.metrics = None
    sampled = sample_offers(ids, decisions.offers, decisions.arm_features)
    if items or rankings or sampled:
        size += len(msgspec.msgpack.encode((items, rankings, sampled)))
    offers = decisions.offers if out.has_contest(name) else ()
    closed = out.closed(name, terms, size + len(msgspec.msgpack.encode(offers)))
    closed.sampled_offers += [offer.after(len(closed.arms)) for offer in sampled]
    _add_draws(closed, ids, decisions.probabilities, offers)
    if items:
        # Only where the experiment is not `per_item` can some rows have none.
        closed.items += [""] * (len(closed.arms) - len(closed.items)) + [
            item or "" for item in items
        ]
    closed.rankings += rankings
    if terms.metrics:
        _add_columns(closed.metrics, metrics, terms)
        _add_columns(closed.placed_metrics, placed_metrics, terms)
    if any(mixed):
        closed.mixed += [row for row, is_mixed in enumerate(mixed, len(closed.arms)) if is_mixed]
    closed.arms += arms
    closed.reasons += decisions.reasons
    closed.statuses += statuses
    closed.rewards += rewards
    closed.times += times
    closed.delays += delays
    closed.features += encoded
    if actions[0]:
        closed.actions += np.array(
            [list(action.values()) for action in actions if action], np.float32
        ).tobytes()
    if terms.learn == "early":
        closed.hinted += [hint(result, terms) for result in zip(*settled, strict=True)]
    if terms.holdout:
        units = zip(ids, decisions.units, strict=True)
        closed.units += [unit_mark(name, unit or id) for id, unit in units]
    if any(truths):
        add_regret(closed, zip(*settled, strict=True), terms)


def _add_columns(columns: dict[str, bytes], rows: Sequence[Any], terms: Terms) -> None:
    """Append each metric's values, from rows that hold them by name."""
    for metric in terms.metrics if rows else ():
        values = np.array(list(map(itemgetter(metric.name), rows)), np.float64)
        columns[metric.name] = columns.get(metric.name, b"") + values.tobytes()


def _add_draws(
    closed: Closed,
    ids: list[str],
    probabilities: Sequence[float],
    offers: Sequence[list[str] | None],
) -> None:
    """Call this before the rows' arms are added. `offers` is empty where there is no contest."""
    if not offers:
        return
    if closed.offers or any(offers):
        closed.offers += [*repeat(None, len(closed.arms) - len(closed.offers)), *offers]
    closed.probabilities += array("f", probabilities).tobytes()
    checksums = np.fromiter(map(crc32, map(str.encode, ids)), np.uint32, len(ids))
    closed.id_buckets += (checksums % ID_BUCKETS).astype(np.uint8).tobytes()


def add_regret(closed: Closed, results: Iterable[Result], terms: Terms) -> None:
    """One outcome adds no more than the width of the reward's range, whatever its truth says."""
    low, high = terms.range or (0.0, 1.0)
    width = (high - low) * terms.positions

    def bounded(regret: float) -> float:
        return min(max(regret, -width), width)

    for reward, _, _, truth, _, _ in results:
        if truth:
            closed.truths += 1
            closed.pseudo_regret += bounded(truth.best_mean - truth.mean)
            if truth.best_reward is not None and reward is not None:
                closed.raw_regret = (closed.raw_regret or 0.0) + bounded(truth.best_reward - reward)
