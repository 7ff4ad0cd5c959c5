"""Regret beside Vowpal Wabbit's, tuned for each world, and regret over a long horizon."""

import hashlib
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.rankings.players import Armstream, VowpalWabbit, regrets
from benchmarks.rankings.worlds import REPORTED, TUNING

_HERE = Path(__file__).parent
_CACHE = _HERE.parents[1] / ".cache" / "rankings"
_LEARNING = ["-l 0.5", "-l 2", "-l 0.1", "--coin"]
_EXPLORING = [f"--squarecb --gamma_scale {it}" for it in (100, 10, 1000, 10000)] + [
    "--epsilon 0.05"
]


def beside_peer(positions, seeds):
    rows = [
        f"| {positions} of 30 | armstream | Vowpal Wabbit | Ratio | Worst seed | Its setting |",
        "|---|--:|--:|--:|--:|---|",
    ]
    ratios = []
    for name, world in REPORTED.items():
        setting = _best_setting(world, positions)
        theirs = np.array([_peer(world, seed, positions, setting) for seed in range(seeds)])
        ours = np.array([regrets(world, Armstream, seed, positions).sum() for seed in range(seeds)])
        ratios.append(ours.mean() / theirs.mean())
        rows.append(
            f"| {name} | {ours.mean():,.0f} | {theirs.mean():,.0f} | {ratios[-1]:.2f} "
            f"| {max(ours / theirs):.2f} | `{setting}` |"
        )
    return "\n".join([*rows, f"| Geometric mean | | | {np.exp(np.log(ratios).mean()):.2f} | | |"])


def long_horizon(seeds, rounds=100_000):
    """Arms stay, so regret should keep falling towards what the floor of 1% costs."""
    rows = [
        f"| Regret ÷ an even split's, {rounds:,} rounds | First fifth | Last | Worst last |",
        "|---|--:|--:|--:|",
    ]
    for name in ("small shop", "rare clicks", "names by context", "names alone"):
        world = replace(TUNING[name], rounds=rounds, batch=1_000, churn=0)
        shares = np.array([_share_lost(world, seed) for seed in range(100, 100 + seeds)])
        first, last = shares.mean(axis=0)[[0, -1]]
        rows.append(f"| {name} | {first:.3f} | {last:.3f} | {shares[:, -1].max():.3f} |")
    return "\n".join(rows)


def _share_lost(world, seed):
    """In each fifth of a run."""
    start = next(world.batches(np.random.default_rng([seed, 2]))).chances
    even = np.sum(start.max(axis=1) - start.mean(axis=1))
    return regrets(world, Armstream, seed, 1).reshape(5, -1).mean(axis=1) / even


def _best_setting(world, positions):
    """Its learning rate and then its exploration, on a seed that is also reported."""

    def regret(exploring, learning):
        return _peer(world, 0, positions, f"{exploring} {learning}")

    learning = min(_LEARNING, key=lambda it: regret(_EXPLORING[0], it))
    return f"{min(_EXPLORING, key=lambda it: regret(it, learning))} {learning}"


def _peer(world, seed, positions, setting):
    """Its runs are slow, so they are kept for as long as the worlds and players stay the same."""
    code = [(_HERE / name).read_text() for name in ("worlds.py", "players.py")]
    run = repr((code, version("vowpalwabbit"), world, seed, positions, setting))
    path = _CACHE / hashlib.sha256(run.encode()).hexdigest()
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(str(regrets(world, VowpalWabbit, seed, positions, setting).sum()))
    return float(path.read_text())
