"""A model for each item: its regret, and what a million items cost.

    python -m benchmarks.items regret --data FOLDER    # the folder that has upworthy.csv
    python -m benchmarks.items engine                  # with no broker
    python -m benchmarks.items worker                  # it starts one

The constants were checked on Upworthy's even-numbered tests and on seeds from 100. These tables
use the odd-numbered tests and seeds from 0. It fails if a target is missed.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.items import cost, regret, worker
from benchmarks.items.regret import churn, high_rates, prices, stories

_FEW, _MANY = 10_000, 1_000_000


def problems(data):
    """Each with its target, if it has one, and its runs for each seed that is asked for."""
    tests = regret.upworthy(data)[1::2]
    shifted = {"reward": {"range": [-0.5, 1]}}
    return {
        "Upworthy, 2,000 impressions": (stories(tests, 2_000), 0.97, 1),
        "Upworthy, 20,000 impressions": (stories(tests, 20_000), 0.88, 1),
        "20,000 products, mixed": (prices("mixed"), 0.72, 1),
        "20,000 products, unrelated": (prices("unrelated"), 1.0, 1),
        "4,000 products, alike": (prices("alike", 4_000, 200_000), None, 1),
        "4,000 mixed, range from -0.5": (prices("mixed", 4_000, 200_000, **shifted), None, 1),
        "200 items that convert at about 80%": (high_rates(200, 1_000), None, 1),
        "Long: 30 Upworthy tests of 200,000": (stories(tests[::30], 200_000), None, 1),
        "Long: 20 mixed products of 150,000": (prices("mixed", 20, 3_000_000, 10_000), None, 2),
        "No items: 2 arms": (churn(2, 2, 100_000, 0.03), None, 10),
        "No items: 5 arms": (churn(5, 5, 50_000, 0.03), None, 10),
        "No items: 300 arms that churn": (churn(300, 30, 100_000, 0.03), None, 2),
        "No items: 1,000 arms": (churn(1_000, 1_000, 100_000, 0.05), None, 1),
    }


def regrets(data, seeds, only):
    print("| World | Runs | Regret ÷ `thompson` | Worst run ÷ its worst | Target |")
    print("|---|--:|--:|--:|--:|")
    for name, (problem, target, runs) in problems(data).items():
        if only.lower() in name.lower():
            ours, theirs = (
                np.array([regret.regret(it, problem, seed) for seed in range(runs * seeds)])
                for it in (regret.Pooled, regret.Apart if problem.items > 1 else regret.Plain)
            )
            ratio, worst = ours.sum() / theirs.sum(), ours.max() / theirs.max()
            print(f"| {name} | {len(ours)} | {ratio:.2f} | {worst:.2f} | {target or ''} |")
            if target and ratio > target:
                yield name


def costs():
    runs = [(0, ""), *((items, skew) for skew in ("even", "Zipf") for items in (_FEW, _MANY))]
    print("| Live items | Traffic | µs a round | Published, MB/s | Resident, MB | Peak, MB |")
    print("|--:|---|--:|--:|--:|--:|")
    found = {}
    for run in runs:
        # A process for each, so that its memory is its own.
        with ProcessPoolExecutor(1) as pool:
            it = found[run] = pool.submit(cost.measure, *run).result()
        figures = [f"{it.microseconds:.1f}", *(f"{size / 1e6:,.2f}" for size in it[1:])]
        print(f"| {run[0]:,} | {run[1]} | {' | '.join(figures)} |")
    for skew in ("even", "Zipf"):
        few, many = found[_FEW, skew], found[_MANY, skew]
        size = (many.resident_bytes - few.resident_bytes) / (_MANY - _FEW)
        speed = found[0, ""].microseconds / many.microseconds
        published = many.published_bytes_a_second / few.published_bytes_a_second
        print(f"\n{skew}: {size:.0f} bytes an item; {speed:.2f} of plain Thompson's throughput;")
        print(f"{published:.2f} of the bytes published at {_FEW:,} items")
        if size > 300 or speed < 1 / 3 or published > 2:
            yield f"the cost under {skew} traffic"


def workers(runs):
    print("| Live items | Rounds per CPU second | ÷ plain | Resident, MB | CPU seconds to start |")
    print("|--:|--:|--:|--:|--:|")
    found = worker.measure([0, _FEW, _MANY], runs)
    for items, (speed, size, start) in found.items():
        ratio = speed / found[0].speed
        print(f"| {items:,} | {speed:,.0f} | {ratio:.2f} | {size / 1e6:.0f} | {start:.1f} |")
    size = (found[_MANY].resident_bytes - found[_FEW].resident_bytes) / (_MANY - _FEW)
    print(f"\n{size:.0f} bytes an item")
    if size > 300 or found[_MANY].speed < found[0].speed / 3:
        yield "the cost in a worker"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["regret", "engine", "worker"])
    parser.add_argument("--data", type=Path, help="the folder that has upworthy.csv")
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--only", default="", help="the worlds whose names hold this")
    options = parser.parse_args()
    if options.measure == "regret" and not options.data:
        parser.error("regret needs --data")
    measures = {
        "regret": regrets(options.data, options.runs, options.only),
        "engine": costs(),
        "worker": workers(options.runs),
    }
    if missed := list(measures[options.measure]):
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
