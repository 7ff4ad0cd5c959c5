import io
import json
import logging

import pytest

from armstream.runtime.observe import logs


@pytest.fixture
def lines(monkeypatch):
    """Sets the logs up, on a handler list of their own. Call it for what was logged."""
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
    logs.set_up("info")
    logging.root.handlers[0].setStream(stream := io.StringIO())
    return lambda: [json.loads(line) for line in stream.getvalue().splitlines()]


def test_a_line_is_one_json_object_whatever_its_text(lines):
    logs.info("slot restored", cause='a "name"\nwith a break')
    (line,) = lines()
    assert line.keys() == {"time", "level", "event", "cause"}
    assert line["cause"] == 'a "name"\nwith a break'


def test_a_flood_is_logged_once_a_period_with_its_count(lines, monkeypatch):
    for now in (1_000, 1_031):
        monkeypatch.setattr(logs.time, "monotonic", lambda now=now: now)
        for attempt in range(100):
            logging.getLogger("aiokafka").error("no broker, attempt %d", attempt)
    assert [line.get("suppressed") for line in lines()] == [None, 99]


def test_the_libraries_chatter_is_not_logged(lines):
    logging.getLogger("aiokafka").warning("password=%s", "secret")
    assert lines() == []
