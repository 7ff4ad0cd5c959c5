import time
from types import SimpleNamespace

import pytest

from armstream.runtime.observe.health import Health


def health(*, restored=True, progress_ago=0, contact_ago=0, outage_ago=1_000):
    now = time.monotonic()
    runner = SimpleNamespace(number=3, slot=restored, last_progress=now - progress_ago)
    it = Health({3: runner}, stuck_seconds=100)
    it.progress = SimpleNamespace(last_contact=now - contact_ago, last_outage=now - outage_ago)
    it.assigned = True
    return it


@pytest.mark.parametrize(
    ("state", "not_ready", "not_alive"),
    [
        ({}, None, None),
        ({"restored": False}, "restoring slots [3]", None),
        ({"progress_ago": 200}, "slots [3] are stuck", "slots [3] are stuck"),
        ({"progress_ago": 200, "contact_ago": 200, "outage_ago": 0}, "Kafka does not answer", None),
        ({"progress_ago": 200, "outage_ago": 10}, None, None),
    ],
    ids=["working", "restoring", "stuck", "outage", "just after an outage"],
)
def test_the_probes_tell_a_stuck_worker_from_a_waiting_one(state, not_ready, not_alive):
    it = health(**state)
    assert (it.not_ready(), it.not_alive()) == (not_ready, not_alive)


def test_a_hanging_event_loop_is_not_alive(monkeypatch):
    it, later = health(), time.monotonic() + 101
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert it.not_alive() == "the event loop hangs"
