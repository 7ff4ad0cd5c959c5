"""Stories that come and go, each with its own headlines: one experiment, and a model an item."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from armstream_producers.worlds.base import Contexts, Floats, Integers, Numbers, World
from armstream_producers.worlds.plain import Means


class Stories(World):
    """Each of `tests` is a story, which is shown for its own rounds or else for `impressions`.

    The stories lie end to end, and `at_once` places in that line take turns, each moving on by a
    round. When all have been played they come again, as new items.

    >>> world = Stories([Means([0.1, 0.2], rounds=2), Means([0.3, 0.2, 0.1], rounds=2)], at_once=2)
    >>> world.contexts(0, range(5)).items
    ['story-0', 'story-1', 'story-0', 'story-1', 'story-2']
    """

    def __init__(
        self,
        tests: Sequence[Means],
        name: str = "stories",
        *,
        impressions: int | None = None,
        at_once: int = 20,
    ) -> None:
        self._sizes = np.array([len(test.arms) for test in tests])
        super().__init__(name, [f"h{number + 1}" for number in range(self._sizes.max())])
        self.notes = tests[0].notes
        self._offered = np.arange(len(self.arms)) < self._sizes[:, None]
        self._rates = np.zeros(self._offered.shape)
        self._rates[self._offered] = [mean for test in tests for mean in test.means or ()]
        self._ends = np.cumsum([impressions or test.rounds for test in tests])
        self.rounds = self._length = int(self._ends[-1])
        places, (each, longer) = np.arange(at_once), divmod(self._length, at_once)
        self._starts = places * each + np.minimum(places, longer)

    def experiment(self, **settings: Any) -> dict[str, Any]:
        return {"arms": "any", "per_item": True, **settings}

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        stories = self.stories(numbers)
        sizes = self._sizes[stories % len(self._sizes)].tolist()
        return Contexts(
            arms=[self.arms[:size] for size in sizes],
            items=[f"story-{story}" for story in stories.tolist()],
        )

    def stories(self, numbers: Numbers) -> Integers:
        """The story of each round."""
        lap, within = np.divmod(np.asarray(numbers, dtype=np.int64), self._length)
        step, place = np.divmod(within, len(self._starts))
        story = np.searchsorted(self._ends, self._starts[place] + step, side="right")
        return np.asarray(lap * len(self._sizes) + story)

    def rates(self, seed: int) -> Floats:
        """Each headline's click rate, (stories, arms). It is 0 where a story has fewer."""
        return self._rates

    def chances(self, seed: int, numbers: Integers) -> Floats:
        return self.rates(seed)[self.stories(numbers) % len(self._sizes)]

    def even_regrets(self, seed: int, numbers: Integers) -> Floats:
        rates = self.chances_in_force(seed, numbers)
        sizes = self._sizes[self.stories(numbers) % len(self._sizes)]
        return np.asarray(rates.max(axis=1) - rates.sum(axis=1) / sizes)


class Headlines(Stories):
    """Stories of two to six headlines and 2,000 impressions on average. Each seed has its rates."""

    def __init__(self, stories: int = 50) -> None:
        lengths = 1_000, 3_000, 2_000, 1_500, 2_500, 2_000
        tests = [Means([0] * (2 + n % 5), rounds=lengths[n % 6]) for n in range(stories)]
        super().__init__(tests, "headlines", at_once=10)

    def rates(self, seed: int) -> Floats:
        return np.asarray(self._offered * _click_rates(seed, *self._offered.shape))


@lru_cache(maxsize=4)
def _click_rates(seed: int, stories: int, arms: int) -> Floats:
    rng = np.random.default_rng([seed, 4])
    rates = 0.04 * rng.lognormal(0, 0.5, (stories, 1)) * rng.lognormal(0, 0.3, (stories, arms))
    return np.minimum(rates, 1)
