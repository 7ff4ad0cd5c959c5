"""Print a table of mean cumulative pseudo-regret for each group of problems."""

import argparse
import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.regret import contestants
from benchmarks.regret.problems import CACHE, GROUPS
from benchmarks.regret.race import Ours, race

_VERSIONS = " ".join(map(version, ("vowpalwabbit", "mabwiser", "river", "scikit-learn")))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.regret", description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="the folder of mushroom.csv.gz, shuttle.csv.gz and upworthy.csv",
    )
    parser.add_argument("--group", choices=GROUPS, action="append", help="default: all")
    parser.add_argument("--only", action="append", help="a contestant; default: all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--fresh", action="store_true", help="play the peers again")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("--seeds: a standard error needs 2 or more")
    for name in ("mushroom.csv.gz", "shuttle.csv.gz", "upworthy.csv"):
        if not (options.data / name).is_file():
            parser.error(f"--data: {options.data} has no {name}")
    for group in options.group or GROUPS:
        ours, peers = contestants.CONTEXTUAL, contestants.CONTEXTUAL_PEERS
        if group == "plain":
            ours, peers = contestants.PLAIN, contestants.PLAIN_PEERS
        field = {
            name: it for name, it in (peers | ours).items() if name in (options.only or [name])
        }
        results = {
            problem: play(problem, runs, field, options.fresh)
            for problem, runs in GROUPS[group](options.data, options.seeds).items()
        }
        print(f"\n{group}\n\n{table(results, list(ours), list(peers))}", flush=True)


def play(problem, runs, field, fresh):
    """Each contestant's regret in each run, under its best setting."""
    results = {}
    for name, settings in field.items():
        if contestants.world_for(name, runs[0][0]):
            print(f"{problem}: {name}", file=sys.stderr)
            tried = [
                [_regret(make, contestants.world_for(name, w), seed, fresh) for w, seed in runs]
                for make in settings
            ]
            results[name] = np.array(min(tried, key=sum))
    return results


def _regret(make, world, seed, fresh):
    if make.func is Ours:
        return race(make(world, seed), world, seed)
    path = CACHE / _VERSIONS / f"{make.func.__name__} {make.keywords}.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    key = f"{world.name} {world.rounds} {seed}"
    if fresh or key not in known:
        known[key] = race(make(world, seed), world, seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(known))
    return known[key]


def table(results, ours, peers):
    """Markdown: a row a contestant, ending in its regret over the best peer's."""
    best = {
        problem: min((regrets[peer].mean() for peer in peers if peer in regrets), default=np.nan)
        for problem, regrets in results.items()
    }
    rows = [["", *results, "÷ best peer: geometric mean", "worst"], ["---"] * (len(results) + 3)]
    for name in [*ours, *peers]:
        played = {problem: found[name] for problem, found in results.items() if name in found}
        if ratios := [regrets.mean() / best[problem] for problem, regrets in played.items()]:
            cells = [_cell(played[problem]) if problem in played else "" for problem in results]
            summary = np.exp(np.log(ratios).mean()), max(ratios)
            rows.append([name, *cells, *map(_ratio, summary)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _ratio(ratio):
    return "no peer played" if np.isnan(ratio) else f"{ratio:.2f}"


def _cell(regrets):
    mean, error = regrets.mean(), regrets.std(ddof=1) / len(regrets) ** 0.5
    digits = 1 if mean < 100 else 0
    return f"{mean:,.{digits}f} ± {error:,.{digits}f}"


if __name__ == "__main__":
    main()
