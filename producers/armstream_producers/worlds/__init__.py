"""Simulated worlds, for the simulator and for traffic against a running worker.

>>> world = pick_world(world="smooth")
>>> world.experiment(policy="linucb")["arms"][:2]
['arm-0', 'arm-1']
>>> sorted(world.contexts(0, range(3)).features[0])
['x0', 'x1']
>>> feedback = world.play(0, [2, 0], ["arm-4", "arm-1"])
>>> bool((feedback.mean <= feedback.best_mean).all())
True
"""

from collections.abc import Callable
from pathlib import Path

from armstream_producers.worlds.base import START_MS, Contexts, Feedback, World
from armstream_producers.worlds.clicks import read_tests
from armstream_producers.worlds.contextual import Linear, Price, PriceGrid, Smooth
from armstream_producers.worlds.everyday import Baskets, Cards, Regulars, banners, payments
from armstream_producers.worlds.labelled import Labelled
from armstream_producers.worlds.plain import INSTANCE_A, INSTANCE_B, Means, parse_means
from armstream_producers.worlds.products import PlainShelf, Products
from armstream_producers.worlds.revenue import Coupon, Margin, Prices
from armstream_producers.worlds.stories import Headlines, Stories
from armstream_producers.worlds.variants import (
    Delayed,
    Drift,
    Mortal,
    Returning,
    Sleeping,
    Uneven,
    Weekly,
)
from armstream_schemas.errors import ArmstreamError

__all__ = [
    "START_MS",
    "WORLDS",
    "Contexts",
    "Feedback",
    "Labelled",
    "Means",
    "Stories",
    "World",
    "pick_world",
    "read_tests",
]

WORLDS: dict[str, Callable[[], World]] = {
    "a": lambda: Means(INSTANCE_A, "a", 100_000),
    "b": lambda: Means(INSTANCE_B, "b", 100_000),
    "smooth": Smooth,
    "noisy": lambda: Smooth("noisy", features=8),
    "linear": Linear,
    "price": Price,
    "price-grid": PriceGrid,
    "delayed": Delayed,
    "uneven": Uneven,
    "drift": Drift,
    "weekly": Weekly,
    "sleeping": Sleeping,
    "mortal": Mortal,
    "returning": Returning,
    "headlines": Headlines,
    "prices": Prices,
    "prices-alike": lambda: Prices("alike"),
    "prices-unrelated": lambda: Prices("unrelated"),
    "products": Products,
    "shelf": lambda: Products("shelf", positions=3),
    "shelf-plain": PlainShelf,
    "coupon": Coupon,
    "margin": Margin,
    "clicks": banners,
    "payments": payments,
    "cards": Cards,
    "baskets": Baskets,
    "regulars": Regulars,
}


def pick_world(
    *,
    means: str | None = None,
    world: str | None = None,
    data: Path | str | None = None,
    label: str | None = None,
    live: bool = False,
    per_item: bool = False,
) -> World:
    """The world that a command's options name. With `live`, it must be playable through Kafka.

    With `per_item`, `data` is a table of past tests, and each is an item of one experiment.
    """
    if per_item:
        if data is None or [means, world, label].count(None) != 3:
            raise ArmstreamError("--per-item goes with --data FILE alone: a table of past tests")
        return Stories(read_tests(data), Path(data).name)
    if [means, world, data].count(None) != 2:
        raise ArmstreamError(
            "give one of --means 0.9,0.8,0.8, --world NAME or --data FILE --label COLUMN"
        )
    if (data is None) != (label is None):
        raise ArmstreamError(
            "--data FILE and --label COLUMN (each row's class) go together; "
            "for a table of past tests, give --data FILE --per-item"
        )
    if data is not None and label is not None:
        return Labelled(data, label)
    if means is not None:
        return parse_means(means)
    if (make := WORLDS.get(str(world).lower())) is None:
        raise ArmstreamError(f"no world {world!r:.40}; there are {', '.join(WORLDS)}")
    picked = make()
    if live and not picked.live:
        raise ArmstreamError(f"the world {world!r} runs only in `armstream simulate`")
    return picked
