import pytest

from testkit.workers import run_command

pytestmark = pytest.mark.kafka


def test_apply_keeps_the_baseline_and_says_what_a_change_restarts(connection, tmp_path):
    def apply(settings):
        file = tmp_path / "experiments.yaml"
        file.write_text(f"experiments: {{e: {{{settings}}}}}")
        return run_command(connection, "apply", file).stdout.splitlines()[1:]

    apply("arms: [a], holdout: 0.1")
    assert apply("arms: [new, a], holdout: 0.2") == [
        '  arms: ["a"] -> ["new","a"]',
        "  holdout: 0.1 -> 0.2",
        "  This restarts the lift: the comparison with the holdout begins again.",
    ]
