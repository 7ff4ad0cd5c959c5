"""Regret with 16 local clients ÷ regret through one worker: `python -m benchmarks.herding`.

Both decide with `decide()` and a `ModelStore`, on a simulated clock. The worker counts its own
pulls at once. A client decides one row at a time, and hears of all pulls only from snapshots.
"""

import argparse
from collections import Counter, deque

import numpy as np

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Decisions
from armstream.decide.decide import decide
from armstream.decide.store import ModelStore
from armstream.engine.learn.trainer import SNAPSHOT_MS
from armstream.formats.snapshots import Snapshot, Snapshots
from armstream.formats.stored import pack
from armstream.formats.updates import Opened, Update
from armstream.model import Model
from armstream.offline.simulation.run import as_batch
from armstream.results.books.ledger import Ledger
from armstream_producers.worlds import WORLDS, World
from armstream_schemas.experiment_file import parse_experiment

NAME = "raced"
CLIENTS, STEP_MS, WINDOW_MS = 16, 20, 1_000
WORLD_OF = {"thompson": "a", "ucb": "a", "kl-ucb": "a"}  # The others play `smooth`.


class Game:
    """One run: a learner that publishes snapshots, and the processes that decide from them."""

    def __init__(self, world: World, policy: str, seed: int, *, local: bool) -> None:
        self._world, self._seed, self._local = world, seed, local
        self._entry = Entry.of(NAME, parse_experiment(NAME, world.experiment(policy=policy)))
        self._learner, self._snapshots = Model(self._entry.experiment), Snapshots()
        catalog = Catalog()
        catalog.entries[NAME] = self._entry
        self._stores = [ModelStore(catalog, self._snapshots) for _ in range(CLIENTS)]
        self._rng = np.random.default_rng(seed)

    def regret(self, rounds: int, rate: int) -> float:
        regret, size = 0.0, max(rate * STEP_MS // 1_000, 1)
        windows: deque[tuple[list[str], np.ndarray, np.ndarray]] = deque()
        for step, start in enumerate(range(0, rounds, size)):
            now, numbers = step * STEP_MS, np.arange(start, start + size)
            if now % SNAPSHOT_MS == 0:
                self._publish(step, now, start)
            made = self._decide(numbers, step, now)
            arms = [arm for it in made for arm in it.arms]
            feedback = self._world.play(self._seed, numbers, arms)
            regret += float((feedback.best_mean - feedback.mean).sum())
            self._learner.opened(Counter(arms), now)
            windows.append((arms, np.concatenate([it.encoded for it in made]), feedback.reward))
            if now >= WINDOW_MS:
                self._learner.closed(*windows.popleft(), [now - WINDOW_MS] * size)
        return regret

    def _publish(self, step: int, now: int, decisions: int) -> None:
        heading = self._entry.terms.lineage, 1 + now // SNAPSHOT_MS, now, 0, {0: step}
        model = self._learner.dump()
        self._snapshots.latest[NAME] = Snapshot(*heading, model, pack(Ledger()), decisions)

    def _decide(self, numbers: np.ndarray, step: int, now: int) -> list[Decisions]:
        entry = self._entry
        contexts = as_batch(entry, self._world.contexts(self._seed, numbers), len(numbers))
        if not self._local:
            decisions = decide(entry, contexts, self._stores[0].get(entry).model, now, self._rng)
            pulls = Counter(decisions.arms)
            opened = Opened(now, pulls, pulls)
            self._stores[0].add_pulls(Update(NAME, entry.terms.lineage, 0, step + 1, opened))
            return [decisions]
        made = []
        for row, client in enumerate(self._rng.integers(CLIENTS, size=len(numbers))):
            loaded, one = self._stores[client].get(entry), contexts.pick([row])
            made.append(decide(entry, one, loaded.model, now, self._rng, crowd=loaded.crowd(1)))
        return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", nargs="+", default=["thompson", "ucb", "kernel-ucb"])
    parser.add_argument("--rates", nargs="+", type=int, default=[200, 2_000], help="a second")
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    print("| Policy | Decisions a second | Worker | Local | Ratio |\n|---|--:|--:|--:|--:|")
    for policy in options.policies:
        world = WORLDS[WORLD_OF.get(policy, "smooth")]()
        for rate in options.rates:
            worker, local = (
                [
                    Game(world, policy, seed, local=local).regret(options.rounds, rate)
                    for seed in range(options.runs)
                ]
                for local in (False, True)
            )
            cells = (
                f"{np.mean(it):,.0f} ± {np.std(it) / np.sqrt(max(len(it) - 1, 1)):.0f}"
                for it in (worker, local)
            )
            ratio = np.mean(local) / np.mean(worker)
            print(f"| `{policy}` | {rate:,} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
