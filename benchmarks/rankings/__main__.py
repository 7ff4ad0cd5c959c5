"""Print the regret and the CPU of arms with features, and of rankings, beside Vowpal Wabbit's."""

import argparse

from benchmarks.rankings import regret, speed

TABLES = {
    "features": lambda seeds: regret.beside_peer(1, seeds),
    "ranking": lambda seeds: regret.beside_peer(3, seeds),
    "long": regret.long_horizon,
    "speed": lambda seeds: speed.table(),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rankings", description=__doc__)
    parser.add_argument("--table", choices=TABLES, action="append", help="default: all")
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds: give 1 or more")
    for name in options.table or TABLES:
        print(f"\n{TABLES[name](options.seeds)}", flush=True)


if __name__ == "__main__":
    main()
