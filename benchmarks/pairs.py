"""Regret where settings and policies combine, beside an even split and the default policy.

python -m benchmarks.pairs [--table pairs|devices] [--seeds 10]
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Contexts
from armstream.decide.decide import decide
from armstream.engine.changelog import Changelog
from armstream.engine.locks import Locks
from armstream.model import Model, Shown
from armstream_schemas import parse_experiment

BATCH = 200
DEVICES = ["phone", "desktop", "tablet"]
POSITION_EFFECTS = np.array([1, 0.6, 0.4])
_FEATURES = [b'{"device": "%b"}' % device.encode() for device in DEVICES]


@dataclass(frozen=True)
class World:
    """Click rates by item, device and arm. Each spread is that of the logarithm of a factor."""

    rounds: int = 20_000
    arms: int = 8
    positions: int = 1
    items: int = 1
    devices: int = 1
    rate: float = 0.1
    # Of an arm on all items, which its size explains; of an arm on one item; and of an arm on
    # one item and device.
    shared: float = 0.0
    own: float = 0.4
    by_device: float = 0.0
    # Of one item on one device, for all arms alike.
    level_by_device: float = 0.0
    any_arms: bool = False
    units: int = 0

    def rates(self, rng):
        def factor(spread, *shape):
            return rng.lognormal(0, spread, shape)

        items, devices, arms = self.items, self.devices, self.arms
        level = self.rate * factor(0.5 * (items > 1), items, 1, 1) * factor(0.3, devices, 1)
        level = level * factor(self.level_by_device, items, devices, 1)
        sizes = np.exp(self.shared * np.linspace(-1.5, 1.5, arms))
        own = factor(self.own, items, 1, arms) * factor(self.by_device, items, devices, arms)
        return np.minimum(level * sizes * own, 0.9)

    def definition(self):
        names = [str(arm) for arm in range(self.arms)]
        definition = {"arms": "any" if self.any_arms else names, "positions": self.positions}
        if self.shared:
            definition["arms"] = [{"name": name, "features": {"size": int(name)}} for name in names]
            definition["arm_features"] = {"size": {"min": 0, "max": self.arms - 1}}
        if self.devices > 1:
            definition["features"] = {"device": DEVICES[: self.devices]}
        return definition | {"per_item": self.items > 1, "lock": "1h" if self.units else None}


def play(world, seed, item_for_each_device=False, **settings):
    """Regret, over that of an even split. Ten items are shown at a time, and then never again."""
    entry = Entry.of("e", parse_experiment("e", world.definition() | settings))
    model, catalog = Model(entry.experiment), Catalog()
    catalog.entries["e"] = entry
    locks = Locks(Changelog({}, serial=0), catalog)
    luck, rng = np.random.default_rng([seed, 1]), np.random.default_rng([seed, 2])
    rates, effects = world.rates(luck), POSITION_EFFECTS[: world.positions]
    offer = [str(arm) for arm in range(world.arms)] if world.any_arms else None
    regret = even = 0.0
    for start in range(0, world.rounds, BATCH):
        live = min(world.items, 10)
        items = start * (world.items // live) // world.rounds * live + luck.integers(
            live, size=BATCH
        )
        devices, blank = luck.integers(world.devices, size=BATCH), [None] * BATCH
        keys = items * len(DEVICES) + devices * item_for_each_device
        units = list(map(str, luck.integers(world.units or 1, size=BATCH)))
        features = [_FEATURES[device] for device in devices]
        contexts = Contexts(
            "e", units, features, [offer] * BATCH, units, blank, list(map(str, keys))
        )
        now = start * 1_000
        decisions = decide(entry, contexts, model, now, rng)
        if world.units:
            locks.release(now)
            locks.apply(entry, decisions, model, now, rng)
        arms, here = np.array(decisions.shown_arms(), int), rates[items, devices]
        means = np.take_along_axis(here, arms, axis=1) * effects
        best = (-np.sort(-here, axis=1)[:, : world.positions] @ effects).sum()
        regret, even = regret + best - means.sum(), even + best - here.mean(1).sum() * effects.sum()
        shown = Shown.of(
            entry.experiment,
            list(map(str, arms.ravel())),
            decisions.encoded,
            (luck.random(means.shape) < means).ravel(),
            [now] * BATCH,
            items=contexts.items,
            sizes=[world.positions] * BATCH,
        )
        model.learn(shown)
    return regret / even


_COUNTS = ["thompson", "epsilon-greedy", "ucb", "kl-ucb"]
_CONTEXTUAL = ["kernel-ucb", "linucb", "ucb-tree"]
_RANKING = World(positions=3)
_STORIES = World(rounds=40_000, arms=4, items=20)
PAIRS = {
    "positions": (_RANKING, _COUNTS),
    "positions, features": (replace(_RANKING, devices=2, by_device=0.4), _CONTEXTUAL),
    "positions, arms: any": (replace(_RANKING, any_arms=True), _COUNTS),
    "arms: any": (World(any_arms=True), _COUNTS[1:]),
    "per_item": (_STORIES, _COUNTS[1:]),
    "per_item, positions": (replace(_STORIES, arms=6, positions=2), _COUNTS[1:]),
    "per_item, features": (replace(_STORIES, devices=2, by_device=0.3), _COUNTS[1:]),
    "per_item, arm_features": (replace(_STORIES, arms=8, shared=0.3, own=0.2), []),
    "lock, positions": (replace(_RANKING, units=5_000), ["thompson"]),
    "lock, arm_features": (World(shared=0.3, own=0.2, units=5_000), []),
}
_HEADLINES = World(rounds=60_000, arms=3, items=20, devices=2, rate=0.06, any_arms=True)
DEVICE_WORLDS = {
    "no effect": replace(_HEADLINES, own=0.4),
    "half of the differences": replace(_HEADLINES, own=0.28, by_device=0.28),
    "all of the differences": replace(_HEADLINES, own=0, by_device=0.4),
    "half, and each story's level": replace(
        _HEADLINES, own=0.28, by_device=0.28, level_by_device=0.3, devices=3
    ),
}


def cell(values):
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.2f}"


def pairs(seeds):
    for name, (world, policies) in PAIRS.items():
        default = parse_experiment("e", world.definition()).policy_name
        cells = [
            f"{policy} {cell([play(world, seed, policy=policy) for seed in seeds])}"
            for policy in [default, *policies]
        ]
        print(f"{name}: {'; '.join(cells)}", flush=True)


def devices(seeds):
    for name, world in DEVICE_WORLDS.items():
        feature = np.array([play(world, seed) for seed in seeds])
        apart = np.array([play(world, seed, True, features={}) for seed in seeds])
        ratio = cell(1 + (feature - apart) / apart.mean())
        print(f"{name}: feature {cell(feature)}; an item each {cell(apart)}; ÷ {ratio}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=["pairs", "devices"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100, help="those below were tuned on")
    options = parser.parse_args()
    for table in pairs, devices:
        if options.table in (None, table.__name__):
            table(range(options.first_seed, options.first_seed + options.seeds))
