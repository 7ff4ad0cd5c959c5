"""`evaluate` against the true values of simulated worlds, and on the Open Bandit files."""

import csv
import gzip

import msgspec
import numpy as np

from armstream.offline.evaluate.players import ModelPlayer
from armstream.offline.evaluate.replay import evaluate
from armstream.offline.evaluate.rounds import in_blocks, prepare
from armstream.offline.evaluate.setup import Question, Setup
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import Log, read_file
from armstream_producers.worlds import WORLDS
from armstream_schemas import parse_experiment
from benchmarks.estimates.play import Game
from benchmarks.estimates.tables import head, row


def coverage(runs, data):
    """How often each 95% interval covers the truth: for the arms, uniform, and a candidate."""
    head("World", "Logged by", "IPS", "Self-normalised", "Doubly robust", "Width", "Warned of")
    for name, logger, candidate, logging in [
        ("a", "uniform", "thompson", {"min_exploration": 1}),
        ("b", "uniform", "thompson", {"min_exploration": 1}),
        ("a", "thompson", "ucb", {}),
        ("b", "thompson", "ucb", {}),
        ("b", "ucb", "thompson", {"policy": "ucb"}),
        ("sleeping", "thompson", "ucb", {}),
        ("smooth", "kernel-ucb, floor 0.2", "linucb", {"min_exploration": 0.2}),
        ("smooth", "kernel-ucb", "linucb", {}),
    ]:
        world = WORLDS[name]()
        count = runs if name in ("a", "b") else 2 * runs // 5
        logs = [valued(world, seed, 5_000, candidate, **logging) for seed in range(count)]
        pairs = [pair for log in logs for pair in log if pair[0].ips]
        cells = []
        for estimator in ("ips", "snips", "dr"):
            covered = {"arm": [], "uniform": [], "candidate": []}
            for value, truth in pairs:
                found = getattr(value, estimator)
                covered[value.kind].append(found.lower <= truth <= found.upper)
            cells.append(" / ".join(f"{100 * np.mean(it):.0f}" for it in covered.values()))
        warned = np.mean([any("eligible" not in w for w in it.warnings) for it, _ in pairs])
        width = np.median([it.dr.upper - it.dr.lower for it, _ in pairs])
        row(f"`{name}`", logger, *cells, f"{width:.3f}", f"{warned:.0%}")


def valued(world, seed, rounds, candidate=None, **logging):
    """Log a world under a policy, evaluate the log, and pair each result with its true value."""
    log = Log("log", Game(world, seed, keep_log=True, **logging).play_to(rounds).rows)
    prepare(log)
    base = Setup(log, Question()).base
    chances = world.chances(seed, np.arange(rounds))[:, world.columns(base.arm_names)]
    awake = np.array([[arm in (row.arms or [arm]) for arm in base.arm_names] for row in log.rows])
    truths = [chances[awake[:, at], at].mean() for at in range(len(base.arms))]
    truths.append(chances.mean(axis=1, where=awake).mean())
    candidates = {}
    if candidate:
        candidates[candidate] = parse_experiment(
            "c", msgspec.structs.replace(base, policy=candidate)
        )
        earned, player = 0.0, ModelPlayer(candidates[candidate])
        for block in in_blocks(log.rows, base):
            columns = block.columns_of(base.arm_names)
            shares = np.take_along_axis(player.chances(block, block.offered), columns, 1)
            earned += (shares * chances[block.block]).sum(where=columns >= 0)
            player.learn(block.shown())
        truths.append(earned / rounds)
    return list(zip(evaluate(log, base, candidates).results, truths, strict=True))


def open_bandit(runs, data):
    """The uniform policy's value, and the largest difference from a plain loop over the file."""
    head("File", "IPS", "Self-normalised", "Doubly robust", "Effective rows", "Largest difference")
    for path in sorted(data.glob("obd-men-*.csv.gz")) if data else ():
        results, difference = compare_with_plain_loop(path)
        uniform = results["uniform"]
        cells = [
            f"{it.value:.4f} ({it.lower:.4f} to {it.upper:.4f})"
            for it in (uniform.ips, uniform.snips, uniform.dr)
        ]
        row(path.name, *cells, f"{uniform.effective_rows:,.0f}", f"{difference:.0e}")


def compare_with_plain_loop(path):
    """Evaluate an Open Bandit file, and work out IPS, SNIPS and effective rows again by hand."""
    log = read_file(path, Columns(arm="item_id", reward="click"))
    prepare(log)
    results = {it.policy: it for it in evaluate(log, Setup(log, Question()).base, {}).results}
    with gzip.open(path, "rt") as file:
        lines = list(csv.DictReader(file))
    items, differences = {line["item_id"] for line in lines}, []
    for policy in [*items, "uniform"]:
        earned = weights = squares = 0.0
        for line in lines:
            chance = 1 / len(items) if policy == "uniform" else policy == line["item_id"]
            weight = chance / float(line["propensity_score"])
            earned += weight * int(line["click"])
            weights += weight
            squares += weight**2
        ours = results[policy]
        differences += [
            ours.ips.value - earned / len(lines),
            ours.snips.value - earned / weights,
            ours.effective_rows / (weights**2 / squares) - 1,
        ]
    return results, max(map(abs, differences))
