"""The manual's table of which settings and policies combine.

After a change, print it with `python -m tests.policies.test_shapes_table`.
"""

from itertools import combinations
from pathlib import Path

from armstream.policies.shapes import SETTINGS
from armstream_schemas import ArmstreamError, parse_experiment
from armstream_schemas.resolve import policy_class, policy_names

UNIT = {"min": 0, "max": 1}
EXAMPLES = {
    "features": {"features": {"age": UNIT}},
    "arms: any": {"arms": "any"},
    "per_item": {"per_item": True},
    "arm_features": {"arm_features": {"price": UNIT}},
    "positions": {"positions": 2},
    "actions": {"actions": {"price": UNIT}, "baseline": {"price": 0}},
    "lock": {"lock": "1h"},
    "learn: early": {"reward": {"learn": "early"}},
    "learn: on_reward": {"reward": {"learn": "on_reward", "default": None}},
}
BUILT_IN = [
    name for name in policy_names() if policy_class(name).__module__.startswith("armstream.")
]


def accepted(policy, *settings):
    """The experiment with these settings, or None if it is refused."""
    definition = {} if "actions" in settings else {"arms": ["a", "b"]}
    for setting in settings:
        definition |= EXAMPLES[setting]
    try:
        return parse_experiment("e", definition | {"policy": policy})
    except ArmstreamError:
        return None


def cell(policy, setting):
    for helpers, text in ((), "yes"), (("per_item",), "with `per_item`"):
        experiment = accepted(policy, setting, *helpers)
        if experiment and experiment.policy_name != policy and not helpers:
            return f"as `{experiment.policy_name}`"
        is_used = experiment and experiment.policy_name == policy
        if is_used and (setting != "features" or policy_class(policy).reads_features(experiment)):
            return text
    return "ignored" if accepted(policy, setting) else "no"


def table():
    rows = [["Policy", *(f"`{setting}`" for setting in SETTINGS)], ["---"] * (1 + len(SETTINGS))]
    rows += [[f"`{name}`", *(cell(name, setting) for setting in SETTINGS)] for name in BUILT_IN]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines += ["", "Settings that a policy serves also go together, except for these:", ""]
    for one in SETTINGS:
        refused = [
            f"`{other}`"
            for first, other in combinations(SETTINGS, 2)
            if first == one and not any(accepted(name, one, other) for name in BUILT_IN)
        ]
        lines += [f"- `{one}` with {' or '.join(refused)}."] if refused else []
    return "\n".join(lines)


def test_the_manuals_table_is_current():
    manual = (Path(__file__).parents[2] / "docs/policies.md").read_text()
    assert f"\n\n{table()}\n\n" in manual


if __name__ == "__main__":
    print(table())
