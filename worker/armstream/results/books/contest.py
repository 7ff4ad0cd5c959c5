"""The evidence on which arm is best: each busy arm against every other, on randomised outcomes.

Lifetime means cannot tell. An arm that leads gets its outcomes later than the others, at other
hours, and in other contexts. So outcomes are gathered into blocks, and within a block each counts
for `weight / probability`, where the weight belongs to the pair of arms. Both arms' means are then
over the same moments and the same contexts, in whatever order the outcomes come.

The weight is large where both arms have many outcomes in the block. An outcome is left out of the
counts for its own weight, or its draw would decide how much it counts.
"""

import math
from collections.abc import Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from armstream.formats.updates import ID_BUCKETS, Closed
from armstream.policies.actions import ActionSpace
from armstream.policies.arrays import Floats, Indices
from armstream.policies.shapes import why_no_one_winner
from armstream_schemas import Experiment

ERROR_RATE = 0.01
# A block has a tenth of the outcomes so far, within these bounds. A large batch is cut up.
_SMALLEST_BLOCK, _USUAL_BLOCK, _LARGEST_BLOCK = 50, 1_000, 2_500
# Waiting outcomes travel in every snapshot, so a block also ends once its offers list so many arms.
_MOST_OFFERED = 2_000
# An arm's recent share is of about so many outcomes.
_RECENT_OUTCOMES = 2_000
# An arm is a candidate while its recent share is this part of the busiest arm's, and forgets its
# evidence below it. Under `goal: winner`, the runner-up has a share without having earned it.
_CANDIDATE_SHARE = {"reward": 0.05, "winner": 0.3}
_MOST_CANDIDATES, _MOST_PAIRS = 10, 2_000
# The interval is tightest when the variance is some multiple of this many rewards' worth.
_TUNED_FOR = 25
# Where no id returns, the variance across buckets of ids is up to this much too large by chance.
_BUCKET_NOISE = 0.35
_LEAST_PROBABILITY = 1e-9
# A waiting reward is scaled but not yet clipped, and must fit in a float32.
_LARGEST = 1e30

_ROW = np.dtype([("arm", "<i2"), ("reward", "<f4"), ("probability", "<f4"), ("bucket", "u1")])


class Pairs(NamedTuple):
    """A candidate's weighted sums against each arm, itself included. Rewards are in [0, 1]."""

    own_weight: Floats
    own_reward: Floats
    # The weight that the arm's outcomes should have had by now, less what they have.
    own_missing: Floats
    rival_weight: Floats
    rival_reward: Floats
    rival_missing: Floats
    # Of the difference: from the pair's own rewards, and if they were spread like all the others.
    variance: Floats
    pooled_variance: Floats
    # What was clipped off each side's rewards.
    own_excess: Floats
    rival_excess: Floats


class _Side(NamedTuple):
    """One arm's sums in a block. In all but `draws`, a term is divided by its probability."""

    draws: Floats
    # Of a 1 for every outcome, and for each whose reward is known.
    every: Floats
    known: Floats
    reward: Floats
    excess: Floats
    squared_errors: Floats
    squared_known: Floats


class Gaps(NamedTuple):
    """A candidate's and each rival's mean over what they have in common, scaled to [0, 1].

    Their true difference is within `radius` of the measured one at every look. The radius is
    infinite, and the means are NaN, until both arms have an outcome.
    """

    own: Floats
    rival: Floats
    radius: Floats
    # How much further ahead the rival is in rewards as they were sent.
    clipped_off: Floats


class Contest(Struct, omit_defaults=True):
    """Its size is bounded, as only a few arms are candidates for the best."""

    # Names, or numbers of the parts of a range of actions. Everything else goes by their places.
    arms: list[str] = []
    shares: bytes = b""
    candidates: list[int] = []
    # A row for each candidate: its `Pairs`, its scores by bucket of ids, and their sum of squares.
    table: bytes = b""
    # The count, sum and sum of squares of the rewards in all blocks.
    moments: tuple[int, float, float] = 0, 0.0, 0.0
    # The next block's outcomes. Their offers are listed once any of them has one.
    waiting: bytes = b""
    offers: list[list[str] | None] = []

    def record(self, closed: Closed, experiment: Experiment) -> None:
        """Take in the outcomes that were randomised, and add a block if there are enough.

        A `mixed` outcome counts for its first arm. Visitors who return are mixed more often under
        a rare arm, so leaving them out would take them from that arm alone.
        """
        if not closed.probabilities or why_no_one_winner(experiment):
            return
        rows, offers = self._randomised(closed, experiment)
        if offers or self.offers:
            earlier = self.offers or [None] * (len(self.waiting) // _ROW.itemsize)
            self.offers = [*earlier, *(offers or [None] * len(rows))]
        self.waiting += rows.tobytes()
        rows = np.frombuffer(self.waiting, _ROW)
        is_full = len(rows) >= min(max(self.moments[0] // 10, _SMALLEST_BLOCK), _USUAL_BLOCK)
        if is_full or sum(map(len, filter(None, self.offers))) > _MOST_OFFERED:
            outside = experiment.out_of_date(closed.times[-1])
            is_in_date = np.array([arm not in outside for arm in self.arms])
            size = math.ceil(len(rows) / math.ceil(len(rows) / _LARGEST_BLOCK))
            for start in range(0, len(rows), size):
                block = slice(start, start + size)
                self._follow_traffic(rows["arm"][block], experiment)
                self._add_block(rows[block], self.offers[block], is_in_date)
            self.waiting, self.offers = b"", []

    def places_of(self, arms: list[str]) -> list[int]:
        """Each arm's place, or -1 if it has none."""
        return list(map(self._places().get, arms, repeat(-1)))

    def recent_shares(self) -> Floats:
        return np.frombuffer(self.shares)

    def gaps(self, candidate: int) -> Gaps:
        row = self._table()[self.candidates.index(candidate)]
        pairs = Pairs(*row[: -ID_BUCKETS - 1].reshape(len(Pairs._fields), -1))
        count, total, squares = self.moments
        spread = squares / count - (total / count) ** 2 if count else 0
        # An arm that is seldom drawn for some contexts may not have met them yet. It then lacks
        # weight, and the rewards that it has not had could be any.
        unseen = spread * (np.maximum(pairs.own_missing, pairs.rival_missing).clip(0) / 2) ** 2
        variance = np.maximum(pairs.variance, pairs.pooled_variance) * _repetition(row)
        tuning = _TUNED_FOR * (squares / total if total else 1) ** 2
        variance = np.maximum(variance, unseen) + tuning
        # Robbins's normal mixture boundary, with the error shared among the arms.
        limit = np.sqrt(variance * np.log(variance / tuning * (len(self.arms) / ERROR_RATE) ** 2))
        with np.errstate(divide="ignore", invalid="ignore"):
            own, rival = (
                pairs.own_reward / pairs.own_weight,
                pairs.rival_reward / pairs.rival_weight,
            )
            radius = limit / np.minimum(pairs.own_weight, pairs.rival_weight)
            excess = pairs.rival_excess / pairs.rival_weight - pairs.own_excess / pairs.own_weight
        return Gaps(own, rival, radius, excess)

    def _randomised(
        self, closed: Closed, experiment: Experiment
    ) -> tuple[np.ndarray, list[list[str] | None]]:
        """The outcomes whose arm the policy drew by chance, and their offers."""
        low, high = experiment.reward.bounds
        scaled = ((closed.shown_rewards() - low) / (high - low)).clip(-_LARGEST, _LARGEST)
        rows = np.empty(len(scaled), _ROW)
        rows["reward"], rows["bucket"] = scaled, np.frombuffer(closed.id_buckets, np.uint8)
        rows["probability"] = np.frombuffer(closed.probabilities, np.float32)
        if experiment.actions:
            space = ActionSpace(experiment)
            self._follow_arms(list(map(str, range(space.part_count))))
            rows["arm"], volumes = space.parts_of(np.frombuffer(closed.actions, np.float32))
            rows["probability"] *= volumes
            is_drawn = np.ones(len(rows), bool)
        else:
            self._follow_arms(experiment.arm_names)
            rows["arm"] = np.fromiter(self.places_of(closed.arms), np.intp, len(rows))
            is_drawn = (rows["arm"] >= 0) & (rows["probability"] < 1)
        if closed.reasons.count("policy") < len(rows):
            is_drawn &= np.array(closed.reasons, object) == "policy"
        if is_drawn.all():
            return rows, closed.offers
        return rows.compress(is_drawn), list(compress(closed.offers, is_drawn))

    def _places(self) -> dict[str, int]:
        return dict(zip(self.arms, range(len(self.arms)), strict=True))

    def _table(self) -> Floats:
        width = len(Pairs._fields) * len(self.arms) + ID_BUCKETS + 1
        return np.frombuffer(self.table).reshape(len(self.candidates), width)

    def _follow_arms(self, arms: list[str]) -> None:
        """Keep the sums of the arms that stay. The few waiting outcomes are dropped."""
        if arms == self.arms:
            return
        # A new arm takes its sums from a column of zeros, which is added last.
        sources, table = self.places_of(arms), self._table()
        pairs = table[:, : -ID_BUCKETS - 1].reshape(len(table), len(Pairs._fields), len(self.arms))
        pairs = np.pad(pairs, [(0, 0), (0, 0), (0, 1)])[:, :, sources]
        kept = [at for at, place in enumerate(self.candidates) if place in sources]
        kept = kept[: _room_for_candidates(arms)]
        self.table = b"".join(
            pairs[at].tobytes() + table[at, -ID_BUCKETS - 1 :].tobytes() for at in kept
        )
        self.candidates = [sources.index(self.candidates[at]) for at in kept]
        self.shares = np.append(self.recent_shares(), 0)[sources].tobytes()
        self.arms, self.waiting, self.offers = list(arms), b"", []

    def _follow_traffic(self, drawn: Indices, experiment: Experiment) -> None:
        """Update the recent shares, and with them the candidates."""
        pace = len(drawn) / (len(drawn) + min(self.moments[0], _RECENT_OUTCOMES))
        latest = np.bincount(drawn, minlength=len(self.arms)) / len(drawn)
        shares = (1 - pace) * self.recent_shares() + pace * latest
        self.shares = shares.tobytes()
        [busy] = np.nonzero(shares >= _CANDIDATE_SHARE[experiment.goal] * shares.max())
        # Where there is no room for all, a candidate gives way only to an arm twice as busy.
        shares[self.candidates] *= 2
        busiest = busy[np.argsort(-shares[busy], kind="stable")[: _room_for_candidates(self.arms)]]
        if set(chosen := busiest.tolist()) != set(self.candidates):
            table = self._table()
            rows = dict(zip(self.candidates, map(bytes, table), strict=True))
            self.table = b"".join(rows.get(place, bytes(8 * table.shape[1])) for place in chosen)
            self.candidates = chosen

    def _add_block(
        self, rows: np.ndarray, offers: Sequence[list[str] | None], is_in_date: np.ndarray
    ) -> None:
        drawn, is_known = rows["arm"].astype(np.intp), ~np.isnan(rows["reward"])
        sent = np.where(is_known, rows["reward"], 0).astype(float)
        rewards = sent.clip(0, 1)
        count, total, squares = self.moments
        count, total = count + int(is_known.sum()), total + float(rewards.sum())
        self.moments = count, total, squares + float(rewards @ rewards)
        errors = is_known * (rewards - total / max(count, 1))
        spread = errors @ errors / max(is_known.sum(), 1)
        inverse = 1 / np.maximum(rows["probability"].astype(float), _LEAST_PROBABILITY)
        known = inverse * is_known
        amounts = np.ones(len(rows)), inverse, known, known * rewards, known * (sent - rewards)
        columns = np.array([*amounts, (known * errors) ** 2, known**2])
        own, rival, chances = self._sums(columns, drawn, offers)
        pairs = np.stack(_weighted(_Side(*own), _Side(*rival), chances, spread), axis=1)
        pairs *= is_in_date
        added = pairs.reshape(len(pairs), -1), *self._scores(drawn, errors, rows["bucket"])
        self.table = (self._table() + np.concatenate(added, axis=1)).tobytes()

    def _scores(self, drawn: Indices, errors: Floats, buckets: np.ndarray) -> tuple[Floats, Floats]:
        """Each candidate's scores, summed by bucket of ids, and the sum of their squares.

        An outcome's score is its error, times how much more than usual the candidate was drawn.
        """
        # There is a group for each candidate, and a last one for all other arms.
        count = len(self.candidates) + 1
        group_of = np.full(len(self.arms), count - 1)
        group_of[self.candidates] = range(count - 1)
        groups = group_of[drawn]
        shares = np.bincount(groups, minlength=count)[:-1, None] / len(drawn)
        surprises = np.eye(count - 1, count) - shares
        by_id = np.bincount(groups * ID_BUCKETS + buckets, errors, count * ID_BUCKETS)
        squares = np.bincount(groups, errors**2, count)
        return surprises @ by_id.reshape(count, -1), surprises**2 @ squares[:, None]

    def _sums(
        self, columns: Floats, drawn: Indices, offers: Sequence[list[str] | None]
    ) -> tuple[Floats, Floats, Floats]:
        """Over the outcomes that had both arms on offer: each side's sums, and how many there are.

        The last two axes are the candidate and the rival.
        """
        if not any(offers):
            sums = [np.bincount(drawn, column, len(self.arms)) for column in columns]
            by_arm = np.array(sums, np.float64)
            return by_arm[:, self.candidates, None], by_arm[:, None], np.array(float(len(drawn)))
        places, on_offer = self._places(), np.zeros((len(drawn), len(self.arms) + 1))
        for row, offer in enumerate(offers):
            on_offer[row, [places.get(arm, -1) for arm in offer] if offer else slice(None)] = 1
        on_offer = on_offer[:, :-1]
        had_candidate, is_rival = on_offer.T[self.candidates], drawn[:, None] == range(len(places))
        is_own = is_rival.T[self.candidates]
        own, rival = columns[:, None] * is_own, columns[:, None] * had_candidate
        return own @ on_offer, rival @ is_rival, had_candidate @ on_offer


def _weighted(own: _Side, rival: _Side, chances: Floats, spread: float) -> Pairs:
    """One block's part of the sums. `chances` is how many of its outcomes could be either arm's."""

    def weight(own_count: Floats, rival_count: Floats) -> Floats:
        """From the two arms' counts, each with one more than the block's other outcomes have."""
        return own_count * rival_count / np.maximum((own_count + rival_count) * chances, 1)

    own_count, rival_count = own.draws, rival.draws
    of_own, of_rival = weight(own_count, rival_count + 1), weight(own_count + 1, rival_count)
    of_others = weight(own_count + 1, rival_count + 1)
    others = chances - own_count - rival_count
    due = own_count * of_own + rival_count * of_rival + others * of_others
    return Pairs(
        of_own * own.known,
        of_own * own.reward,
        due - of_own * own.every,
        of_rival * rival.known,
        of_rival * rival.reward,
        due - of_rival * rival.every,
        of_own**2 * own.squared_errors + of_rival**2 * rival.squared_errors,
        spread * (of_own**2 * own.squared_known + of_rival**2 * rival.squared_known),
        of_own * own.excess,
        of_rival * rival.excess,
    )


def _repetition(row: Floats) -> float:
    """How many times larger the variance is because ids return, and get the same draw again."""
    by_id, squares = row[-ID_BUCKETS - 1 : -1], float(row[-1])
    return max(1.0, float(by_id.var()) * ID_BUCKETS / (squares or 1) - _BUCKET_NOISE)


def _room_for_candidates(arms: list[str]) -> int:
    return min(max(_MOST_PAIRS // len(arms), 1), _MOST_CANDIDATES)
