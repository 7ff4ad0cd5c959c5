"""Watches outcomes on their way to the policy, and keeps changes out of what the policy learns.

The policy goes on knowing the world as it was, and the offsets say how the world differs now. So
an arm that comes back needs no relearning. Until the first alarm, outcomes pass untouched.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress, repeat
from typing import Any

import msgspec
import numpy as np

from armstream.model.changes.columns import ArmColumns
from armstream.model.changes.offsets import Offsets, Sums
from armstream.model.changes.seen import DOWN, NoticedChange, Seen
from armstream.policies import arrays
from armstream.policies.arrays import TINY, Floats, Indices, Mask
from armstream.policies.checks import HUGE, need, need_array, need_numbers
from armstream.policies.offers import Menu, Shown
from armstream.policies.shifts import Shift, tilt
from armstream_schemas import Experiment
from armstream_schemas.times import duration_ms

# So many of the busiest arms have a column each. All the others share column 0.
WATCHED_ARMS = 32
# Outcomes are gathered until there are so many and they are due a few rewards, or up to the most.
_FEWEST_GATHERED, _REWARDS_DUE, _MOST_GATHERED = 32, 4, 500
# The feed is silent when none came of so many rewards that were due, in all and from other arms.
_SILENT_AFTER, _BESIDE_THE_BUSIEST = 25, 6
# Until there have been so many rewards, nobody knows how many are due.
_FEED_KNOWN_AFTER = 20
# The share of the traffic that probes the arms that are down. It halves after so many outcomes.
_PROBES, _PROBE_OUTCOMES = 0.01, 50_000
# Deciders should hear at once of an offset that has moved this far from the others.
_URGENT_MOVE = 0.5


class Watch(ArmColumns):
    """Its memory, and its time for each outcome, do not grow with the number of arms."""

    rows = {"gathered": 3, "due": 1, "when_paid": 1, "announced": 1}  # noqa: RUF012
    counts = ("gathered", "due")
    stored = (
        "names", "offsets", "seen", "paid", "began", "latest", "unpaid_since", "checkpoint",
        "is_silent",
    )  # fmt: skip

    # The `Sums` of the outcomes that the offsets have yet to learn from.
    gathered: Floats
    # How far the outcomes since the last reward were expected to lie from no reward.
    due: Floats
    # The offsets as of the last reward.
    when_paid: Floats
    # Each offset from the others, when `alerts` last went up.
    announced: Floats

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self.offsets, self.seen = Offsets(), Seen()
        self.names = [""]
        self._columns: dict[str, int] = {}
        # The recent outcomes of the busiest arms that have no column.
        self.waiting: dict[str, float] = {}
        # Of the rewards that were not nothing: their number, their sizes, and the squares of those.
        self.paid = np.zeros(3)
        # The time of the first gathered decision, and of the first of those before.
        self.began = self.latest = 0
        # While no reward comes: since when, and the offsets and changes as they were before.
        self.unpaid_since: int | None = None
        self.checkpoint = b""
        self.is_silent = False
        # These count the changes to the shift, and those that deciders should hear of at once.
        self.version = self.alerts = 0
        self._by_column: Floats | None = None
        self.configure(experiment)

    def configure(self, experiment: Experiment) -> None:
        self._nothing = experiment.reward.scaled(experiment.reward.default or 0)
        self._half_life = duration_ms(experiment.half_life) if experiment.half_life else None
        # The names of an item's own arms mean nothing to other items, and actions have no names.
        self._has_names = not (experiment.actions or (experiment.per_item and experiment.any_arms))

    def state(self) -> dict[str, Any]:
        return super().state() | {"waiting": [list(self.waiting), list(self.waiting.values())]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.names = msgspec.convert(self.names, list[str])
        waiting = msgspec.convert(state["waiting"], tuple[list[str], list[float]])
        self.waiting = dict(zip(*waiting, strict=True))
        need(type(self.is_silent) is bool, "silence")
        self._columns = {name: column for column, name in enumerate(self.names) if column}
        sizes = {len(self.names), len(self._columns) + 1, self.offsets.arms, self.seen.arms}
        need(sizes == {self.arms}, "number of watched arms")
        need_array(self.paid, "rewards", (3,), low=0)
        need_numbers(self.waiting.values(), "outcomes of waiting arms")
        need_numbers((self.began, self.latest, self.unpaid_since or 0), "times", low=-HUGE)
        if self.checkpoint:
            need({part.arms for part in self._checkpointed()} == {self.arms}, "checkpoint")

    @property
    def changes(self) -> Sequence[NoticedChange]:
        return tuple(self.seen.changes)

    @property
    def has_learned(self) -> bool:
        return bool(self.offsets.moments[0])

    @property
    def is_on(self) -> bool:
        """Whether there has been an alarm. Until then it changes nothing."""
        return self.offsets.alarms > 0

    # Deciding

    def shift(self, menu: Menu) -> Shift | None:
        """How each arm has moved from the others. What all arms share changes no choice."""
        if not (self.is_on and self._columns):
            return None
        log_odds, doubt, _ = self._of_cells(menu)
        return Shift(log_odds, doubt, np.broadcast_to(0.0, log_odds.shape), self.offsets.edge)

    def probes(self, menu: Menu) -> Floats | None:
        """The share of a position that each arm of a menu gets, whatever the policy says."""
        if not self.is_silent and not (self.is_on and self._deciding()[2].any()):
            return None
        if self.is_silent:
            # With no exploration, the arms that still pay could otherwise never show it.
            return np.where(menu.real, _PROBES / menu.real.sum(axis=1, keepdims=True), 0)
        shares = self._of_cells(menu)[2] * menu.real
        # Many arms without a column of their own may be down together.
        probes: Floats = shares / np.maximum(shares.sum(axis=1, keepdims=True) / _PROBES, 1)
        return probes

    def in_force(self, means: Floats, arms: Sequence[str]) -> Floats:
        """The mean rewards now, from the policy's own predictions for these arms."""
        if not self.is_on:
            return means
        offsets, nothing = self.offsets.offset[self._columns_of(arms)], np.zeros(1)
        return Shift(offsets, nothing, nothing, self.offsets.edge).move(means)[0]

    def _of_cells(self, menu: Menu) -> Floats:
        if menu.is_shared:
            one_row = self._deciding()[:, None, self._columns_of(menu.arms[0])]
            return np.broadcast_to(one_row, (3, *menu.real.shape))
        columns = np.zeros(menu.real.shape, np.intp)
        columns[menu.real] = self._columns_of(list(chain.from_iterable(menu.arms)))
        return self._deciding()[:, columns]

    def _deciding(self) -> Floats:
        """For each column: its offset from the others, the doubt in that, and its probes."""
        if self._by_column is None:
            offsets = self.offsets
            apart = offsets.offset - offsets.common
            doubt = offsets.errors_against(offsets.surest) * offsets.is_known
            probes = (apart < DOWN) * _PROBES / (1 + offsets.age / _PROBE_OUTCOMES)
            self._by_column = np.array([apart, doubt, probes])
        return self._by_column

    # Learning

    def hears(self, shown: Shown) -> bool:
        """Whether these outcomes may teach. While the feed is silent, none do until one pays."""
        if self.is_silent and (paid := self._is_paid(shown.rewards)).any():
            self.seen.end(None, int(shown.times[paid].min()), silence=True)
            self.is_silent = False
            self._changed(is_urgent=True)
        return not self.is_silent

    def learn(self, shown: Shown, predicted: Floats) -> Shown | None:
        """Compare outcomes with what the policy `predicted`, and return what it is to be taught."""
        # A user's policy may predict anything for an arm that it has not met.
        columns, predicted = self._admit(shown.arms), np.where(np.isnan(predicted), 0, predicted)
        offsets, rewards, weights = self.offsets, shown.rewards, shown.weights
        weighted, squares = weights * rewards, rewards * rewards
        offsets.moments += weights.sum(), weighted.sum(), weighted @ rewards, weighted @ squares
        known = predicted.clip(edge := offsets.edge, 1 - edge)
        expected = tilt(known, offsets.offset[columns]) if self.is_on else known
        if not np.count_nonzero(self.gathered[0]):
            self.began = int(shown.times.min())
        arms, amounts = self.arms, (weights, weighted, weights * expected)
        self.gathered += [np.bincount(columns, values, arms) for values in amounts]
        self._listen(shown, columns, predicted)
        if self.is_silent:
            return None
        outcomes, *earned_and_expected = self.gathered.sum(axis=1).tolist()
        is_due = (
            max(earned_and_expected) >= _REWARDS_DUE * offsets.spread or outcomes >= _MOST_GATHERED
        )
        if outcomes >= _FEWEST_GATHERED and is_due:
            self._step()
        return self._as_it_was(shown, known, offsets.offset[columns]) if self.is_on else shown

    def _as_it_was(self, shown: Shown, known: Floats, offsets: Floats) -> Shown:
        """The outcomes without the offsets. The further an arm has moved, the less they count."""
        expected = tilt(known, offsets).clip(TINY, 1 - TINY)
        # This is the steepest slope that keeps every reward in [0, 1].
        slope = np.minimum(known / expected, (1 - known) / (1 - expected))
        # A policy that forgets would soon know nothing of an arm whose outcomes hardly count.
        counts = 1 if self._half_life else np.minimum(2 * np.exp(-np.abs(offsets)), 1)
        rewards = (known + slope * (shown.rewards - expected)).clip(0, 1)
        return shown._replace(rewards=rewards, weights=shown.weights * counts)

    def _step(self) -> None:
        sums, offsets = Sums(*self.gathered), self.offsets
        if self._half_life and self.latest:
            offsets.fade(0.5 ** (max(self.began - self.latest, 0) / self._half_life))
        self.latest = self.began
        alarmed = self.seen.teach(offsets, self.names, sums, self.began)
        if self.is_on:
            moves = np.abs(offsets.offset - offsets.common - self.announced)
            self._changed(is_urgent=bool(alarmed.any() or moves.max() > _URGENT_MOVE))
        self.gathered[:] = 0

    def _changed(self, *, is_urgent: bool) -> None:
        self.version += 1
        self._by_column = None
        if is_urgent:
            self.alerts += 1
            self.announced[:] = self.offsets.offset - self.offsets.common

    def _listen(self, shown: Shown, columns: Indices, predicted: Floats) -> None:
        """Notice a silent feed, and then undo what its silence has done to the offsets."""
        if len(sizes := np.abs(shown.rewards[self._is_paid(shown.rewards)] - self._nothing)):
            self.paid += np.array([len(sizes), sizes.sum(), sizes @ sizes])
            self.due[:], self.unpaid_since, self.checkpoint = 0, None, b""
            return
        if self.paid[0] < _FEED_KNOWN_AFTER:
            return
        if self.unpaid_since is None:
            self.unpaid_since = int(shown.times.min())
            self.checkpoint = arrays.pack([self.offsets, self.seen])
            self.when_paid[:] = self.offsets.offset
        expected = tilt(predicted.clip(0, 1), self.when_paid[columns])
        self.due += np.bincount(
            columns, shown.weights * np.abs(expected - self._nothing), self.arms
        )
        # One arm that earns nothing is an outage. Column 0 may be many arms, so half of it counts.
        others = self.due.sum() - max(self.due[0] / 2, self.due[1:].max(initial=0))
        size = self.paid[2] / self.paid[1]
        if self.due.sum() > _SILENT_AFTER * size and others > _BESIDE_THE_BUSIEST * size:
            self.offsets, self.seen = self._checkpointed()
            self.offsets.cusums[:] = self.gathered[:] = 0
            rate = float(tilt(self.seen.rate, self.offsets.common))
            self.seen.add(NoticedChange("silent", None, self.unpaid_since, rate, self._nothing))
            self.is_silent = True
            self._changed(is_urgent=True)

    def _checkpointed(self) -> tuple[Offsets, Seen]:
        parts = Offsets(), Seen()
        for part, state in zip(parts, arrays.unpack(self.checkpoint), strict=True):
            part.restore(state)
        return parts

    def _is_paid(self, rewards: Floats) -> Mask:
        return np.abs(rewards - self._nothing) > 1e-9

    # Which arms are watched

    def _columns_of(self, arms: Sequence[str]) -> Indices:
        return np.fromiter(map(self._columns.get, arms, repeat(0)), np.intp, len(arms))

    def _admit(self, arms: list[str]) -> Indices:
        """The column of each arm, after a busy one has taken the column of an idle one."""
        columns = self._columns_of(arms)
        if not self._has_names or np.count_nonzero(columns) == len(columns):
            return columns
        fading = np.exp(-len(arms) / (10 * _MOST_GATHERED))
        waiting: Counter[str] = Counter(compress(arms, (columns == 0).tolist()))
        waiting.update({arm: count * fading for arm, count in self.waiting.items()})
        self.waiting = dict(waiting.most_common(WATCHED_ARMS))
        # An arm that is down has little traffic, and must not lose its column for that.
        apart = np.abs(self.offsets.offset - self.offsets.common)
        worth = ((self.offsets.recent + self.gathered[0]) * (1 + 100 * apart**2))[1:].tolist()
        for arm, count in list(self.waiting.items()):
            if self.arms <= WATCHED_ARMS:
                worth.append(np.inf)
                self._give_column(arm, self.arms)
            elif count > 2 * (least := min(worth)) + _FEWEST_GATHERED:
                worth[place := worth.index(least)] = np.inf
                self._give_column(arm, place + 1)
            else:
                break
        return self._columns_of(arms)

    def _give_column(self, arm: str, column: int) -> None:
        if column < self.arms:
            self.seen.end(self.names[column], self.latest)
            del self._columns[self.names[column]]
        self.names[column : column + 1] = [arm]
        self._columns[arm] = column
        del self.waiting[arm]
        for part in (self, self.offsets, self.seen):
            part.clear(column)
        if self.checkpoint:
            parts = self._checkpointed()
            for part in parts:
                part.clear(column)
            self.checkpoint = arrays.pack(parts)
        if self.is_on:
            self._changed(is_urgent=False)
