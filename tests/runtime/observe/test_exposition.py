from prometheus_client.parser import text_string_to_metric_families

from armstream.runtime.observe import metric_list as m
from armstream.runtime.observe.counters import Counters
from armstream.runtime.observe.exposition import histogram_lines, lines_of, page


def parse(*parts):
    return {it.name: it.samples for it in text_string_to_metric_families("".join(page(parts)))}


def test_each_metric_is_written_once_with_its_labels_as_they_were():
    odd = 'a "b" \\n \n %s {é}'
    families = parse(
        lines_of([(m.ARM_PULLS, ("one", odd), 3), (m.LIFT, ("one",), None), (m.RESTORES, (), 1)]),
        lines_of([(m.ARM_PULLS, ("two", "b"), 1e300)]),
    )
    assert list(families) == ["armstream_arm_pulls", "armstream_restores"]
    assert [(it.labels, it.value) for it in families["armstream_arm_pulls"]] == [
        ({"experiment": "one", "arm": odd}, 3),
        ({"experiment": "two", "arm": "b"}, 1e300),
    ]


def test_a_wild_timestamp_adds_no_more_to_a_sum_than_the_last_bound():
    latency = Counters().decision_latency
    latency.observe([1_000, 1_800_000_000_000, -1_800_000_000_000])
    [samples] = parse(histogram_lines(m.DECISION_LATENCY, latency)).values()
    values = {it.labels.get("le", it.name.rpartition("_")[2]): it.value for it in samples}
    assert [values[it] for it in ("0.002", "1.0", "300.0", "+Inf", "count")] == [1, 2, 2, 3, 3]
    assert values["sum"] == 301
