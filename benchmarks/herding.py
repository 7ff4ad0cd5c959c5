"""Regret with 16 local clients ÷ regret through one worker: `python -m benchmarks.herding`.

Both decide with `decide()` and a `ModelStore`, on a simulated clock. The worker counts its own
pulls at once. A client decides one row at a time, and hears of all pulls only from snapshots.
Those are published as a learner publishes them or, with `--whole`, as the whole model each time.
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
from armstream.model import Model, Shown
from armstream.offline.simulation.run import as_batch
from armstream.results.books.ledger import Ledger
from armstream_producers.worlds import WORLDS, World
from armstream_schemas.experiment_file import parse_experiment

NAME = "raced"
CLIENTS, STEP_MS, WINDOW_MS = 16, 20, 1_000
WORLD_OF = {"thompson": "a", "ucb": "a", "kl-ucb": "a"}  # The others play `smooth`.


class Game:
    """One run: a learner that publishes snapshots, and the processes that decide from them."""

    def __init__(self, world: World, policy: str, seed: int, *, local: bool, whole: bool) -> None:
        self._whole = whole
        self._world, self._seed, self._local = world, seed, local
        self._entry = Entry.of(NAME, parse_experiment(NAME, world.experiment(policy=policy)))
        self._learner, self._snapshots = Model(self._entry.experiment), Snapshots()
        catalog = Catalog()
        catalog.entries[NAME] = self._entry
        self._stores = [ModelStore(catalog, self._snapshots) for _ in range(CLIENTS)]
        self._rng = np.random.default_rng(seed)

    def regret(self, rounds: int, rate: int) -> float:
        step_ms = max(STEP_MS, 1_000 // rate)
        regret, size, next_snapshot = 0.0, max(rate * step_ms // 1_000, 1), 0
        windows: deque[Shown] = deque()
        for step, start in enumerate(range(0, rounds, size)):
            now, numbers = step * step_ms, np.arange(start, start + size)
            if now >= next_snapshot:
                next_snapshot = now + SNAPSHOT_MS
                self._publish(step, now, start)
            made = self._decide(numbers, step, now)
            arms = [arm for it in made for arm in it.arms]
            feedback = self._world.play(self._seed, numbers, arms)
            regret += float((feedback.best_mean - feedback.mean).sum())
            self._learner.opened(Counter(arms), now)
            x = np.concatenate([decisions.encoded for decisions in made])
            windows.append(Shown.of(self._entry.experiment, arms, x, feedback.reward, [now] * size))
            if now >= WINDOW_MS:
                self._learner.closed(windows.popleft())
        return regret

    def _publish(self, step: int, now: int, decisions: int) -> None:
        heading = self._entry.terms.lineage, 1 + now // SNAPSHOT_MS, now, 0, {0: step}
        model = self._learner.dump(to_publish=not self._whole)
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
    parser.add_argument("--whole", action="store_true", help="publish no outcomes, only models")
    options = parser.parse_args()
    print("| Policy | Decisions a second | Worker | Local | Ratio |\n|---|--:|--:|--:|--:|")
    for policy in options.policies:
        world = WORLDS[WORLD_OF.get(policy, "smooth")]()
        for rate in options.rates:
            worker, local = (
                [
                    Game(world, policy, seed, local=local, whole=options.whole).regret(
                        options.rounds, rate
                    )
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
