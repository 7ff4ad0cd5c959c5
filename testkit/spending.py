"""A shop whose coupons cost money, played by local clients and a learner on a simulated clock.

Each client has a `ModelStore` of its own, which follows the learner's snapshots.
"""

from collections import Counter, deque
from typing import NamedTuple

import msgspec
import numpy as np

from armstream.decide.catalog import Catalog
from armstream.decide.columns import Contexts
from armstream.decide.decide import decide
from armstream.decide.store import ModelStore
from armstream.engine.learn.trainer import Trainer
from armstream.formats.snapshots import Snapshots
from armstream.formats.updates import TEACHING, Closed, Hints, Opened, Update
from armstream_schemas import parse_experiment

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
MIDNIGHT = 20_000 * DAY


class Market(NamedTuple):
    """A row is a kind of shopper, and a column an arm. A sale earns 1, and costs its discount."""

    chances: list
    discounts: list

    def best_value(self, at_most):
        """The most that any policy earns for a decision at this mean cost, by duality."""
        chances = np.array(self.chances)
        prices = np.linspace(0, 2, 20_001)[:, None, None]
        gains = (chances - prices * chances * self.discounts).max(axis=2).mean(axis=1)
        return float((gains + prices.ravel() * at_most).min())


PLAIN = Market([[0.20, 0.30, 0.36]], [[0, 2, 5]])
# The last kind buys anyway and has a large basket, so that its discounts are dear.
SEGMENTED = Market(
    [[0.10, 0.30, 0.36], [0.20, 0.24, 0.45], [0.40, 0.50, 0.55]], [[0, 1, 2], [0, 2, 4], [0, 6, 12]]
)


class Step(NamedTuple):
    """`value` is the expected sales of a step's decisions, and `cost` what they really cost."""

    time: int
    decisions: int
    value: float
    cost: float


class Coupons:
    """A window lasts `late` steps of `step_ms`. Clients hear of a snapshot after each step."""

    def __init__(self, market, seed=0, clients=1, step_ms=MINUTE, late=1, **definition):
        self.market, self.step_ms, self.late, self.now = market, step_ms, late, MIDNIGHT
        self.catalog, self.snapshots = Catalog(), Snapshots()
        self.trainer = None
        self.apply(**definition)
        self.stores = [ModelStore(self.catalog, self.snapshots) for _ in range(clients)]
        self.is_cut_off = False
        self.steps, self.decisions = [], []
        self._rng, self._open, self._ids = np.random.default_rng(seed), deque(), 0

    def apply(self, limit=None, **definition):
        kinds = len(self.market.chances)
        given = {"arms": list("abcdef"[: len(self.market.chances[0])])}
        given["metrics"] = {"discount": limit or {}}
        given["features"] = {"kind": list(range(kinds))} if kinds > 1 else {}
        self.catalog.apply(b"e", msgspec.json.encode(parse_experiment("e", given | definition)))
        self.entry = self.catalog.entries["e"]
        self.trainer = self.trainer or Trainer(self.entry, None)
        self.trainer.entry = self.entry
        self.trainer.model.configure(self.entry.experiment)

    def play(self, counts):
        """Make so many decisions in each step, and return those steps."""
        first = len(self.steps)
        for count in counts:
            parts = self._rng.multinomial(count, np.full(len(self.stores), 1 / len(self.stores)))
            made = [self._decide(*pair) for pair in zip(self.stores, parts, strict=True) if pair[1]]
            if made:
                self._serve(made)
            self.now += self.step_ms
            self._report()
            while self._open and self._open[0].times[0] + self.late * self.step_ms < self.now:
                self._tell(closed=self._open.popleft())
            if not self.is_cut_off:
                self.snapshots.latest["e"] = self.trainer.snapshot(self.now)[0]
        return self.steps[first:]

    def _decide(self, store, count):
        loaded, blank = store.get(self.entry), [None] * count
        kinds = self._rng.integers(len(self.market.chances), size=count)
        ids = [str(self._ids + row) for row in range(count)]
        self._ids += count
        features = [b'{"kind":%d}' % kind for kind in kinds.tolist()]
        items = ["hat"] * count if self.entry.experiment.per_item else []
        contexts = Contexts("e", ids, features, blank, blank, blank, items)
        crowd = loaded.crowd(int(count))
        decisions = decide(self.entry, contexts, loaded.model, self.now, self._rng, crowd=crowd)
        loaded.model.spending.served(Counter(decisions.arms), self.now)
        return decisions, kinds

    def _serve(self, made):
        arms = [arm for decisions, _ in made for arm in decisions.arms]
        reasons = [reason for decisions, _ in made for reason in decisions.reasons]
        features = b"".join(decisions.encoded.tobytes() for decisions, _ in made)
        cells = np.concatenate([kinds for _, kinds in made]), [ord(arm) - ord("a") for arm in arms]
        chances, count = np.array(self.market.chances)[cells], len(arms)
        sales = (self._rng.random(count) < chances).astype(float)
        costs = sales * np.array(self.market.discounts)[cells]
        self.steps.append(Step(self.now, count, chances.sum(), costs.sum()))
        self.decisions += [decisions for decisions, _ in made]
        teaching = Counter(arm for arm, why in zip(arms, reasons, strict=True) if why in TEACHING)
        opened = Opened(self.now, Counter(arms), teaching)
        if features:
            opened.arms, opened.features = arms, features
        self._tell(opened=opened)
        closed = Closed(arms, reasons, ["rewarded"] * count, sales.tolist(), [self.now] * count)
        closed.delays, closed.features = [None] * count, features
        closed.metrics = {"discount": costs.tobytes()}
        closed.items = ["hat"] * count if self.entry.experiment.per_item else []
        self._open.append(closed)

    def _report(self):
        """Sales come evenly through their window, and the learner hears of each one's cost."""
        arms, changes, times = [], [], []
        for closed in self._open:
            costs = np.frombuffer(closed.metrics["discount"])
            age = (self.now - closed.times[0]) // self.step_ms - 1
            rows = np.flatnonzero(costs * (np.arange(len(costs)) % (self.late + 1) == age))
            arms += [closed.arms[row] for row in rows]
            changes += costs[rows].tolist()
            times += closed.times[: len(rows)]
        if arms:
            self._tell(costs={"discount": Hints(arms, changes, times)})

    def _tell(self, **news):
        offset = self.trainer.offset
        self.trainer.take(
            offset, Update("e", self.entry.terms.lineage, 0, offset, **news), self.now
        )


def day_and_night(decisions, steps, peak_hour=15):
    """A day's decisions in each step. The busiest hour has nine times the quietest one's."""
    shape = 1 + 0.8 * np.cos(2 * np.pi * (np.arange(steps) / steps - peak_hour / 24))
    return (decisions / steps * shape).round().astype(int).tolist()


def totals(steps):
    """The decisions, the value and the cost of some steps."""
    return np.array(steps)[:, 1:].sum(axis=0).tolist()
