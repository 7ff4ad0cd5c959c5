"""The history of an experiment, with a list for the topic, so that a command can die anywhere."""

import json
import random
from contextlib import nullcontext, suppress
from functools import partial

import msgspec
import pytest

from armstream.admin import experiments_topic
from armstream.admin.change_words import heading
from armstream.admin.experiments import (
    apply_experiments,
    conclude_experiment,
    delete_experiments,
    read_experiments,
    resume_experiment,
)
from armstream.admin.experiments_topic import read_catalog
from armstream.admin.export import export_version
from armstream.admin.history import history_report
from armstream.admin.signature import Signature
from armstream.formats.experiments import lineage_of
from armstream.formats.records import Record
from armstream.formats.snapshots import Snapshot
from armstream_schemas import ArmstreamError, Connection, limits
from armstream_schemas.experiment_parts import Stop
from testkit.guard import GUARDED
from tests.cli.test_conclude_and_export import EXPERIMENTS, run

AB = {"arms": ["a", "b"]}
KAFKA = Connection()


class Killed(BaseException):
    pass


class MemoryTopic(experiments_topic._Topic):
    """The topic as a list. The command is killed once it has written `log.room` records."""

    def __init__(self, log):
        super().__init__(None, None, [])
        self.log, self.read = log, 0
        self.catch_up()
        self.arrived.clear()

    def catch_up(self):
        for record in self.log.records[self.read :]:
            self._take_in(record)
        self.read = len(self.log.records)

    def turn(self):
        self._queue = [b"ticket"]
        return nullcontext(b"ticket")

    def write(self, writes):
        for write in writes:
            if self.log.room == 0:
                raise Killed
            self.log.room -= 1
            self.log.append(write.key, write.value, write.headers)
        self.catch_up()
        return True


class Log:
    def __init__(self):
        self.records, self.room, self.time, self.snapshot = [], -1, 10**12, None

    def append(self, key, value, headers=None):
        self.time += 1
        self.records.append(Record("", 0, 0, self.time, key, value, headers=headers))

    def compact(self):
        latest = {record.key: record for record in self.records}
        self.records = [
            record for record in self.records if record is latest[record.key] and record.value
        ]


@pytest.fixture
def log(monkeypatch):
    log = Log()

    def read_stops(connection, catalog, names):
        for name in names:
            catalog.follow_stops(name, log.snapshot)

    monkeypatch.setattr(experiments_topic, "_open", lambda _: nullcontext(MemoryTopic(log)))
    monkeypatch.setattr(experiments_topic, "_read_stops", read_stops)
    return log


def apply(definition, name="e", **options):
    return apply_experiments(KAFKA, {name: definition}, **options)[0]


def history(name="e"):
    """The revisions, the oldest first."""
    return history_report(read_catalog(KAFKA, stops_of=name), name).history[::-1]


def actions(name="e"):
    return [revision.action for revision in history(name)]


def test_each_change_says_who_made_it_and_what_changed(log):
    apply(AB, signature=Signature("ada", "a start"))
    apply(AB | {"holdout": 0.1})
    apply(AB | {"holdout": 0.1})
    apply(AB, dry_run=True)
    conclude_experiment(KAFKA, "e", "b")
    conclude_experiment(KAFKA, "e", None)
    apply(AB, reset=["e"])
    delete_experiments(KAFKA, ["e"], signature=Signature("bo"))
    log.compact()
    apply(AB)
    created, updated, concluded, _, reset, deleted, _ = revisions = history()
    assert actions() == ["create", "update", "conclude", "reopen", "reset", "delete", "create"]
    assert [revision.version for revision in revisions] == [1, 2, 3, 4, 5, 6, 7]
    assert (created.author, created.message, deleted.author) == ("ada", "a start", "bo")
    assert "arms: a, b" in created.changes
    assert updated.changes == ["holdout: 0.0 -> 0.1"]
    assert concluded.changes[0] == "The winner is 'b'."
    assert "This restarts the model" in reset.changes[1]


@pytest.mark.parametrize("room", range(4))
@pytest.mark.parametrize("by_another_program", [False, True])
@pytest.mark.parametrize("action", ["update", "delete"])
def test_a_killed_change_is_recorded_if_and_only_if_it_was_made(
    log, action, by_another_program, room
):
    signature = Signature("ada", "why")
    change = partial(apply, AB | {"paused": True}, signature=signature)
    if action == "delete":
        change = partial(delete_experiments, KAFKA, ["e"], signature=signature)
    if by_another_program:
        log.append(b"e", json.dumps(AB).encode())
    else:
        apply(AB)
    [first], before, log.room = history(), read_experiments(KAFKA), room
    with suppress(Killed):
        change()
    log.room = -1
    log.compact()
    assert actions()[1:] == [action] * (read_experiments(KAFKA) != before)
    with suppress(ArmstreamError):
        change()
    apply(AB | {"holdout": 0.1})
    log.compact()
    kept, changed, last = history()
    assert (kept, last.version) == (first, 3)
    assert (changed.action, changed.author, changed.message) == (action, "ada", "why")


@pytest.mark.parametrize("room", range(5))
@pytest.mark.parametrize("ending", ["resume", "reset", "delete"])
def test_a_stop_outlives_what_ends_it(log, ending, room):
    experiment = apply(GUARDED).experiment
    stops = (Stop("refund", history()[0].time, 0, 0.01, 0.5, 0.25),)
    log.snapshot = Snapshot(lineage_of(experiment), 1, 0, 0, {}, b"", b"", stops=stops)
    assert actions() == ["create", "stop"]
    end = {
        "resume": partial(resume_experiment, KAFKA, "e", experiment.stopped_by(stops)),
        "reset": partial(apply, GUARDED, reset=["e"]),
        "delete": partial(delete_experiments, KAFKA, ["e"]),
    }[ending]
    log.room = room
    with suppress(Killed):
        end()
    log.room = -1
    if ending not in actions():
        end()
    log.snapshot = None
    log.compact()
    assert actions() == ["create", "stop", ending]
    assert "guard on refund stopped it: the mean was 0.5" in history()[1].changes[0]


def test_what_other_programs_did_is_listed_without_an_author(log):
    log.append(b"e", json.dumps(AB).encode())
    apply(AB | {"min_exploration": 0.2})
    ours = next(record for record in reversed(log.records) if record.key == b"e")
    log.append(b"e", ours.value, ours.headers[:1])
    log.append(b"e", b"a mistake")
    assert actions() == ["found", "update"]
    paused = json.dumps(json.loads(ours.value) | {"paused": True}).encode()
    log.append(b"e", paused, ours.headers)
    conclude_experiment(KAFKA, "e", "a")
    log.append(b"e", None)
    assert history()[-1].time == log.time
    log.compact()
    assert actions() == ["found", "update", "update", "conclude", "delete"]
    assert [bool(revision.author) for revision in history()] == [False, True, False, True, False]
    assert history()[2].changes[1:] == ["paused: false -> true"]
    assert heading(history()[-1]) == "version 5, time unknown: delete"


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.parametrize("by_another_program", [False, True])
def test_applying_an_exported_version_goes_back(log, name, by_another_program):
    first = apply(EXPERIMENTS[name]).experiment
    edits = {"paused": True, "holdout": 0.3, "max_age": "1h"}
    if by_another_program:
        log.append(b"e", json.dumps(json.loads(msgspec.json.encode(first)) | edits).encode())
    else:
        apply(EXPERIMENTS[name] | edits)
    assert read_experiments(KAFKA)["e"].paused
    assert apply(export_version(KAFKA, "e", 1)["experiments"]["e"]).experiment == first


def test_a_version_that_cannot_be_exported_is_refused_with_the_cause(log):
    apply(AB, "coupon")
    delete_experiments(KAFKA, ["coupon"])
    for arguments, cause in [
        (["coupon", "--version", 2], "is its deletion"),
        (["coupon", "--version", 0], "it has 1 to 2"),
        (["cupon", "--version", 1], "did you mean 'coupon'"),
        (["--version", 1], "exactly one experiment"),
    ]:
        with pytest.raises(ArmstreamError, match=cause):
            run(KAFKA, "export", *arguments)
    assert "coupon:" in run(KAFKA, "export", "coupon", "--version", 1)


def test_only_the_latest_entries_and_deleted_experiments_are_kept(log, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_ENTRIES", 3)
    monkeypatch.setattr(limits, "DELETED_HISTORIES", 2)
    for percent in range(5):
        apply(AB | {"holdout": percent / 100})
    assert [revision.version for revision in history()] == [3, 4, 5]
    for name in "xyz":
        apply(AB, name)
        delete_experiments(KAFKA, [name])
    assert read_catalog(KAFKA).histories.keys() == {"e", "y", "z"}


def test_the_largest_changes_fit_in_kafkas_records(log):
    rng = random.Random(0)
    signature = Signature("😀" * limits.NAME_CHARS, "\0" * limits.MESSAGE_CHARS)
    for _ in range(4):
        arms = [{"name": f"a{arm}", "value": rng.randbytes(22_000).hex()} for arm in range(20)]
        apply({"arms": arms}, signature=signature)
        log.compact()
        for record in log.records:
            headers = sum(len(value) for _, value in record.headers or ())
            assert len(record.value) + headers < 999_000
    assert [revision.version for revision in history()] == [3, 4]


def test_a_damaged_history_keeps_nobody_from_pausing(log, caplog):
    apply(AB)
    log.append(b"\xffhistory/e", b"damaged")
    assert apply(AB | {"paused": True}).experiment.paused
    assert "cannot be read" in caplog.text
    assert actions() == ["create", "update"]


def test_messages_and_authors_stay_text_in_the_terminal(log):
    apply(AB, signature=Signature("[bold]ada\x1b[2J", "one\nversion 9, forged\u202e\x07"))
    first, *lines = run(KAFKA, "history", "e").splitlines()
    assert first.endswith("create by [bold]ada\\x1b[2J")
    assert lines[:2] == ["  > one", "  > version 9, forged\\u202e\\x07"]


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--author", "a" * 201, "author has 201 characters, and the limit is 200"),
        ("--message", "a" * 2001, "message has 2,001 characters, and the limit is 2,000"),
        ("--message", "\udcff", "not valid UTF-8"),
    ],
    ids=["author", "message", "encoding"],
)
def test_an_unfit_signature_changes_nothing(log, option, text, cause):
    apply(AB)
    with pytest.raises(ArmstreamError, match=cause):
        run(KAFKA, "delete", "e", option, text)
    assert actions() == ["create"]


def test_the_default_author_is_the_kafka_user_or_else_the_systems(monkeypatch):
    def author(**login):
        return Signature().by_default_author(Connection(**login)).author

    monkeypatch.setenv("LOGNAME", "ada")
    assert author() == "ada"
    assert author(sasl_username="operator") == "operator"
    assert author(sasl_mechanism="OAUTHBEARER", sasl_oauth_client_id="deployer") == "deployer"
