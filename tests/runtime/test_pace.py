import pytest

from armstream.engine.budget import Budget
from armstream.runtime.pace import FULL, STEP_SECONDS, Pace

COMMIT_SECONDS = 2.5


def settle(
    pace, step_per_row=0.0, commit_per_row=0.0, throttle_per_row=0.0, step=0.001, commit=0.001
):
    """The rows of a step, after many on a backlog."""
    for _ in range(30):
        rows = pace.budget.rows
        seconds = step + rows * step_per_row, commit + rows * commit_per_row
        pace.committed(pace.budget, *seconds, throttle=rows * throttle_per_row)
    return pace.budget.rows


def test_quick_steps_grow_to_the_full_budget():
    pace = Pace(COMMIT_SECONDS)
    assert pace.budget.rows < 1_000
    settle(pace, step_per_row=12e-6)
    assert pace.budget == FULL


def test_steps_fit_a_slow_cpu_and_grow_back():
    pace = Pace(COMMIT_SECONDS)
    assert STEP_SECONDS / 2 < 0.01 * settle(pace, step_per_row=0.01) <= STEP_SECONDS
    assert settle(pace) == FULL.rows


@pytest.mark.parametrize(
    ("cost", "seconds"), [("throttle_per_row", 0.02), ("commit_per_row", 0.002)]
)
def test_steps_fit_a_quota_and_a_slow_network(cost, seconds):
    rows = settle(Pace(COMMIT_SECONDS), **{cost: seconds})
    assert COMMIT_SECONDS / 2 < seconds * rows <= COMMIT_SECONDS


def test_a_cost_that_no_size_changes_does_not_shrink_steps_to_nothing():
    assert settle(Pace(COMMIT_SECONDS), step=5) > 20
    assert settle(Pace(COMMIT_SECONDS), commit=5) > 150


@pytest.mark.parametrize("work", [Budget(100, 1_000), Budget(2, 100_000)])
def test_after_a_failure_the_budget_is_less_than_what_was_tried(work):
    pace = Pace(COMMIT_SECONDS)
    pace.failed(work)
    assert pace.budget.rows < work.rows or pace.budget.size < work.size
    for _ in range(10):
        pace.failed(pace.budget)
    assert pace.budget.rows == 1
