"""What each call to a model costs, in µs of CPU: `python -m benchmarks.model_speed [POLICY...]`."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import cycle

import msgspec
import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.policies import ContextualPolicy
from armstream_schemas.experiment_file import parse_experiment
from armstream_schemas.resolve import policy_class
from testkit.policies import fixed_list_policies

ROWS, FEW, CROWD = 2_000, 25, 256


def microseconds(call: Callable[[], object]) -> float:
    """The best of several short runs, since other programs only ever add to the time."""
    best = float("inf")
    for _ in range(12):
        calls, start = 0, time.thread_time()
        until = time.perf_counter() + 0.005
        while time.perf_counter() < until:
            call()
            calls += 1
        best = min(best, (time.thread_time() - start) / calls)
    return best * 1e6


def costs(policy: str) -> Iterator[tuple[str, float]]:
    rng = np.random.default_rng(0)
    names = [f"x{i}" for i in range(8 * issubclass(policy_class(policy), ContextualPolicy))]
    contexts = [
        msgspec.json.encode(dict(zip(names, row, strict=True)))
        for row in rng.random((ROWS, len(names))).round(4).tolist()
    ]
    settings = {"policy": policy, "features": {name: {"min": 0, "max": 1} for name in names}}
    ten, twenty = (
        parse_experiment("x", {**settings, "arms": [f"arm{i}" for i in range(n)]}) for n in (10, 20)
    )
    model, wide = Model(ten), Model(twenty)
    x, times = model.encode(contexts, 0)[0], [0] * ROWS
    for learner in (wide, model) * 20:
        arms, rewards = learner.draw(Offers(x), 0, rng).arms, np.floor(rng.random(ROWS) + 0.1)
        learner.closed(Shown.of(ten, arms, x, rewards, times))
    one, few, pulls, state = contexts[:1], x[:FEW], Counter(arms[:FEW]), model.dump()
    offers = cycle(
        [[rng.permutation(twenty.arm_names)[:5].tolist() for _ in x] for _ in range(10)],
    )

    def decide_own_offers() -> None:
        wide.closed(Shown.of(twenty, arms[:1], x[:1], rewards[:1], [0]))
        wide.draw(Offers(x, next(offers)), 0, rng)

    def load_and_decide() -> None:
        model.load(state)
        model.draw(Offers(few), 0, rng)

    for name, rows, call in [
        ("one row", 1, lambda: model.draw(Offers(model.encode(one, 0)[0]), 0, rng, CROWD)),
        ("encode/row", ROWS, lambda: model.encode(contexts, 0)),
        ("decide/row", ROWS, lambda: model.draw(Offers(x), 0, rng)),
        (
            "closed/row",
            ROWS,
            lambda: model.closed(Shown.of(model.experiment, arms, x, rewards, times)),
        ),
        ("5 of 20/row", ROWS, decide_own_offers),
        ("Model()", 1, lambda: Model(ten, state)),
        ("load", 1, lambda: model.load(state)),
        (f"+decide {FEW}", 1, load_and_decide),
        ("opened", 1, lambda: model.opened(pulls, 0)),
        (
            f"closed {FEW}",
            1,
            lambda: model.closed(
                Shown.of(model.experiment, arms[:FEW], few, rewards[:FEW], times[:FEW])
            ),
        ),
        ("dump", 1, model.dump),
    ]:
        yield name, microseconds(call) / rows


if __name__ == "__main__":
    table = {policy: dict(costs(policy)) for policy in sys.argv[1:] or fixed_list_policies()}
    print(" " * 12, *(f"{policy:>14}" for policy in table))
    for name in next(iter(table.values())):
        print(f"{name:12}", *(f"{column[name]:14,.2f}" for column in table.values()))
