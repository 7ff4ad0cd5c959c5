"""What a local client keeps in order to know a repeated id."""

from armstream.decide.catalog import Entry
from armstream_producers.client.local import open_ids
from armstream_schemas import Decision, Placement, parse_experiment


def add(ids, name, window, count, ranking=None):
    definition = {"arms": ["a"], "reward": {"window": window, "grace": "1s"}}
    entry = Entry.of(name, parse_experiment(name, definition))
    rest = {"reason": "policy", "epoch": 1, "model": 0, "time": 0, "ranking": ranking}
    for id in range(count):
        ids.add(entry, Decision(id=str(id), experiment=name, arm="a", **rest), [])


def test_closed_ids_are_let_go_even_behind_a_longer_window():
    ids = open_ids.OpenIds()
    add(ids, "long", "1h", 1)
    size = ids.size
    add(ids, "short", "1s", 100)
    ids.forget_closed(1_999)
    assert ids.count == 101
    ids.forget_closed(2_000)
    assert (ids.count, ids.size) == (1, size)


def test_long_rankings_are_bounded_in_bytes_and_push_out_no_quiet_experiment(monkeypatch):
    monkeypatch.setattr(open_ids, "_MOST_BYTES", 200_000)
    ids, ranking = open_ids.OpenIds(), [Placement(f"sku-{n}", 0.5) for n in range(50)]
    add(ids, "quiet", "1h", 1)
    add(ids, "busy", "1h", 1_000, ranking)
    assert 100_000 < ids.size <= 200_000
    assert ids.first("busy", "0", now=1) is None
    assert ids.first("busy", "999", now=1)[0].ranking == ranking
    assert ids.first("quiet", "0", now=1)
