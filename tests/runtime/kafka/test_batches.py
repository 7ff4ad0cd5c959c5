"""Batches that kafka-python has built, read as the worker reads them."""

import pytest
from aiokafka import errors
from kafka.record.default_records import DefaultRecordBatchBuilder

from armstream.formats.upgrade import TUNING_HEADER
from armstream.runtime.kafka.batches import committed_runs
from armstream.runtime.kafka.compressed import FIELD_BYTES

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
AT = "topic", 3


def batch(codec, values, headers=()):
    builder = DefaultRecordBatchBuilder(2, CODECS.index(codec), False, -1, -1, -1, 2**30)
    for offset, value in enumerate(values):
        builder.append(offset, 1_000 - offset, b"%d" % offset, value, list(headers))
    return bytes(builder.build())


def read(data, start=0, check_crcs=True, with_headers=False):
    return list(committed_runs(AT, start, data, [], check_crcs, with_headers=with_headers))


def fields(runs):
    return [(it.offset, it.timestamp, it.key, it.value) for run in runs for it in run.records]


def expected(values):
    return [(at, 1_000 - at, b"%d" % at, value) for at, value in enumerate(values)]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("size", [100, 100_000], ids=["small", "large"])
@pytest.mark.parametrize("start", [0, 37])
def test_a_batch_is_read_from_any_offset(codec, size, start):
    values = [None, b"", *(bytes([at]) * size for at in range(48))]
    runs = read(batch(codec, values, [("header", b"value")]), start)
    assert fields(runs) == expected(values)[start:]
    assert runs[-1].end == 50
    assert min(run.end for run in runs) >= start


@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_batch_that_expands_greatly_comes_in_small_runs(codec):
    runs = read(batch(codec, [bytes(100_000)] * 100))
    assert sum(len(run.records) for run in runs) == 100
    assert max(len(run.records) for run in runs) <= 3


def test_a_huge_value_is_cut_and_the_next_record_is_whole():
    runs = read(batch("zstd", [bytes(2 * FIELD_BYTES), b"next"]))
    assert fields(runs) == expected([bytes(FIELD_BYTES), b"next"])


def test_a_header_key_need_not_be_text():
    values = [b"first", b"second"]
    data = batch("none", values, [("KEY", b"value")]).replace(b"KEY", b"\xff\xfe\xfd")
    assert fields(read(data, check_crcs=False)) == expected(values)
    with pytest.raises(errors.CorruptRecordException):
        read(data)


@pytest.mark.parametrize("codec", CODECS)
def test_an_experiments_headers_are_read_only_where_they_are_asked_for(codec):
    values, others = [b"first", None], [("other", None), ("last", b"value")]
    tuned = batch(codec, values, [(TUNING_HEADER, b"stale"), (TUNING_HEADER, b"{}"), *others])
    for data, asked, found in [
        (tuned, True, [(TUNING_HEADER, b"{}")]),
        (tuned, False, None),
        (batch(codec, values, others), True, []),
    ]:
        [run] = read(data, with_headers=asked)
        assert fields([run]) == expected(values)
        assert [it.headers for it in run.records] == [found, found]


def test_a_batch_that_a_fetch_has_cut_short_is_left_for_the_next():
    assert read(batch("none", [b"value"])[:-1]) == []
