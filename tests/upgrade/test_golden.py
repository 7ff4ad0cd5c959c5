"""What each release stored in mid-flight comes to the same end in this one."""

import pytest

from testkit.policies import fixed_list_policies
from tests.upgrade.mid_flight import GOLDEN, carry_on, load, reopen

every_release = pytest.mark.parametrize("path", sorted(GOLDEN.iterdir()), ids=lambda it: it.name)


def assert_nothing_is_lost(path):
    saved = load(path)
    rig = reopen(saved)
    assert {name: rig.catalog.lineage(name) for name in saved["lineages"]} == saved["lineages"]
    for name, policy in saved.get("policies", {}).items():
        assert rig.catalog.entries[name].experiment.policy.items() >= policy.items()
    for name, result in carry_on(rig).items():
        for part, expected in saved["results"][name].items():
            is_exact = part in ("outcomes", "rankings", "fates", "history")
            close_to = expected if is_exact else pytest.approx(expected, abs=1e-3)
            assert result[part] == close_to, f"the {part} of {name}"


@every_release
def test_models_ledgers_and_locks_are_kept_and_the_work_is_finished(path):
    assert_nothing_is_lost(path)


@every_release
def test_nothing_is_lost_when_every_policy_gains_an_option(path, set_options):
    for policy in fixed_list_policies():
        set_options(policy, added=2.5)
    assert_nothing_is_lost(path)
