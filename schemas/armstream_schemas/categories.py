"""The numbers that stand for categories in encoded rows, which adding a category never changes.

The categories that a model began with are numbered from 0, and the next number stands for any
value that is not listed. Added categories come after that. So pending decisions, samples and items'
rows that were encoded before an addition mean the same after it.
"""

from collections.abc import Iterable

# The categories that were added since a model began, by a path such as "features.country".
Added = dict[str, list[str | int]]


class Extended(list[str | int]):
    """A list of categories, of which the model began with only the first `first`."""

    def __init__(self, categories: Iterable[str | int], first: int) -> None:
        super().__init__(categories)
        self.first = first


def first_count(categories: list[str | int]) -> int:
    """How many of them the model began with. It is also the code of an unlisted value."""
    return categories.first if isinstance(categories, Extended) else len(categories)


def category_codes(categories: list[str | int]) -> list[int]:
    """The code of each category.

    >>> category_codes(["books", "games"]), category_codes(Extended(["books", "games", "toys"], 2))
    ([0, 1], [0, 1, 3])
    """
    first = first_count(categories)
    return [*range(first), *range(first + 1, len(categories) + 1)]
