"""A database's change events count once: when a row first becomes what the source asks for."""

import pytest

PAID = {"id": 2, "customer_id": 72, "total": 80, "status": "paid", "note": None, "at": 1796112000}
REFUNDED = PAID | {"status": "refunded"}
REFUND = {"unit": "72", "reward": -80, "reward_id": "refund-2"}
# Kafka Connect's envelope, none (as in Avro), and CloudEvents.
ENVELOPES = {
    "payload.": lambda op, rows: {"payload": {"op": op, **rows}},
    "": lambda op, rows: {"op": op, **rows},
    "data.payload.": lambda op, rows: {"iodebeziumop": op, "data": {"payload": rows}},
}


def refunds(row, **more):
    reward_id = f"join('-', ['refund', to_string({row}id)])"
    rewards = {"unit": f"{row}customer_id", "reward": f"{row}total", "reward_id": reward_id}
    return {"where": f"{row}status == 'refunded'", "rewards": rewards | {"scale": -1} | more}


def change(op, before, after):
    return {"op": op, "before": before, "after": after}


@pytest.mark.parametrize("path", ENVELOPES)
def test_an_old_refund_is_not_charged_again(mapped, path):
    changes = [
        ("u", PAID, REFUNDED),
        ("c", None, REFUNDED),
        ("r", None, REFUNDED),
        ("u", REFUNDED, REFUNDED | {"note": "archived"}),
        ("u", REFUNDED, REFUNDED | {"total": 85}),
        ("d", REFUNDED, None),
    ]
    records = [ENVELOPES[path](op, {"before": old, "after": new}) for op, old, new in changes]
    assert mapped(records, **refunds(f"{path}after.")) == [REFUND, REFUND, None, None, None, None]


def test_a_flattened_rows_snapshot_and_deletion_are_passed_over(mapped):
    marks = [{"__op": "c"}, {"__op": "r"}, {"__op": "d"}, {"__deleted": "true"}]
    assert mapped([REFUNDED | mark for mark in marks], **refunds("")) == [REFUND, None, None, None]


def test_an_update_counts_if_it_changes_more_of_the_event_than_its_time(mapped):
    rewards = {"id": "after.id", "reward": "after.total", "time": "after.at"}
    edits = [({"total": None}, {}), ({"total": 0}, {}), ({}, {"at": 1796112005})]
    records = [change("u", PAID | old, PAID | new) for old, new in edits]
    assert [event and event["reward"] for event in mapped(records, rewards=rewards)] == [
        80,
        80,
        None,
    ]
    # The position in the database's log is no part of the row, so it tells no two rewards apart.
    records = [record | {"lsn": 7} for record in records]
    events = mapped(records, rewards=rewards | {"reward_id": "lsn"})
    assert [event and event["reward"] for event in events] == [80, 80, None]


def test_a_context_is_not_decided_again_for_each_edit_of_its_row(mapped):
    contexts = {"experiment": "e", "id": "after.id", "features": {"basket": "after.total"}}
    records = [change("c", None, PAID), change("u", PAID, PAID | {"total": 5})]
    assert mapped(records, contexts=contexts) == [{"id": "2", "features": {"basket": 80}}, None]


def test_a_filter_may_ask_for_snapshots_and_for_deletions(mapped):
    snapshot, deletion = change("r", None, REFUNDED), change("d", REFUNDED, None)
    assert mapped([snapshot], **refunds("after.") | {"where": "op == 'r'"}) == [REFUND]
    assert mapped([snapshot], **refunds("after.") | {"where": "op != 'd'"}) == [None]
    assert mapped([deletion], **refunds("before.") | {"where": "op == 'd'"}) == [REFUND]


def test_an_update_without_the_old_row_counts_with_a_warning(mapped):
    assert mapped([change("u", PAID, REFUNDED)], **refunds("after.")) == [REFUND]
    assert mapped.warnings == []
    assert mapped([change("u", None, REFUNDED)], **refunds("after.")) == [REFUND]
    assert "REPLICA IDENTITY FULL" in mapped.warnings[0]
    mapped([change("u", None, REFUNDED)], **refunds("after.", time="after.at"))
    assert mapped.warnings == []


def test_a_record_that_only_looks_like_a_change_is_read_as_it_is(mapped):
    records = [{"before": REFUNDED, "after": REFUNDED}, {"op": "r", **REFUNDED}]
    assert (
        mapped(records[:1], **refunds("after.")) == mapped(records[1:], **refunds("")) == [REFUND]
    )
