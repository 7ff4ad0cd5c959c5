"""Regret with `notice_changes` on, as a share of that with it off, in steady and moving worlds.

Both meet the same luck. They are the same run until the first alarm, and all sudden changes come
midway, so what runs have in common is played once.
"""

import copy
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from armstream_producers.worlds import pick_world
from benchmarks.moving.play import Game

GRADUAL = ("day-night", "trend")


class Case(NamedTuple):
    """A world, and the changes to lay over it. None stands for no change."""

    world: str
    changes: tuple
    seeds: int
    rounds: int = 400_000
    batch: int = 500
    late: int = 1


class Pair(NamedTuple):
    on: float
    off: float
    # The best arm's traffic in the last fifth, as a share of that in the fifth before the change.
    back: float
    # The changes that were told of single arms.
    told: int


def measure(case):
    """Yields a row of the table for each change."""
    pairs = {change: [] for change in case.changes}
    for seed in range(case.seeds):
        steady = pick_world(world=case.world)
        first_half = None
        for change in case.changes:
            world = steady.moving(change, case.rounds, seed) if change else steady
            if change in GRADUAL:
                start = _game(world, case, seed)
            else:
                first_half = first_half or _game(steady, case, seed).play_to(case.rounds // 2)
                start = first_half
            pairs[change].append(_pair(start, world, case, seed))
    for change, runs in pairs.items():
        on, off, back, told = np.array(runs).T
        ratio = on.sum() / off.sum()
        error = np.std(on - ratio * off, ddof=1) / np.sqrt(len(on)) / off.mean()
        traffic = f"{back.mean():.0%}, least {back.min():.0%}" if change == "outage" else ""
        yield (
            f"| {case.world} | {change or 'steady'} | {case.rounds:,} | {case.batch:,} | "
            f"{case.late} | {case.seeds} | {on.mean():,.0f} | {off.mean():,.0f} | "
            f"{ratio:.2f} ± {error:.2f} | {traffic} | {told.mean():.2f} |"
        )


def _game(world, case, seed, **settings):
    return Game(world, seed, case.batch, case.late, ledger=False, **settings)


def _pair(start, world, case, seed):
    on = _fork(start, world).play_to(case.rounds)
    if not _has_noticed(on):
        off = on
    elif _has_noticed(start):
        off = _game(world, case, seed, notice_changes=False).play_to(case.rounds)
    else:
        off = _fork(start, world)
        off.model.configure(replace(off.experiment, notice_changes=False))
        off.play_to(case.rounds)
    back = 1.0
    if world.change and world.change.kind == "outage":
        pulls = np.array([batch.get(world.arms[world.change.best], 0) for batch in on.pulls])
        half, fifth = len(pulls) // 2, len(pulls) // 5
        back = pulls[-fifth:].sum() / max(pulls[half - fifth : half].sum(), 1)
    told = sum(change.arm is not None for change in on.model.changes)
    return Pair(on.regret, off.regret, back, told)


def _has_noticed(game):
    return game.model.has_alarmed or game.model.changes


def _fork(game, world):
    # The records of past batches are never changed, so they need no deep copy.
    shared = {id(game.world): world, id(game.entry): game.entry}
    shared |= {id(past): list(past) for past in (game.pulls, game.regrets)}
    return copy.deepcopy(game, shared)
