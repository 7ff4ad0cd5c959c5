from armstream.results.curves import Curves
from armstream.server.console.charts import regret_chart, share_chart

SHARES = {"a": [0.5, 0.25], "b": [0.5, 0.75]}
CURVES = Curves([0, 1_000, 4_000], SHARES, [0, 10, 20], [0, -5, 10], [0, 20, 38])


def test_regret_is_drawn_against_round_ticks_with_its_interval_behind():
    chart = regret_chart(CURVES)
    assert chart.y_ticks == [(100, "0"), (75, "10"), (50, "20"), (25, "30"), (0, "40")]
    assert chart.shapes == [
        ("band", [(0, 100), (25, 50), (100, 5), (100, 75), (25, 100), (0, 100)]),
        ("line estimate", [(0, 100), (25, 75), (100, 50)]),
    ]
    assert [tip[:2] for tip in chart.tips] == [(0, 25), (25, 75)]


def test_shares_are_stacked_at_the_middle_of_their_times():
    (_, lower), (_, upper) = share_chart(CURVES, {"a": "c0", "b": "c1"}).shapes
    assert lower[:4] == upper[:3:-1] == [(0, 50), (12.5, 50), (62.5, 75), (100, 75)]
    assert {y for _, y in upper[:4]} == {0}
