"""Input as users really send it."""

import base64
import json
import os
import time

import pytest

from testkit import topics
from testkit.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.kafka

IDS = range(60)
CRC32 = {"partitioner": "consistent_random"}
YEAR_2100 = 4_102_444_800_000


def each(status, ids=IDS):
    return dict.fromkeys(map(str, ids), status)


def test_a_context_sent_straight_after_apply_gets_a_decision(served, trial_on):
    connection, _ = served
    sender = topics.producer(connection)
    sender.list_topics(connection.topics.contexts, PATIENCE)
    trials = []
    for _ in range(5):
        trials.append(trial_on(connection))
        for context in trials[-1].events(range(8)):
            sender.produce(connection.topics.contexts, json.dumps(context), context["id"])
        sender.flush(PATIENCE)
    for trial in trials:
        assert len(trial.decisions(8)) == 8


def test_windows_close_when_no_more_input_comes(new_trial):
    trial = new_trial(reward={"window": "1s"})
    trial.ask(IDS)
    assert trial.statuses(len(IDS)) == each("defaulted")


def test_a_reward_joins_a_context_that_comes_after_it(served, new_trial):
    trial = new_trial()
    trial.pay(IDS)
    wait_for(lambda: served[1].metric("armstream_waiting_rewards") >= len(IDS), "rewards to wait")
    trial.ask(IDS)
    assert trial.statuses(len(IDS)) == each("rewarded")


@pytest.mark.parametrize(
    "how",
    [{"config": CRC32}, {"keyed": False}, {"partition": 3}],
    ids=["crc32", "no key", "one partition"],
)
@pytest.mark.parametrize("misrouted", ["contexts", "rewards"])
def test_records_join_however_they_were_partitioned(new_trial, misrouted, how):
    trial = new_trial()
    trial.ask(IDS, **how if misrouted == "contexts" else {})
    trial.decisions(len(IDS))
    trial.pay(IDS, **how if misrouted == "rewards" else {})
    assert trial.statuses(len(IDS)) == each("rewarded")


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input_is_read(new_trial, codec):
    trial = new_trial()
    config = {"compression.type": codec, "linger.ms": 100}
    trial.ask(IDS, config=config)
    trial.pay(IDS, config=config)
    assert trial.statuses(len(IDS)) == each("rewarded")


def test_a_batch_that_expands_past_a_steps_budget_is_read_whole(new_trial):
    trial = new_trial()
    in_one_batch = {"message.max.bytes": 10**8, "batch.size": 10**8, "linger.ms": 1_000}
    padded = [json.dumps(it).encode() + b" " * 200_000 for it in trial.events(range(200))]
    config = {"compression.type": "zstd", **in_one_batch}
    topics.send(trial.connection, trial.topics.contexts, padded, config=config, partition=0)
    assert sorted(int(it["id"]) for it in trial.decisions(200)) == list(range(200))


def test_a_header_key_need_not_be_text(new_trial):
    trial = new_trial()
    trial.ask(IDS, headers=[(b"\xff\xfe", b"value")])
    assert len(trial.decisions(len(IDS))) == len(IDS)


def test_records_of_an_aborted_transaction_are_not_seen(new_trial):
    trial = new_trial()
    trial.ask(IDS)
    sender = topics.producer(trial.connection, {"transactional.id": trial.name})
    sender.init_transactions(PATIENCE)
    for prefix, reward, end in (
        ("aborted", 0.25, sender.abort_transaction),
        ("committed", 1, sender.commit_transaction),
    ):
        sender.begin_transaction()
        for context in trial.events(f"{prefix}-{id}" for id in IDS):
            sender.produce(trial.topics.contexts, json.dumps(context), context["id"])
        for event in trial.events(IDS, reward=reward):
            sender.produce(trial.topics.rewards, json.dumps(event), event["id"])
        sender.flush(PATIENCE)
        end(PATIENCE)
    assert {outcome["reward"] for outcome in trial.outcomes(len(IDS))} == {1}
    decided = {decision["id"] for decision in trial.decisions(2 * len(IDS))}
    assert decided == {*map(str, IDS), *(f"committed-{id}" for id in IDS)}


def test_rewards_join_although_their_shard_lags_past_the_window(new_trial):
    trial = new_trial(reward={"window": "2s"})
    with topics.held_back(trial.connection, trial.topics.rewards, partition=0):
        trial.pay(IDS, partition=0)
        trial.ask(IDS)
        trial.decisions(len(IDS))
        time.sleep(4)
    assert trial.statuses(len(IDS)) == each("rewarded")


def test_records_stamped_in_2100_close_no_other_window(new_trial):
    waiting, wild = new_trial(reward={"window": "1h"}), new_trial(reward={"window": "1s"})
    waiting.ask(IDS)
    waiting.decisions(len(IDS))
    wild.pay(IDS, timestamp=int(time.time() * 1000))
    for topic in wild.topics[:2]:
        topics.configure(wild.connection, topic, {"message.timestamp.after.max.ms": 2**62})
    wild.pay(IDS, timestamp=YEAR_2100)
    wild.ask(IDS, timestamp=YEAR_2100)
    assert wild.statuses(len(IDS)) == each("rewarded")
    assert waiting.outcomes() == []


def test_a_repeated_context_gets_its_first_decision_again_and_one_outcome(new_trial):
    trial = new_trial()
    trial.ask(IDS)
    first = {decision["id"]: decision for decision in trial.decisions(len(IDS))}
    trial.ask(IDS, config=CRC32)
    for repeat in trial.decisions(len(IDS), repeat=True):
        assert repeat == first[repeat["id"]] | {"repeat": True}
    trial.pay(IDS)
    assert trial.statuses(len(IDS)) == each("rewarded")


BAD_VALUES = {
    "empty": (b"", "malformed"),
    "tombstone": (None, "malformed"),
    "not UTF-8": (b'{"id": "\xff\xfe", "experiment": "x"}', "malformed"),
    "an array": (b"[1, 2]", "malformed"),
    "Avro": (b"\x00\x00\x00\x00\x07\x06req\x10headline", "malformed"),
    "deep": (b'{"id": 1, "experiment": "x", "meta": %s%s}' % (b"[" * 10**4, b"]" * 10**4), None),
    "900 KB": (b'{"id": 1, "meta": "%s"}' % os.urandom(450_000).hex().encode(), "too_large"),
}


@pytest.mark.parametrize("case", BAD_VALUES)
def test_a_bad_value_is_a_dead_letter_and_the_next_record_is_used(new_trial, case):
    trial, (value, reason) = new_trial(), BAD_VALUES[case]
    for topic, send in zip(trial.topics[:2], (trial.ask, trial.pay), strict=True):
        place = {"topic": topic, "partition": 1}
        place["offset"] = topics.end_offsets(trial.connection, topic)[1]
        topics.send(trial.connection, topic, [value], partition=1)
        send(["next"], partition=1)
        [letter] = topics.read(trial.connection, trial.topics.dead_letters, 1, **place)
        assert letter["reason"] in ([reason] if reason else ["malformed", "too_large"])
        assert letter["detail"]
        payload = base64.b64decode(letter["payload_base64"])
        assert (value or b"").startswith(payload)
        assert letter.get("truncated", False) == (payload != (value or b""))
    assert trial.statuses(1) == {"next": "rewarded"}


def test_a_key_of_900_kb_does_not_stop_the_dead_letter(new_trial):
    trial = new_trial()
    sender = topics.producer(trial.connection)
    offset = topics.end_offsets(trial.connection, trial.topics.contexts)[2]
    sender.produce(trial.topics.contexts, os.urandom(90_000), os.urandom(900_000), partition=2)
    sender.flush(PATIENCE)
    place = {"topic": trial.topics.contexts, "partition": 2, "offset": offset}
    assert len(topics.read(trial.connection, trial.topics.dead_letters, 1, **place)) == 1


def test_many_values_near_the_limit_pass_through_every_topic(new_trial):
    trial, meta = new_trial(), os.urandom(120_000).hex()
    contexts = trial.events(range(24), meta=meta)
    topics.send(trial.connection, trial.topics.contexts, contexts, partition=0)
    trial.decisions(24)
    trial.pay(range(24))
    assert [outcome["meta"] == meta for outcome in trial.outcomes(24)] == [True] * 24


def test_a_burst_of_bad_records_starves_nothing_and_grows_no_log_or_metrics(served, new_trial):
    trial, (connection, worker) = new_trial(), served
    trial.ask(["first"])
    trial.decisions(1)
    lines, letters = len(worker.events()), worker.metric("armstream_dead_letters_total")
    burst = []
    for id in range(10_000):
        burst += [b"{not json", {"id": id, "experiment": f"unknown-{id}"}]
        burst += trial.events([id]) if id % 100 == 0 else []
    topics.send(connection, connection.topics.contexts, burst)

    assert len(trial.decisions(101)) == 101
    wait_for(lambda: worker.metric("armstream_dead_letters_total") == letters + 20_000, "letters")
    assert len(worker.events()) - lines <= 10
    assert "unknown-" not in worker.get("/metrics")[1]
