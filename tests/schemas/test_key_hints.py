import pytest

from armstream_schemas import ArmstreamError, load_experiments, parse_experiment


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"until": "2027-01-01"}, "e.until: unknown key; 'until' belongs to an arm"),
        ({"untl": "2027-01-01"}, "'until' belongs to an arm"),
        ({"window": "1m"}, "'window' belongs under reward"),
        ({"exploration": 1}, "'exploration' belongs to a policy"),
        ({"reward": {"holdout": 0.1}}, "'holdout' belongs directly under the experiment's name"),
        ({"reward": {"widow": "1m"}}, r"did you mean 'window'\?"),
        ({"arms": [{"name": "a", "paused": True}]}, "'paused' belongs directly under"),
        ({"policy": {"name": "ucb", "lock": "1h"}}, "no option 'lock'; 'lock' belongs directly"),
        ({"features": {"x": {"min": 0, "max": 1, "step": 1}}}, "'step' belongs to an action"),
        ({"features": {"min": 0}}, "'min' belongs to a feature.* or to an action"),
    ],
)
def test_a_key_at_the_wrong_level_is_told_where_it_belongs(settings, hint):
    with pytest.raises(ArmstreamError, match=hint):
        parse_experiment("e", {"arms": ["a"]} | settings)


def test_a_setting_beside_the_experiments_is_not_taken_for_one():
    with pytest.raises(ArmstreamError, match="not an experiment; 'arms' belongs directly under"):
        parse_experiment("arms", ["a", "b"])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("experiments:\n\te: {arms: [a]}", "line 2: a tab: YAML is indented with spaces"),
        ("experiments: {e: {arms: [a], reward: {combine: }}}", "combine: must be one of first"),
    ],
)
def test_a_slip_in_a_file_is_told_its_cure(tmp_path, text, advice):
    (tmp_path / "e.yaml").write_text(text)
    with pytest.raises(ArmstreamError, match=advice):
        load_experiments(tmp_path / "e.yaml")
