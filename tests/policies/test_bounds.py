import math

import pytest

from armstream.results import bounds
from armstream_producers.worlds.plain import INSTANCE_A, INSTANCE_B
from armstream_schemas.experiment_file import parse_experiment


def experiment(policy, **settings):
    return parse_experiment("x", {"arms": ["a", "b"], "policy": policy, **settings})


def test_the_ucb_bounds_have_their_known_values():
    assert bounds.ucb_bound(100_000, INSTANCE_A) == pytest.approx(8_291, abs=1)
    assert bounds.ucb_bound(100_000, INSTANCE_B) == pytest.approx(40_679, abs=1)
    assert bounds.ucb_gap_free_bound(100_000, INSTANCE_A) == pytest.approx(9_157, abs=1)


@pytest.mark.parametrize("n", [1, 400, 1_400, 60_000])
def test_the_greedy_bounds_equal_their_sums_written_out(n):
    means, gaps, k, m = [0.9, 0.5, 0.6], [0.4, 0.3], 50, 3
    start = min(n, math.floor(math.e**2 * k * m))

    def chance(gap, t):
        u = t / (m * k * math.e)
        beta = k * u ** (-k / 10) * math.log(u) + 4 * math.e**0.5 / gap**2 * u ** (-k * gap**2 / 4)
        return k / t + (1 - k * m / t) * min(1, beta)

    later = {gap: sum(chance(gap, t) for t in range(start + 1, n + 1)) for gap in gaps}
    eq3 = start * max(gaps) + sum(gap * later[gap] for gap in gaps)
    eq7 = math.sqrt(n * sum(gap**2 * (start + later[gap]) for gap in gaps))
    assert bounds.greedy_bound(n, means, k) == pytest.approx(eq3, rel=1e-4)
    assert bounds.greedy_root_bound(n, means, k) == pytest.approx(eq7, rel=1e-4)


@pytest.mark.parametrize("policy", ["ucb", {"name": "epsilon-greedy", "k": 1_000}])
def test_a_bound_grows_slowly_over_trillions_of_rounds_and_is_zero_for_equal_arms(policy):
    early, late = (bounds.regret_bound(experiment(policy), n, [0.9, 0.8]) for n in (10**6, 10**13))
    assert early < late < 3 * early
    assert bounds.regret_bound(experiment(policy), 1_000, [0.5, 0.5]) == 0


def test_ucb_gets_the_lower_of_its_two_bounds():
    assert bounds.regret_bound(experiment("ucb"), 100_000, INSTANCE_B) < 9_158


def test_there_is_no_bound_where_the_notes_give_none():
    forgetful, timid = experiment("ucb", half_life="1h"), {"name": "epsilon-greedy", "k": 5}
    for unbounded in (experiment("thompson"), forgetful, experiment(timid)):
        assert bounds.regret_bound(unbounded, 1_000, [0.9, 0.8]) is None
