"""Play any world through the product's `decide()`, its learner and its snapshots, with no Kafka.

>>> from armstream_producers.worlds import pick_world
>>> game = Game(pick_world(world="clicks").moving("fall", 4_000), seed=0).play_to(4_000)
>>> game.trainer.ledger.decisions, game.regret > 0
(4000, True)
"""

from collections import Counter, deque
from itertools import chain

import numpy as np

from armstream.decide.catalog import Entry
from armstream.decide.decide import decide
from armstream.decide.holdout import unit_hash
from armstream.engine.learn.trainer import Trainer, learn_from
from armstream.formats.updates import ID_BUCKETS, TEACHING, Closed, Opened, Update
from armstream.model import Model
from armstream.offline.simulation.delays import actions_of
from armstream.offline.simulation.run import as_batch, chosen_in
from armstream.results.books.ledger import is_one_choice
from armstream.results.books.offers import count_offers, sample_offers
from armstream_producers.worlds import START_MS
from armstream_schemas import parse_experiment
from armstream_schemas.events import PlacementOutcome

NAME = "game"


class Game:
    """One run. Each `batch` of decisions is one update, and its outcomes come `late` batches on.

    `settings` are added to the world's experiment. Two options trade faithfulness for speed:
    without `ledger` only the model learns, and without `snapshots` the learner's own model decides,
    where otherwise a copy does, which is opened from a snapshot after each batch.
    """

    def __init__(self, world, seed, batch=500, late=1, ledger=True, snapshots=False, **settings):
        self.world, self.seed, self.batch, self.late = world, seed, batch, late
        self.experiment = parse_experiment(NAME, world.experiment(**settings))
        self.entry = Entry.of(NAME, self.experiment)
        self.trainer = Trainer(self.entry, None)
        self.model = Model(self.experiment) if snapshots else self.trainer.model
        self.rounds, self.regret = 0, 0.0
        # For each batch: its regret, and how often each arm was shown.
        self.regrets, self.pulls = [], []
        self._keeps_ledger, self._open, self._items = ledger, deque(), {}
        self._rng = np.random.default_rng([seed, 4])

    @property
    def now(self):
        return START_MS + self.rounds * self.world.round_ms

    def play_to(self, rounds):
        while self.rounds < rounds:
            numbers = np.arange(self.rounds, min(rounds, self.rounds + self.batch))
            opened, closed = self._play(numbers)
            self._open.append(closed)
            self.rounds += len(numbers)
            self._learn(opened, self._open.popleft() if len(self._open) > self.late else None)
        return self

    def snapshot(self):
        """What `report` and `status_of` read."""
        snapshot, changed_items = self.trainer.snapshot(self.now)
        snapshot.items = self._items = self._items | changed_items
        return snapshot

    def _play(self, numbers):
        contexts = as_batch(self.entry, self.world.contexts(self.seed, numbers), len(numbers))
        if self.experiment.holdout:
            contexts.ids = [f"{self.seed}-{number}" for number in numbers.tolist()]
        decisions = decide(self.entry, contexts, self.model, self.now, self._rng)
        feedback = self.world.play(self.seed, numbers, chosen_in(decisions))
        self.regrets.append(float((feedback.best_mean - feedback.mean).sum()))
        self.regret += self.regrets[-1]
        opened = self._opened(decisions)
        self.pulls.append(opened.pulls)
        return opened, self._closed(decisions, feedback)

    def _opened(self, decisions):
        shown = decisions.shown_arms() if decisions.rankings else None
        pulls = teaching = dict(Counter(chain(*shown) if shown else decisions.arms))
        if not TEACHING.issuperset(decisions.reasons):
            rows = zip(decisions.shown_arms(), decisions.reasons, strict=True)
            teaching = dict(Counter(chain(*(arms for arms, why in rows if why in TEACHING))))
        lower = sum(pulls.values()) - decisions.count
        if self.experiment.per_item and self.experiment.any_arms:
            return Opened(self.now, {"": decisions.count + lower}, {}, lower=lower)
        offers = count_offers(decisions.contexts.arms) if is_one_choice(self.experiment) else {}
        return Opened(self.now, pulls, teaching, offers, lower)

    def _closed(self, decisions, feedback):
        contexts, count, actions = decisions.contexts, decisions.count, actions_of(decisions)
        ids = [str(self.rounds + row) for row in range(count)] if any(contexts.arms) else []
        closed = Closed(
            arms=decisions.arms,
            reasons=decisions.reasons,
            statuses=["rewarded"] * count,
            rewards=feedback.reward.tolist(),
            times=decisions.times,
            delays=[None] * count,
            features=decisions.encoded.tobytes(),
            actions=b"" if actions is None else actions.astype(np.float32).tobytes(),
            holdout=self.experiment.holdout,
            items=list(contexts.items),
            sampled_offers=sample_offers(ids, contexts.arms, contexts.arm_features),
            probabilities=np.array(decisions.probabilities, np.float32).tobytes(),
            id_buckets=(np.arange(count) % ID_BUCKETS).astype(np.uint8).tobytes(),
            offers=list(contexts.arms) if any(contexts.arms) else [],
        )
        if self.experiment.holdout:
            group = self.experiment.holdout_group or NAME
            units = zip(contexts.ids, contexts.units, strict=True)
            closed.units = [unit_hash(group, unit or id) for id, unit in units]
        if decisions.rankings:
            closed.rankings = [
                [
                    PlacementOutcome(placed.arm, placed.probability, reward)
                    for placed, reward in zip(ranking, rewards, strict=False)
                ]
                for ranking, rewards in zip(
                    decisions.rankings, feedback.by_position.tolist(), strict=True
                )
            ]
        return closed

    def _learn(self, opened, closed):
        trainer = self.trainer
        update = Update(NAME, self.entry.terms.lineage, 0, trainer.offset, opened, closed=closed)
        if self._keeps_ledger:
            trainer.take(trainer.offset, update, self.now)
        else:
            learn_from(update, trainer.model)
        if self.model is not trainer.model:
            snapshot = self.snapshot()
            self.model.load(snapshot.model)
            self.model.items.open(snapshot.items)
