"""Status and metrics for open arms, sources and concluded experiments, from the real engine."""

import pytest

from armstream.cli.commands.status_show import show
from armstream.results.overview import overview_of
from armstream.results.report import report, report_of
from armstream.results.results import Results
from armstream.results.status import NAMED_ARMS
from testkit.console import play, status
from testkit.engine import Rig


def opened(rig):
    return rig.catalog.entries["e"].experiment, rig.snapshots.latest["e"]


def test_undeclared_arms_are_no_labels_and_only_the_busiest_are_named():
    rig = Rig(1)
    rig.apply(arms="any")
    play(rig, lambda *_: 1, context=lambda rng: {"arms": [f"n{rng.integers(10**6)}", "usual"]})
    assert [(it.name, it.pulls) for it in report("e", *opened(rig)).arms] == [("", 600)]
    found = status(rig)
    assert (len(found.arms), found.arms[0].name, found.arms[-1].name) == (
        NAMED_ARMS + 1,
        "usual",
        "",
    )
    assert sum(it.pulls for it in found.arms) == 600
    assert found.regret.estimate is not None


def test_open_arms_are_regretted_only_against_those_on_offer():
    rig, means = Rig(1), {"a": 0.2, "b": 0.5, "c": 0.9}
    rig.apply(arms="any", min_exploration=0.5)
    offers = [["a", "b"], ["b", "c"]]
    play(
        rig,
        lambda it, _, rng: rng.random() < means[it["arm"]],
        context=lambda rng: {"arms": offers[rng.integers(2)]},
    )
    true = sum(means[it["arms"][-1]] - means[it["arm"]] for it in rig.outcomes)
    assert status(rig).regret.estimate == pytest.approx(true, rel=0.3)


@pytest.mark.parametrize("settings", [{"per_item": True}, {"positions": 2}])
def test_items_and_rankings_have_an_estimate_of_regret_with_no_interval(settings, capsys):
    rig = Rig(1)
    rig.apply(arms=["a", "b", "c"], **settings)
    play(rig, lambda *_: 1, steps=1, context=lambda _: {"item": "i"})
    found = status(rig)
    assert (found.decisions, sum(it.share for it in found.arms)) == (60, pytest.approx(1))
    show(found, rig.now)
    assert "by what the model knows" in capsys.readouterr().out


def test_rewards_show_before_their_windows_close_and_a_silent_source_shows_too(capsys):
    rig = Rig(1)
    rig.apply(arms=["a", "b"], reward={"window": "3d"})
    play(rig, lambda *_: 1, steps=4)
    rig.catalog.feeds["e"] = ("orders",)
    show(status(rig), rig.now)
    printed = capsys.readouterr().out
    assert all(it in printed for it in ("240 pending", "240 joined", "orders: nothing read yet"))
    [problem] = overview_of("e", *opened(rig), rig.now, ["orders"]).problems
    assert problem.what == "The source orders has read nothing"


@pytest.mark.parametrize("features", [{}, {"x": {"min": 0, "max": 1}}])
def test_results_stand_from_a_conclusion_until_it_is_undone(features):
    rig, settings = Rig(1), {"arms": ["a", "b"], "holdout": 0.3, "features": features}

    def go_on(steps):
        def pays(it, _, rng):
            return rng.random() < (0.8 if it["arm"] == "b" else 0.3)

        # Each step leaves windows open, whose outcomes still teach the model.
        play(
            rig,
            pays,
            steps=steps,
            step_ms=400_000,
            context=lambda r: {"features": {"x": r.random()}},
        )

    def results():
        it, found, (_, snapshot) = status(rig), Results(*opened(rig)), opened(rig)
        figures = report_of("e", found, snapshot)
        return it.arms, it.lift, figures.lift

    rig.apply(**settings)
    go_on(6)
    before = results()
    rig.apply(**settings, concluded={"winner": "a", "time": "2027-01-16T00:00"})
    assert results() == before
    for _ in range(2):
        go_on(2)
        rig.restore(0)
        assert results() == before
    pulls = sum(it.pulls for it in report("e", *opened(rig)).arms)
    assert status(rig).decisions == pulls == len(rig.decisions) == 600
    rig.apply(**settings)
    go_on(1)
    assert sum(it.pulls for it in status(rig).arms) == 660
    assert rig.ledger().concluded is None


def test_the_leading_arm_is_the_one_that_gets_the_traffic_now():
    rig = Rig(1)
    rig.apply(arms=["early", "late"])
    for arm, steps in ("early", 7), ("late", 5):
        play(rig, lambda *_: 1, steps=steps, context=lambda _, arm=arm: {"arms": [arm]})
    found = overview_of("e", *opened(rig), rig.now)
    assert (found.leader, found.share) == ("late", pytest.approx(1, abs=0.01))
