"""How much one step may do, so that its transaction ends in time and fits in memory."""

from typing import NamedTuple


class Budget(NamedTuple):
    """A bound on the input that a step takes, and separately on the windows that it closes."""

    rows: int = 25_000
    # In bytes, once decompressed.
    size: int = 16 * 1024 * 1024


class OverBudget(Exception):
    """A small batch asked for far more output than its budget. Take less of it."""
