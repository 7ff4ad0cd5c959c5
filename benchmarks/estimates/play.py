"""Play a world whose truth is known, with the worker's own model and ledger."""

from collections import Counter, deque

import msgspec
import numpy as np

from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.formats.updates import Closed, Opened, Update
from armstream.model import Model, Offers, Shown
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.results.books.ledger import Ledger
from armstream.results.books.offers import count_offers
from armstream.results.judging import judge, start_tally_if_due
from armstream.results.report import report
from armstream_producers.worlds import START_MS
from armstream_schemas import parse_experiment


class Game:
    """A model and a ledger in a world. A batch is 2% of the rounds so far, and 200 at most."""

    def __init__(self, world, seed, delay=0, keep_log=False, **settings):
        self.world, self.seed, self.delay = world, seed, delay
        self.experiment = parse_experiment("game", world.experiment(**settings))
        self.model, self.ledger = Model(self.experiment), Ledger()
        self.rounds, self.regret = 0, 0.0
        self.rows = [] if keep_log else None
        self._rng = np.random.default_rng([seed, 4])
        self._open = deque()
        start_tally_if_due(self.ledger, self.model)

    def play_to(self, rounds):
        while self.rounds < rounds:
            # No batch spans a multiple of 200, where the worlds' arms and means change.
            boundary = self.rounds // 200 * 200 + 200
            end = min(rounds, boundary, self.rounds + max(1, self.rounds // 50))
            self._decide(np.arange(self.rounds, end))
            self.rounds = end
            while self._open and self._open[0][0] + self.delay <= end:
                _, closed, x, actions = self._open.popleft()
                rewards = np.array(closed.rewards)
                self.model.closed(
                    Shown.of(
                        self.model.experiment,
                        closed.arms,
                        x,
                        rewards,
                        closed.times,
                        actions=() if actions is None else actions,
                    )
                )
                self.ledger.record(Update("game", "", 0, 0, closed=closed), self.experiment)
                judge(closed, self.ledger, self.model)
        return self

    def snapshot(self):
        now = START_MS + self.rounds * self.world.round_ms
        return Snapshot("", 1, now, 0, {}, self.model.dump(), pack(self.ledger))

    def report(self):
        return report("game", self.experiment, self.snapshot())

    def _decide(self, numbers):
        count, now = len(numbers), START_MS + self.rounds * self.world.round_ms
        contexts = self.world.contexts(self.seed, numbers)
        features = list(map(msgspec.json.encode, contexts.features or [{}] * count))
        x, _ = self.model.encode(features, now)
        draw = self.model.draw(Offers(x, contexts.arms or ()), now, self._rng)
        chosen = draw.arms if draw.actions is None else draw.actions
        feedback = self.world.play(self.seed, numbers, chosen)
        self.regret += float((feedback.best_mean - feedback.mean).sum())
        pulls, rewards = dict(Counter(draw.arms)), feedback.reward.tolist()
        self.model.opened(pulls, now)
        opened = Opened(now, pulls, pulls, count_offers(contexts.arms or ()))
        self.ledger.record(Update("game", "", 0, 0, opened), self.experiment)
        actions = b"" if draw.actions is None else draw.actions.astype(np.float32).tobytes()
        closed = outcomes(draw.arms, rewards, now, features=x.tobytes(), actions=actions)
        self._open.append((numbers[-1] + 1, closed, x, draw.actions))
        if self.rows is not None:
            offered = map(tuple, contexts.arms) if contexts.arms else [None] * count
            self.rows += [
                LoggedOutcome(arm=arm, reward=reward, probability=chance, features=given, arms=arms)
                for arm, reward, chance, given, arms in zip(
                    draw.arms, rewards, draw.probabilities, features, offered, strict=True
                )
            ]


def outcomes(arms, rewards, time=START_MS, **fields):
    count = len(arms)
    usual = {"reasons": ["policy"] * count, "statuses": ["rewarded"] * count}
    usual |= {"times": [time] * count, "delays": [None] * count}
    return Closed(arms=list(arms), rewards=list(rewards), **(usual | fields))
