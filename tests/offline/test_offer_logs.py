"""Logs with items, rankings and arm features: how they are read, and what they teach."""

import csv
import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from armstream.engine.learn.trainer import teach
from armstream.formats.history import History
from armstream.formats.stored import pack, unpack
from armstream.model import Model, Offers
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import read_file
from armstream.offline.logs.teachable import note_old_items, prepare
from armstream.offline.warm_start import TAUGHT, plan
from armstream.results.books.ledger import Ledger
from armstream_schemas import ArmstreamError, parse_experiment

NOON = 1_798_200_000_000
SHELF = {
    "arms": "any",
    "features": {"device": ["phone", "desktop"]},
    "arm_features": {"price": {"min": 0, "max": 100}},
    "positions": 2,
}
HEADLINE = {"arms": "any", "per_item": True}
PRICES = {"a": 25, "b": 50, "c": 75}
OUTCOMES = [
    {
        "id": f"page-{n}",
        "experiment": "e",
        "arm": first,
        "probability": 0.25,
        "time": NOON + n,
        "features": {"device": device},
        "reward": 1,
        "arms": list(PRICES),
        "arm_features": {arm: {"price": price} for arm, price in PRICES.items()},
        "ranking": [
            {"arm": first, "probability": 0.25, "reward": n},
            {"arm": second, "probability": 0.5, "reward": 1 - n},
        ],
    }
    for n, (device, first, second) in enumerate([("phone", "a", "b"), ("desktop", "c", "a")])
]


def write_csv(path, records):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(map(with_json_cells, records))


def with_json_cells(record):
    return {k: json.dumps(it) if isinstance(it, list | dict) else it for k, it in record.items()}


def json_lines(path):
    path.write_text("\n".join(map(json.dumps, OUTCOMES)))


def csv_with_json_cells(path):
    write_csv(path, OUTCOMES)


def flat_csv(path):
    rows = [
        {"Time": it["time"], "Position": at, "Arm": place["arm"], "Reward": place["reward"]}
        | {"Device": it["features"]["device"], "Price": PRICES[place["arm"]]}
        for it in OUTCOMES
        for at, place in enumerate(it["ranking"], start=1)
    ]
    write_csv(path, rows)


def parquet_with_structs(path):
    pq.write_table(pa.Table.from_pylist(OUTCOMES), path)


def parquet_with_json_text(path):
    pq.write_table(pa.Table.from_pylist(list(map(with_json_cells, OUTCOMES))), path)


def parquet_of_a_warehouse(path):
    """Capitals, maps, decimals, bytes, nulls for absent fields, and nanoseconds in a zone."""
    money = pa.decimal128(38, 9)
    place = pa.struct([("ARM", pa.binary()), ("REWARD", money), ("SHOWN", pa.bool_())])
    table = {
        "ARM": pa.array([it["arm"] for it in OUTCOMES]).dictionary_encode(),
        "REWARD": pa.array([Decimal(1)] * 2, money),
        "TIME": pa.array([it["time"] * 10**6 + 7 for it in OUTCOMES], pa.timestamp("ns", "+05:30")),
        "MIXED": pa.nulls(2, pa.bool_()),
        "FEATURES": [{"DEVICE": it["features"]["device"]} for it in OUTCOMES],
        "ARM_FEATURES": pa.array(
            [[(arm, [("price", str(it))]) for arm, it in PRICES.items()]] * 2,
            pa.map_(pa.string(), pa.map_(pa.string(), pa.string())),
        ),
        "RANKING": pa.array(
            [[(at["arm"], Decimal(at["reward"]), None) for at in it["ranking"]] for it in OUTCOMES],
            pa.list_(place),
        ),
    }
    pq.write_table(pa.table(table), path)


def parquet_with_wrapped_lists(path):
    """As BigQuery writes lists that it loaded from Parquet."""

    def wrapped(values):
        return {"list": [{"element": value} for value in values]}

    rows = [row | {name: wrapped(row[name]) for name in ("arms", "ranking")} for row in OUTCOMES]
    pq.write_table(pa.Table.from_pylist(rows), path)


def parquet_parts(path):
    other = {**OUTCOMES[0], "experiment": "other", "id": "x"}
    table = pa.Table.from_pylist([*OUTCOMES, other])
    pq.write_to_dataset(table, path, partition_cols=["experiment", "id"])
    (path / "_SUCCESS").write_text("done")


FORMS = [
    json_lines,
    csv_with_json_cells,
    flat_csv,
    parquet_with_structs,
    parquet_with_json_text,
    parquet_of_a_warehouse,
    parquet_with_wrapped_lists,
    parquet_parts,
]


class Learner:
    def __init__(self, settings):
        self.experiment = parse_experiment("e", {"epoch": 5, **settings})
        self.model, self.ledger = Model(self.experiment), Ledger()

    def warm_start(self, path, **names):
        columns = Columns(read_probabilities=False, **names).for_experiment(self.experiment)
        self.log = read_file(path, columns, "e")
        prepare(self.log, "e", self.experiment)
        planned = plan(self.log, "e", self.experiment, self.ledger.taught, NOON + 9, False)
        for part in planned.parts:
            teach(unpack(pack(part), History), self.model, self.ledger, self.experiment)
        return planned


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log"


@pytest.mark.parametrize("write", FORMS)
def test_every_form_teaches_the_same_rows_and_only_once(write, path, tmp_path):
    write(path)
    learner = Learner(SHELF)
    [part] = learner.warm_start(path).parts
    assert (part.arms, part.positions, part.rewards) == (list("abca"), [0, 1, 0, 1], [0, 1, 1, 0])
    assert part.times == [NOON, NOON, NOON + 1, NOON + 1]
    features = np.frombuffer(part.features, np.float32).reshape(4, 2)
    assert features.tolist() == [[0, 0.25], [0, 0.5], [1, 0.75], [1, 0.25]]
    assert not [note for note in learner.log.notes if "features" in note]

    json_lines(tmp_path / "again")
    assert learner.warm_start(tmp_path / "again").left_out == {TAUGHT: 4}
    assert learner.ledger.taught_rows == 4


def test_each_item_learns_its_own_arm(path):
    best = {"story-1": "a", "story-2": "b"}
    rows = [{"item": it, "arm": arm, "reward": arm == best[it]} for it in best for arm in "ab"]
    write_csv(path, [*rows * 100, {"item": "", "arm": "a", "reward": 1}])
    learner = Learner(HEADLINE)
    learner.warm_start(path)
    x, _ = learner.model.encode([b""] * 2, NOON)
    chances = learner.model.probabilities(Offers(x, [["a", "b"]] * 2, list(best)), NOON + 9)
    assert chances[0][0] > 0.9
    assert chances[1][1] > 0.9
    assert learner.log.left_out == {"with no item": 1}


def test_the_same_rows_of_another_item_are_new(path):
    learner = Learner(HEADLINE)
    for item in ("story-1", "story-2"):
        write_csv(path, [{"item": item, "arm": "a", "reward": 1}])
        assert [part.items for part in learner.warm_start(path).parts] == [[item]]


def test_items_that_will_be_forgotten_get_a_note(path):
    times = {"old": "2020-01-01", "new": NOON}
    write_csv(path, [{"item": it, "arm": "a", "reward": 1, "time": times[it]} for it in times])
    learner = Learner(HEADLINE)
    learner.warm_start(path)
    note_old_items(learner.log, learner.experiment, NOON)
    assert "1 of 2 items have no row in the last 30d" in learner.log.notes[-1]


def test_long_names_still_fit_a_record(path):
    write_csv(path, [{"item": "i" * 250, "arm": f"{n:é>200}", "reward": 1} for n in range(1_000)])
    sizes = [len(pack(part)) for part in Learner(HEADLINE).warm_start(path).parts]
    assert len(sizes) > 1
    assert max(sizes) < 450_000


def test_a_plain_experiment_learns_a_rankings_first_position_with_its_own_reward(path):
    json_lines(path)
    learner = Learner({"arms": list(PRICES)})
    [part] = learner.warm_start(path).parts
    assert (part.arms, part.rewards) == (["a", "c"], [0, 1])
    assert learner.log.left_out == {"in positions that the experiment lacks": 2}
    assert "left out arm features that the experiment does not have: 'price'" in learner.log.notes


def test_a_position_that_nobody_saw_teaches_nothing(path):
    ranking = [{"arm": "a", "reward": True}, {"arm": "b", "reward": 0, "shown": False}]
    write_csv(path, [{"arm": "a", "reward": 1, "ranking": ranking}])
    learner = Learner(SHELF)
    assert [part.arms for part in learner.warm_start(path).parts] == [["a"]]
    assert "no row has these arm features of the experiment: 'price'" in learner.log.notes


def test_a_plain_experiment_passes_over_columns_with_these_names(path):
    path.write_text("arm,reward,item,position,ranking\na,1,,left,7\nb,0,x,9,[1]\n")
    [part] = Learner({"arms": ["a", "b"]}).warm_start(path).parts
    assert (part.arms, part.rewards, part.items, part.positions) == (["a", "b"], [1, 0], [], [])
    # As release 0.1.0 hashed these rows, so that what it was taught is recognised.
    assert part.after[0].digest == 3003462653285029467


@pytest.mark.parametrize(
    ("settings", "row", "cause"),
    [
        (HEADLINE, {}, "has no items, which an experiment with per_item needs.*--item-column"),
        (HEADLINE, {"item": "x" * 300}, "line 2: the item is longer than 256 bytes"),
        (SHELF, {}, "no 'ranking' and no 'position'.*--position-column"),
        (SHELF, {"position": "top"}, "line 2: 'top' in 'position' is not a whole number"),
        (SHELF, {"position": 1, "ranking": [{"arm": "a", "reward": 1}]}, "has both whole rankings"),
        (SHELF, {"position": 51}, "line 2: '51' in 'position' is not one of the first 50"),
        (SHELF, {"ranking": "[{'arm': 'a'}]"}, "line 2: .* in 'ranking' is not a JSON list"),
        (SHELF, {"ranking": [{"arm": "a"}]}, "missing required field `reward`"),
        (SHELF, {"ranking": [{"arm": "a", "reward": 1}] * 2}, "line 2: .* has an arm twice"),
        (SHELF, {"position": 1, "arm_features": {"price": 3}}, "is not a JSON object by arm"),
    ],
)
def test_a_log_that_cannot_teach_names_the_cause(path, settings, row, cause):
    write_csv(path, [{"arm": "a", "reward": 1, **row}])
    with pytest.raises(ArmstreamError, match=cause):
        Learner(settings).warm_start(path)


@pytest.mark.parametrize("options", [{}, {"use_deprecated_int96_timestamps": True}])
@pytest.mark.parametrize(
    "time",
    [
        datetime(2026, 12, 25, 12),
        datetime(2026, 12, 25, 12, tzinfo=UTC),
        datetime(2026, 12, 25, 7, tzinfo=timezone(timedelta(hours=-5))),
    ],
)
def test_a_parquet_time_with_no_zone_is_utc(path, time, options):
    pq.write_table(pa.table({"arm": ["a"], "reward": [1], "time": [time]}), path, **options)
    assert read_file(path, Columns()).rows[0].time == NOON


def test_parquet_parts_may_have_different_columns(path):
    path.mkdir()
    pq.write_table(pa.table({"arm": ["a"], "reward": [float("nan")]}), path / "0.parquet")
    pq.write_table(pa.table({"arm": ["b"], "reward": [1], "mixed": [True]}), path / "1.parquet")
    rows = read_file(path, Columns()).rows
    assert [(it.arm, it.reward, it.mixed) for it in rows] == [("a", None, False), ("b", 1, True)]


def test_bad_parquet_names_the_cause(path):
    path.mkdir()
    part = path / "0.parquet"

    def refuses(cause, read=path):
        with pytest.raises(ArmstreamError, match=cause):
            read_file(read, Columns())

    refuses("is a folder with no Parquet files")
    pq.write_table(pa.table({"arm": ["a", None], "reward": [1, 0]}), part)
    refuses(r"0\.parquet, row 2: has no 'arm'")
    pq.write_table(pa.table({"variant": ["a"], "reward": [1]}), part)
    refuses("no column 'arm'; its columns are 'reward', 'variant'")
    pq.write_table(pa.table({"variant": ["a"], "click": [1]}), part)
    refuses("row 1: no field 'reward'.*--reward-column")
    part.write_bytes(part.read_bytes()[:-9])
    refuses(r"0\.parquet: cannot be read as Parquet")
    refuses(r"absent\.parquet: .*No such file", path / "absent.parquet")
    pq.write_table(pa.table({"arm": ["a"], "reward": [float("inf")]}), part)
    refuses("row 1: 'inf' in 'reward' is not a finite number")
    pq.write_table(pa.table({"arm": pa.array([123456789.0], pa.float32()), "reward": [1]}), part)
    refuses("'arm' may have lost digits")


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32(), pa.decimal128(38, 9)], ids=str)
def test_whole_numbers_of_any_parquet_type_are_names(path, kind):
    def column(number):
        return pa.array([Decimal(number)]).cast(pa.string()).cast(kind)

    table = {"story": column(17), "id": column(0), "arm": column(3), "reward": [1]}
    table["arms"] = pa.ListArray.from_arrays([0, 1], column(3))
    place = pa.StructArray.from_arrays([column(3), column(1)], ["arm", "reward"])
    pq.write_table(pa.table(table | {"ranking": pa.ListArray.from_arrays([0, 1], place)}), path)
    [row] = read_file(path, Columns(item="story", also=["id"])).rows
    assert (row.item, row.id, row.arm, row.arms, row.played) == ("17", "0", "3", ("3",), ["3"])


def test_a_price_in_single_precision_names_its_arm(path):
    arm, arms = pa.array([9.99], pa.float32()), pa.array([[9.99, 5]], pa.list_(pa.float32()))
    pq.write_table(pa.table({"arm": arm, "arms": arms, "reward": [1]}), path)
    [row] = read_file(path, Columns()).rows
    assert (row.arm, row.arms) == ("9.99", ("9.99", "5"))


@pytest.mark.parametrize(
    "fields",
    [
        {"ranking": ["b", "a"]},
        {"ranking": "b > a"},
        {"ranking": "{b,a}"},
        {"ranking": [["b", 0.5, 0], ["a", 1, 1]]},
        {"ranking": "[{arm=b, reward=0}, {arm=a, reward=1}]"},
        {"ranking": [{"name": "x", "reward": 0}]},
        {"ranking": {"arm": ["b", "a"], "reward": [0, 1]}},
        {"ranking": {"0": {"arm": "b", "reward": 0}}},
        {"ranking.0.arm": "b"},
        {"RANKING_ARM": "b"},
    ],
    ids=str,
)
def test_a_ranking_in_another_shape_is_refused(path, fields):
    record = {"arm": "b", "reward": 1, **fields}
    for write in (lambda: write_csv(path, [record]), lambda: path.write_text(json.dumps(record))):
        write()
        with pytest.raises(ArmstreamError, match=r"(?i)'ranking.* a JSON list such as"):
            read_file(path, Columns())


def test_a_column_called_ranking_that_holds_a_score_gets_a_note(path):
    path.write_text("arm,reward,ranking\n1,1,1.5\na,0,great\n")
    assert "'ranking'" in read_file(path, Columns()).notes[0]
