"""What holds for every installed policy, in every shape of experiment that it accepts.

Every check in every case takes minutes. So a check marked `in_turn` takes its main cases, and
if it is quick its own share of the others. Set ARMSTREAM_EVERY_CASE=1 to run them all.
"""

import doctest
import gc
import inspect
import os
import tracemalloc
import zlib
from collections import Counter, defaultdict
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest

from armstream.model import Model, Offers
from armstream.model import offers as offers_module
from armstream.model.dumps import FORMAT
from armstream.policies.arrays import pack, unpack
from armstream_schemas import ArmstreamError, limits
from armstream_schemas.resolve import policy_class, policy_names
from tests.policies.player import FEATURES, POLICIES, Player, placed, share

RATES = {"a": 0.3, "b": 0.5, "c": 0.45}
SHELF_RATES = {"a": 0.2, "b": 0.3, "c": 0.7, "d": 0.3}
SHELF = {arm: {"price": price, "brand": arm} for price, arm in enumerate(SHELF_RATES)}
SETTINGS = "any", "items", "context", "described", "ranked"
SHAPES = [shape for size in range(6) for shape in combinations(SETTINGS, size)]


class Case(NamedTuple):
    policy: str
    shape: tuple[str, ...]

    def __str__(self):
        return f"{self.policy}: {' '.join(self.shape) or 'plain'}"

    def player(self, arms="abc", features=FEATURES, **settings):
        shape = {"features": features if "context" in self.shape else {}}
        if "described" in self.shape:
            shape["arm_features"] = {"price": {"min": 0, "max": 9}, "brand": {"buckets": 200}}
        if "ranked" in self.shape:
            shape["positions"] = 3 if "described" in self.shape and "items" not in self.shape else 2
        shape |= {"any_arms": "any" in self.shape, "per_item": "items" in self.shape}
        return Player(self.policy, arms, **shape, **settings)

    def shelf(self, **settings):
        features = {"device": ["phone", "desktop"], "hour": {"cycle": "1d"}}
        player = self.player(SHELF, features, **{"min_exploration": 0.01} | settings)
        player.round_ms = 0
        return player

    @property
    def patience(self):
        """How many times the usual data it needs. Epsilon-greedy starts at random for long."""
        return 30 if self.policy == "epsilon-greedy" else 1

    def is_allowed(self):
        """A name that stands for another policy in this shape is checked as that other."""
        try:
            return self.player().experiment.policy_name == self.policy
        except ArmstreamError:
            return False

    @property
    def is_declared(self):
        """Whether the model counts pulls and outcomes for one list of arms."""
        return self.policy in POLICIES and not {"any", "items"} & set(self.shape)


CASES = [Case(policy, shape) for policy in policy_names() for shape in SHAPES]
CASES = list(filter(Case.is_allowed, CASES))
ON_A_LIST = [Case(policy, ("context",)) for policy in POLICIES]
_OFFER_SHAPES = [
    "any",
    "ranked",
    "any ranked",
    "any context",
    "context ranked",
    "items",
    "any items",
    "items ranked",
    "any items context",
    "any context described",
    "any context described ranked",
    "any items context described ranked",
]
ON_OFFERS = [
    case for case in CASES if case.policy not in POLICIES and " ".join(case.shape) in _OFFER_SHAPES
]
_STEP = 48
every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_policy = pytest.mark.parametrize("policy", policy_names())


def in_turn(main, where=lambda case: True, is_slow=False):
    """Check the `main` cases and, unless that is slow, some others `where` the check applies."""

    def mark(test):
        others = [case for case in CASES if case not in main and where(case)]
        if not os.environ.get("ARMSTREAM_EVERY_CASE"):
            start = zlib.crc32(test.__name__.encode()) % min(_STEP, len(others))
            others = [] if is_slow else others[start::_STEP]
        return pytest.mark.parametrize("case", main + others, ids=str)(test)

    return mark


@cache
def _training(case, **settings):
    player = case.shelf(**settings)
    rounds = 30 * case.patience
    player.play(SHELF_RATES, rounds, rounds, [{"device": "phone"}], SHELF)
    return player.model.dump()


def trained(case, **settings):
    player = case.shelf(**settings)
    player.model.load(_training(case, **settings))
    return player


class EvenPoints:
    """Fills the unit cube more evenly than chance would, so frequencies can be held to less."""

    def random(self, shape):
        return np.outer(np.arange(shape[0]), np.sqrt([2, 3, 5])[: shape[1]]) % 1


def test_every_policy_and_every_shape_is_checked():
    policies, shapes = map(set, zip(*CASES, strict=True))
    plain = {"epsilon-greedy", "kl-ucb", "thompson", "ucb"}
    assert set(POLICIES) >= plain | {"kernel-ucb", "linucb", "ucb-tree"}
    assert policies == set(policy_names()) >= {"pooled-thompson", "squarecb"}
    assert shapes == set(SHAPES)


@every_policy
def test_its_example_runs(policy):
    found = doctest.testmod(inspect.getmodule(policy_class(policy)))
    assert found.attempted
    assert not found.failed


@every_policy
def test_an_unknown_option_is_refused_by_name(policy):
    with pytest.raises(ArmstreamError, match="no option 'greed'"):
        Player({"name": policy, "greed": 1})


@in_turn(ON_A_LIST)
def test_contexts_are_spread_evenly_before_any_outcome(case):
    player = case.player()
    for _ in range(4):
        draw = player.decide(player.visitors(2_500))
        np.testing.assert_allclose(draw.probabilities, np.full(2_500, 1 / 3), rtol=1e-6)
        assert min(Counter(draw.arms).values()) > 750


@in_turn(ON_A_LIST)
@pytest.mark.parametrize("reward", [0, 1])
def test_one_equal_outcome_each_does_not_send_a_burst_to_one_arm(case, reward):
    player = case.player()
    player.teach(dict.fromkeys("abc", reward), 1)
    arms = player.decide(player.visitors(1_000)).arms
    assert all(0.1 < share(arm, arms) < 0.6 for arm in "abc")


@in_turn(ON_A_LIST)
@pytest.mark.parametrize("each", [1, 30, 500])
def test_the_order_of_the_arms_changes_no_probability(case, each):
    listed, turned = case.player("abc"), case.player("cab")
    for player in (listed, turned):
        player.teach(RATES, each)
    assert turned.probabilities()[:, [1, 2, 0]] == pytest.approx(listed.probabilities(), abs=1e-9)


@in_turn(ON_A_LIST, where=lambda case: case.policy in POLICIES)
def test_a_new_arm_gets_an_even_share_until_its_first_outcome_and_then_wins(case):
    player = case.player(["old"])
    player.play({"old": 0.1}, 2_000, batch=200)
    player.set_arms(["old", "new"])
    for _ in range(2):
        assert player.decide(player.visitors(100)).probabilities == pytest.approx([0.5] * 100)
    assert share("new", player.play({"old": 0.1, "new": 0.9}, 1_000)[500:]) > 0.9


@in_turn(ON_A_LIST)
def test_a_removed_arm_takes_its_late_outcomes_and_resumes_with_them(case):
    removed, kept = case.player(), case.player()
    for player in (removed, kept):
        player.teach(RATES, 300)
        x = player.visitors(20)
        player.decide(x, ["b"])
    before = removed.means(x)
    removed.set_arms("ac")
    for player in (removed, kept):
        player.close(["b"] * 20, x, [1] * 20)
    removed.restart()
    # Elsewhere arms share a prior or a regression, so one arm's outcomes move the others.
    if case.is_declared:
        assert removed.means(x) == pytest.approx(before[:, [0, 2]])
    removed.set_arms("abc")
    assert removed.means(x)[:, 1].mean() > before[:, 1].mean()
    # What items share is measured against the average declared arm, and that moved meanwhile.
    near = {} if case.is_declared else {"abs": 1e-3}
    assert removed.means(x) == pytest.approx(kept.means(x), **near)
    assert removed.probabilities() == pytest.approx(kept.probabilities(), **near)


@in_turn(ON_A_LIST)
@pytest.mark.parametrize("each", [0, 100])
def test_the_only_arm_on_offer_has_probability_one(case, each):
    player = case.player(min_exploration=0.1)
    player.teach({"a": 0.9, "b": 0.1}, each)
    for arm in "bc":
        draw = player.decide(player.visitors(20), [arm])
        assert draw.arms == [arm] * 20
        assert draw.probabilities == pytest.approx([1] * 20)


@in_turn(ON_A_LIST, where=lambda case: "any" not in case.shape)
def test_an_arm_out_of_its_dates_is_never_drawn(case):
    mortal = {"name": "b", "from": "1970-01-02", "until": "1970-01-04"}
    player = case.player(["a", mortal], min_exploration=0.1)
    player.teach({"a": 0.1, "b": 0.9}, 100)
    for day, alive in enumerate([False, True, True]):
        player.now = day * 86_400_000
        assert ("b" in player.decide(player.visitors(100)).arms) == alive
    player.now = 5 * 86_400_000
    assert player.decide(player.visitors(100)).arms == ["a"] * 100


@in_turn(ON_A_LIST, is_slow=True)
@pytest.mark.parametrize("features", [None, {}, {"age": "old", "device": 7}])
def test_the_best_arm_is_learned_from_contexts_without_usable_features(case, features):
    player = case.player()
    arms = player.play({"a": 0.2, "b": 0.7, "c": 0.3}, 2_000, contexts=lambda _, n: [features] * n)
    assert share("b", arms[1_500:]) > 0.8


@in_turn(ON_A_LIST)
def test_a_feature_beyond_its_range_counts_as_the_end_of_it(case):
    player = case.player()
    ends = [{"age": 0}, {"age": 1}]
    player.play(RATES, 1_000, contexts=lambda _, n: ends * (n // 2))
    at, beyond = (
        player.model.probabilities(player.ask(player.encode(contexts)), 0)
        for contexts in (ends, [{"age": -1e300}, {"age": 1e300}])
    )
    assert at.sum(axis=1) == pytest.approx(1)
    assert (at == beyond).all()


@in_turn(ON_A_LIST, is_slow=True)
def test_the_logged_probability_is_the_one_that_the_arm_was_drawn_with(case):
    player = case.player("abcd", min_exploration=0.06)
    player.teach(RATES, 40)
    x, offered = player.visitors(12_000), [None, ["a", "b"], ["b", "c", "d"]] * 4_000
    matrix = player.chances(x, offered)
    draw = player.model.draw(player.ask_each(x, offered), 0, player.rng)
    drawn = np.array(draw.arms)[:, None] == np.array(list("abcd"))
    assert draw.probabilities == matrix[drawn].tolist()
    assert matrix.sum(axis=1) == pytest.approx(1)
    for kind, arms in enumerate(["abcd", "ab", "bcd"]):
        expected, eligible = matrix[kind::3], np.isin(list("abcd"), list(arms))
        assert (expected[:, eligible] >= 0.06 / len(arms) - 1e-12).all()
        assert not expected[:, ~eligible].any()
        error = np.sqrt((expected * (1 - expected)).sum(axis=0))
        assert (abs((drawn[kind::3] - expected).sum(axis=0)) <= 4 * error).all()


@in_turn([*ON_A_LIST, Case("ucb-tree", ("context", "ranked"))], is_slow=True)
@pytest.mark.parametrize("settings", [{}, {"half_life": "5m"}])
def test_restarts_give_the_same_decisions_and_the_same_model(case, settings):
    def chance(arm, context):
        return 0.1 + 0.8 * ((arm == "a") == (context["age"] > 0.6))

    steady, restarted = case.player(**settings), case.player(**settings)
    for _ in range(6):
        assert restarted.play(chance, 200, batch=20) == steady.play(chance, 200, batch=20)
        restarted.restart()
    assert restarted.model.dump() == steady.model.dump()


@in_turn(ON_A_LIST)
def test_deciding_changes_no_model(case):
    busy, idle = case.player(), case.player()
    for _ in range(5):
        for player in (busy, idle):
            player.teach(RATES, 30)
            # A regression puts off its fit until it is next asked or saved.
            if case.policy not in POLICIES:
                player.model.dump()
        busy.probabilities()
    assert busy.model.dump() == idle.model.dump()


@in_turn(ON_A_LIST)
def test_a_damaged_or_newer_model_is_refused_with_the_cause(case):
    player = case.player()
    dump = player.model.dump()
    with pytest.raises(ArmstreamError, match="damaged"):
        Model(player.experiment, dump[:-3])
    with pytest.raises(ArmstreamError, match=f"format {FORMAT + 1}"):
        Model(player.experiment, bytes([FORMAT + 1]) + dump[1:])


@in_turn(ON_A_LIST, where=lambda case: "context" in case.shape, is_slow=True)
def test_the_model_stops_growing(case):
    player, sizes = case.player(), []
    for _ in range(80):
        ages, devices = player.rng.random(1_000), player.rng.integers(2, size=1_000)
        x = np.column_stack([ages, devices]).astype(np.float32).repeat(3, axis=0)
        player.model.learn(player.outcomes(list("abc") * 1_000, x, x[:, 0] * 200 % 1 * x[:, 0]))
        sizes.append(len(player.model.dump()))
    assert sizes[-1] <= 1.01 * sizes[59] < 500_000


@in_turn(ON_A_LIST, where=lambda case: case.is_declared)
def test_removed_arms_do_not_pile_up(case, monkeypatch):
    monkeypatch.setattr(limits, "RETIRED_ARMS", 5)
    player, sizes = case.player(), []
    for turn in range(10, 40):
        player.set_arms([f"x{turn}", f"y{turn}"])
        player.teach({f"x{turn}": 0.5, f"y{turn}": 0.5}, 4)
        sizes.append(len(player.model.dump()))
    assert sizes[-1] == sizes[10]


@in_turn(ON_A_LIST, is_slow=True)
def test_under_half_life_the_evidence_of_an_idle_arm_decays(case):
    def after_idling(**settings):
        player = case.player("ab", **settings)
        player.teach({"a": 0.1}, 2_000)
        player.play({"b": 0.5}, 2_000, offered=["b"])
        player.teach({"a": 0.9}, 100)
        return player.means(player.visitors(200))[:, 0].mean()

    assert after_idling() < 0.2
    assert after_idling(half_life="3m") > 0.75


@in_turn(ON_A_LIST, is_slow=True)
def test_under_half_life_a_change_of_the_best_arm_is_followed(case):
    # Only rankings in another order tell a better arm from a better position.
    floor = 0.3 if "ranked" in case.shape else 0.01
    player = case.player("ab", half_life="5m", min_exploration=floor)
    player.play({"a": 0.8, "b": 0.2}, 3_000)
    assert share("b", player.play({"a": 0.3, "b": 0.9}, 2_500)[1_500:]) > 0.7


@in_turn(ON_A_LIST)
def test_a_silence_of_many_half_lives_leaves_a_sound_model(case):
    player = case.player(half_life="1m")
    player.play(RATES, 500)
    player.now += 10**11
    player.play(RATES, 20, batch=1)
    assert player.probabilities().sum(axis=1) == pytest.approx(1)
    assert np.isfinite(player.means(player.visitors(10))).all()


@in_turn(ON_A_LIST)
def test_an_outcome_without_a_reward_releases_its_pull_and_teaches_nothing(case):
    player = case.player()
    player.teach(RATES, 30)
    before, x = player.probabilities(), player.visitors(500)
    for arms in zip(*placed(player.decide(x)), strict=True):
        player.close(list(arms), x, [np.nan] * 500)
    assert (player.probabilities() == before).all()


@in_turn(ON_A_LIST)
def test_loading_snapshots_leaves_nothing_for_the_cycle_collector(case):
    """The worker seldom runs that collector, and loads several snapshots a second."""
    player = case.player()
    player.play(RATES, 200)
    gc.freeze()
    gc.disable()
    try:
        for _ in range(3):
            player.restart()
            player.play(RATES, 50)
        assert gc.collect() == 0
    finally:
        gc.enable()
        gc.unfreeze()


@in_turn(ON_OFFERS)
def test_logged_probabilities_are_the_frequencies_at_every_position(case):
    player = trained(case, min_exploration=0.1)
    # In a crowd no row counts the rows before it, so that equal contexts get equal chances.
    offers, crowd = player.ask(player.encode([{}] * 2_000), SHELF), 2_001
    rankings = player.rank(offers, EvenPoints(), crowd)
    after, logged = defaultdict(Counter), {}
    for ranking in rankings:
        arms = tuple(place.arm for place in ranking)
        assert len(set(arms)) == player.experiment.positions
        for position, place in enumerate(ranking):
            after[arms[:position]][place.arm] += 1
            logged[arms[:position], place.arm] = place.probability

    first = player.model.probabilities(offers, player.now, crowd)[0]
    assert [logged[(), arm] for arm in SHELF] == pytest.approx(first.tolist())
    assert np.ptp([logged[(), arm] for arm in SHELF]) > 0.1
    for (above, arm), chance in logged.items():
        draws = after[above].total()
        assert abs(after[above][arm] - chance * draws) <= 2 + np.sqrt(chance * draws)
        assert chance >= 0.1 / (len(SHELF) - len(above)) - 1e-9


@in_turn(ON_OFFERS)
def test_a_row_is_decided_alike_alone_and_among_offers_of_other_lengths(case, monkeypatch):
    player, offers = trained(case), [["c"], list(SHELF), ["d", "a"], ["b", "c", "a"]]
    offered = player.ask(player.encode([{"device": "phone"}, {"device": "desktop"}] * 2), SHELF)
    offered = offered._replace(arms=offers)

    def decided():
        rankings = player.rank(offered, np.random.default_rng(1))
        return [
            [(place.arm, round(place.probability, 4)) for place in ranking] for ranking in rankings
        ]

    together = decided()
    monkeypatch.setattr(offers_module, "MENU_CELLS", 1)
    assert decided() == together
    assert list(map(len, together)) == [
        min(len(offer), player.experiment.positions) for offer in offers
    ]
    assert player.rank(Offers(offered.x[:0])) == []


@in_turn([*ON_OFFERS, Case("pooled-thompson", ("items", "described"))])
def test_it_learns_the_best_arm_and_its_mean(case):
    player = case.shelf()
    player.play(SHELF_RATES, 800 * case.patience, 100 * case.patience, [{}], SHELF)
    assert player.chances_of(SHELF)["c"] > 0.9
    assert player.means_of(SHELF)["c"] == pytest.approx(0.7, abs=0.07)


@every_case
def test_a_loaded_model_decides_and_goes_on_learning_as_the_dumped_one(case):
    player, copy = (case.shelf(half_life="1h"), case.shelf(half_life="1h"))
    player.play(SHELF_RATES, 30, 30, [{"device": "phone"}], SHELF)
    copy.model.load(player.model.dump())
    assert copy.chances_of(SHELF) == player.chances_of(SHELF)
    for either in player, copy:
        either.now += 600_000
        either.tell(["a", "b", "a"], [1, 0, 1])
    assert copy.model.dump() == player.model.dump()


@in_turn(ON_OFFERS, is_slow=True)
def test_half_life_follows_a_change(case):
    def chance_of_the_new_best(**settings):
        player = case.shelf(**settings)
        player.tell(list("abcd") * 2_000, [0, 0, 1, 0] * 2_000)
        player.now += 12 * 3_600_000
        player.tell(list("abcd") * 50 * case.patience, [1, 0, 0, 0] * 50 * case.patience)
        return player.chances_of(list(SHELF))["a"]

    assert chance_of_the_new_best(half_life="1h") > 0.9
    assert chance_of_the_new_best() < 0.1


@in_turn(ON_OFFERS)
@pytest.mark.parametrize("reward", [0.0, 1.0, 1e-9])
def test_rewards_that_never_vary_leave_it_sound(case, reward):
    player = case.shelf(half_life="1s")
    for player.now in (0, 10**12, 10**12):
        player.tell(["a", "b"] * 100, reward)
        player.model.load(player.model.dump())
        chances = list(player.chances_of(SHELF).values())
        assert (sum(chances), min(chances) > 0) == (pytest.approx(1), True)


def ruined(value):
    """Versions of a stored value that no model can hold."""
    yield "text"
    if isinstance(value, dict):
        for key in filter(lambda key: isinstance(key, str), value):
            # A model that has not ranked yet has no effects of positions, and one from an
            # earlier release has not watched for changes.
            if key not in ("positions", "watch"):
                yield {other: part for other, part in value.items() if other != key}
            yield from ({**value, key: ruin} for ruin in ruined(value[key]))
    elif isinstance(value, np.ndarray) and value.size:
        yield from (None, value[None], value[1:], value.astype(complex))
        if value.dtype.kind == "f":
            yield from (np.full_like(value, np.nan), np.full_like(value, 1e30))
    elif isinstance(value, list) and value:
        yield from (None, value[1:], [None] * len(value))
    elif isinstance(value, int | float):
        yield np.nan


@in_turn(ON_OFFERS, is_slow=True)
def test_damaged_state_is_refused_and_changes_nothing(case):
    player = trained(case, half_life="1h")
    whole = player.model.dump()
    states = [bytes([FORMAT]) + pack(ruin) for ruin in ruined(unpack(whole[1:]))]
    for state in [b"", whole[: len(whole) // 2], *states]:
        with pytest.raises(ArmstreamError, match="damaged"):
            player.model.load(state)
    assert player.model.dump() == whole


@in_turn(ON_OFFERS, is_slow=True)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_with_changed_bytes_is_refused_or_still_decides(case):
    player = trained(case)
    whole = player.model.dump()
    for at in player.rng.integers(1, len(whole) - 1, 40):
        try:
            player.model.load(whole[:at] + player.rng.bytes(2) + whole[at + 2 :])
        except ArmstreamError:
            continue
        [ranking] = player.rank(player.ask(player.encode([{}]), SHELF))
        assert all(0 < place.probability <= 1 for place in ranking)


@pytest.mark.parametrize("case", ON_OFFERS, ids=str)
def test_the_model_of_another_policy_is_refused(case):
    state = _training(case)
    for other in CASES:
        # A policy that counts by item stores just what pooled-thompson does.
        is_pool = case.policy == "pooled-thompson" and other.policy in POLICIES
        is_alike = other.policy == case.policy or (is_pool and not other.is_declared)
        if other.shape == case.shape and not is_alike:
            with pytest.raises(ArmstreamError, match="another policy"):
                Model(other.shelf().experiment, state)


@pytest.mark.parametrize("cross_names", [False, True])
def test_wide_features_and_one_long_offer_keep_a_batch_small(cross_names):
    wide = {f"f{number}": {"buckets": 256} for number in range(8)}
    player = Player(
        {"name": "squarecb", "cross_names": cross_names},
        any_arms=True,
        features={"city": {"buckets": 30}},
        arm_features=wide,
    )
    offered = player.ask(player.encode([{}] * 3_000), {"a": {"f0": "x"}, "b": {}})
    offered.arms[7] = [str(number) for number in range(2_000)]
    tracemalloc.start()
    picks = player.model.draw(offered, 0, player.rng)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert picks.probabilities == pytest.approx([1 / len(arms) for arms in offered.arms])
    assert peak < 8_000_000
