import msgspec
import pytest

from armstream_schemas import ArmstreamError, limits, load_experiments, parse_experiment
from armstream_schemas.times import duration_ms, instant_ms


@pytest.fixture
def load(tmp_path):
    def load(body):
        path = tmp_path / "experiments.yaml"
        path.write_text(f"experiments:\n  e: {{{body}}}\n", encoding="utf-8")
        return load_experiments(path)["e"]

    return load


def test_defaults_are_spelt_out_and_survive_the_topic(load):
    experiment = load("arms: [a, b]")
    stored = msgspec.json.decode(msgspec.json.encode(experiment))
    assert (stored["policy"]["name"], stored["baseline"]) == ("thompson", "a")
    assert (stored["min_exploration"], stored["holdout"], stored["paused"]) == (0.01, 0, False)
    assert (experiment.reward.window_ms, duration_ms(stored["reward"]["grace"])) == (
        600_000,
        30_000,
    )
    assert parse_experiment("e", stored) == experiment


@pytest.mark.parametrize(
    ("body", "policy"),
    [
        ("arms: [a], features: {x: [p, q]}", "kernel-ucb"),
        ("actions: {p: {min: 0, max: 1}}, baseline: {p: 0}", "ucb-tree"),
    ],
)
def test_the_default_policy_suits_the_experiment(load, body, policy):
    assert load(body).policy_name == policy


@pytest.mark.parametrize(
    "names", [["yes", "no", "on", "off"], ["9.99", "14.90", "007", "1e3"], ["true", "é", "🎄"]]
)
def test_arm_names_stay_as_typed(load, names):
    assert load(f"arms: [{', '.join(names)}]").arm_names == names


def test_numbers_and_booleans_are_read_in_any_of_yamls_spellings(load):
    typed = load(
        "arms: [a], holdout: .05, paused: yes, reward: {range: [\u22125., +1_000]}, "
        "lock: 10\u00a0m, keep_features: All, policy: {name: epsilon-greedy, k: .5}"
    )
    assert (typed.holdout, typed.paused, typed.reward.range) == (0.05, True, (-5, 1000))
    assert (duration_ms(typed.lock), typed.keep_features) == (600_000, "all")
    assert typed.policy_options == {"k": 0.5}


def test_a_name_keeps_the_unusual_characters_that_it_means(load):
    arms = load('arms: [10\u00a0€, "\u00a0b", "\\ud83c\\udf84"]').arm_names
    assert arms == ["10\u00a0€", "\u00a0b", "🎄"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("\u00a0paused: true", r"line 4: .*no-break space \(U\+00A0\)"),
        ("paused:\u00a0true", "line 4: .*no-break space"),
        ("paused:\u00a0true\n    lock: 1h", "line 4: .*no-break space"),
        ("features: {x: [p,\u00a0q]}", "line 4: .*no-break space"),
        ("baseline: a\u202f# the old one", "line 4: .*narrow no-break space"),
        ("baseline: a\u200b", "line 4: .*zero width space"),
        ("paused\uff1atrue", "line 4: .*fullwidth colon"),
        ("paused:true", "line 4: a key needs a colon and a space"),
        ("reward: {window:5m}", "put a space after the colon"),
        (" paused: true", "line 4: this line is not indented like"),
        ('baseline: "\\ud83c"', "line 4: .*half of a character"),
        ("reward: {range: [0, Infinity]}", r"range\[1\]: 'Infinity' is not a finite number"),
        ("features: {x: {min: -.inf, max: 1}}", "features.x.min: '-.inf' is not a finite number"),
        ("policy: {name: epsilon-greedy, k: NaN}", "policy.k: 'NaN' is not a finite number"),
        ("holdout: 5%", "holdout: '5%' is not a number"),
        ("holdout: 0,05", "holdout: '0,05' is not a number"),
        ("paused: maybe", "paused: 'maybe' is not true or false"),
        ("keep_features: none", "keep_features: must be declared or all"),
    ],
)
def test_what_only_looks_right_is_refused_with_its_cause(tmp_path, lines, message):
    path = tmp_path / "experiments.yaml"
    path.write_text(f"experiments:\n  e:\n    arms: [a, b]\n    {lines}\n", encoding="utf-8")
    with pytest.raises(ArmstreamError, match=message):
        load_experiments(path)


def test_letter_case_of_a_choice_does_not_matter(load):
    typed = load("arms: [a], policy: KL-UCB, paused: False, reward: {combine: SUM}")
    assert typed == load("arms: [a], policy: kl-ucb, paused: false, reward: {combine: sum}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("arms: [a, a]", "experiments.e.arms: 'a' is listed twice"),
        ("arms: [a], polcy: ucb", "experiments.e.polcy: unknown key; did you mean 'policy'?"),
        ("ARMS: [a]", "experiments.e.ARMS: unknown key; did you mean 'arms'?"),
        ("arms: [a], policy: tompson", "experiments.e.policy: no policy 'tompson'; did you mean"),
        ("arms: [a], reward: {window: 10}", "experiments.e.reward.window: '10' is not a duration"),
        ("arms: [a], reward: {combine: add}", "e.reward.combine: must be one of first, last, sum"),
        ("arms: [a], reward: {range: [5, 0]}", "experiments.e.reward.range: the lower end"),
        ("arms: [a], reward: {learn: on_reward}", "e.reward.learn: on_reward needs"),
        ("arms: [a], holdout: 5", "experiments.e.holdout: Expected `float` < 1"),
        ("arms: [a], holdout: nan", "experiments.e.holdout: "),
        ("arms: [a], baseline: b", "experiments.e.baseline: 'b' is not one of the arms"),
        ("arms: [a], features: {age: {min: 9, max: 1}}", "e.features.age.max: must be above min"),
        ("arms: [{name: a, from: 1/2/2026}]", "e.arms[0].from: '1/2/2026' could be more than one"),
        ("actions: {p: {min: 0, max: 1}}", "experiments.e.baseline: give a value for each action"),
        ("", "experiments.e: give either arms or actions"),
        ("arms: [a], arms: [b]", 'line 2: found duplicate key "arms"'),
        ("arms: " + "[" * 500, "line 2: maximum depth"),
        (f"arms: {list(range(limits.ARMS + 1))}", "experiments.e.arms: Expected `array` of length"),
    ],
    ids=lambda it: it[:40],
)
def test_a_mistake_is_refused_in_one_line_with_its_place(load, body, message):
    with pytest.raises(ArmstreamError) as caught:
        load(body)
    assert message in str(caught.value)
    assert "experiments.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ArmstreamError, match=r"none\.yaml: No such file"):
        load_experiments(tmp_path / "none.yaml")


@pytest.mark.parametrize(
    "text",
    ["2026/12/13", "13.12.2026", "12/13/2026", "Dec 13, 2026", "13 Dec 2026 01:00 +01:00"],
)
def test_a_date_with_one_reading_may_be_spelt_in_any_way(text):
    assert instant_ms(text) == instant_ms("2026-12-13T00:00Z") == 1_797_120_000_000


@pytest.mark.parametrize(
    "text", ["01.12.2026", "13 Dec", "13/12/26", "13 Dec 2026 9:00 CST", "soon"]
)
def test_any_other_date_is_refused(text):
    with pytest.raises(ValueError, match="write 2026-12-01"):
        instant_ms(text)
