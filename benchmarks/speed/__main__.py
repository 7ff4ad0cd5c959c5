"""Measure armstream's speed on a real broker, beside its peers. Prints Markdown."""

import argparse
import json
import os
import platform
import signal
import sys
import traceback
from pathlib import Path

from benchmarks.speed import sizing, targets
from benchmarks.speed.bench import Bench, progress
from benchmarks.speed.contestants import CONTESTANTS
from benchmarks.speed.measures import (
    experiments,
    idle,
    latency,
    learner,
    many,
    pending,
    propagation,
    quiet,
    restore,
    shapes,
    soak,
    sources,
    throughput,
    volume,
)
from testkit.jars import missing_tools

# The most important first.
_ORDER = (
    throughput,
    many,
    quiet,
    shapes,
    sources,
    experiments,
    latency,
    restore,
    idle,
    propagation,
    learner,
    volume,
    pending,
    soak,
)
MEASURES = {module.__name__.rpartition(".")[2]: module for module in _ORDER}
# What `--headline` measures, each at a scale of its own, and with these contestants.
_HEADLINE = {"throughput": 0.5, "many": 1, "latency": 1, "restore": 0.5, "quiet": 1}
_HEADLINE_CONTESTANTS = {
    "throughput": ["armstream", "armstream-kernel-ucb", "kafka-streams"],
    "latency": ["armstream", "kafka-streams-10ms"],
}


def main():
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the broker is stopped
    bench = Bench(options.runs, options.scale, options.contestants, options.beside)
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}. "
        f"Median (least to greatest) of {bench.runs} runs, at scale {bench.scale:g}."
    )
    with bench.cleanup:
        for name in options.only:
            results.pop(name, None)
            if options.headline:
                bench.scale = options.scale * _HEADLINE.get(name, 1)
                bench.contestants = options.contestants or _HEADLINE_CONTESTANTS.get(name)
            results |= _measure(name, bench)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    _show("targets", targets.report(results))
    _show("sizing", sizing.report(results))
    if failed := [name for name in options.only if name not in results]:
        sys.exit(f"failed: {', '.join(failed)}")


def _measure(name, bench):
    """Its figures under its name, or nothing: one failure should not cost the other measures."""
    progress(f"measuring {name}")
    try:
        figures = MEASURES[name].measure(bench)
        _show(name, MEASURES[name].report(figures))
        _show(f"{name}: targets", targets.report({name: figures}))
    except Exception:
        traceback.print_exc()
        return {}
    return {name: figures}


def _show(title, text):
    if text:
        print(f"\n### {title.capitalize()}\n\n{text}", flush=True)


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "--only",
        type=_some_of(MEASURES),
        help=f"comma-separated, of: {', '.join(MEASURES)} (default: all but soak)",
    )
    parser.add_argument(
        "--contestants",
        type=_some_of(CONTESTANTS),
        help=f"for throughput and latency; comma-separated, of: {', '.join(CONTESTANTS)}",
    )
    parser.add_argument(
        "--headline", action="store_true", help=f"only {', '.join(_HEADLINE)}, in less time"
    )
    parser.add_argument(
        "--beside",
        type=lambda folder: Path(folder).resolve(),
        help="an earlier release's folder, with its .venv, to compare latency, restore and memory",
    )
    parser.add_argument("--runs", type=int, default=3, help="measured runs (default: 3)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies sizes and durations")
    parser.add_argument(
        "--json", type=Path, help="keep every run's figures here, beside those of other measures"
    )
    options = parser.parse_args()
    usual = _HEADLINE if options.headline else MEASURES
    options.only = options.only or [name for name in usual if name != "soak"]
    if options.beside and not (options.beside / ".venv/bin/armstream").exists():
        parser.error(f"{options.beside} has no .venv/bin/armstream")
    if options.runs < 1 or not 0 < options.scale <= 10:
        parser.error("--runs must be 1 or more, and --scale above 0 and at most 10")
    if sys.platform != "linux" or missing_tools():
        parser.error("it needs Linux, Java 17 or later, and Maven")
    return options


def _some_of(known):
    def names(text):
        for name in (given := text.split(",")):
            if name not in known:
                raise argparse.ArgumentTypeError(f"no {name!r}; choose from {', '.join(known)}")
        return given

    return names


if __name__ == "__main__":
    main()
