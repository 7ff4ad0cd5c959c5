import csv
import gzip
import io
import json
import math

import pytest

from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import read_file, read_outcomes
from armstream_schemas import ArmstreamError, Feature

NOON = 1_798_200_000_000
FEATURES = {"age": Feature(min=0, max=99), "device": ["phone", "desktop"]}
JSON_LINES = (
    f'{{"arm":"a","reward":1,"probability":0.25,"time":{NOON},"arms":["a",7],'
    '"features":{"age":31.5,"device":"phone"},"meta":1e999}\n\n'
    f'{{"arm":7,"reward":null,"probability":0.5,"time":{NOON + 1_000},'
    '"features":{"age":null,"device":"desktop"}}\n'
)
SAME_LOGS = {
    "log.jsonl": JSON_LINES,
    "log.jsonl.gz": JSON_LINES,
    "windows.txt": "\ufeff" + JSON_LINES.replace("\n", "\r\n"),
    "mac.jsonl": JSON_LINES.replace("\n", "\r"),
    "array.json": "[\n  " + JSON_LINES.replace("\n\n", ",\n  ") + "]",
    "flat.json": (
        '{"arm":"a","reward":true,"probability":"0.25","time":"2026-12-25T12:00:00Z",'
        '"arms":["a","7"],"age":31.5,"device":"phone"}\n'
        '{"arm":"7","reward":null,"probability":0.5,"time":"2026-12-25T12:00:01Z",'
        '"age":null,"device":"desktop"}'
    ),
    "seconds.jsonl": (
        JSON_LINES.replace("probability", "propensity")
        .replace(f'"time":{NOON}', f'"timestamp":{NOON // 1_000}')
        .replace(f'"time":{NOON + 1_000}', f'"timestamp":"{NOON // 1_000 + 1}"')
    ),
    "log.csv.gz": (
        "arm,reward,probability,time,arms,features\n"
        f'a,1,0.25,{NOON},"[""a"",7]","{{""age"":31.5,""device"":""phone""}}"\n'
        f'7,,0.5,{NOON + 1_000},,"{{""age"":null,""device"":""desktop""}}"\n'
    ),
    "spreadsheet.csv": (
        "Export\n\nArm;Reward;Propensity;Timestamp;Arms;Age;Device\n"
        'A;TRUE;25%;25.12.2026 12:00:00;"[""A"",7]";31,5;Phone\n;;;;;;\n'
        "7;NULL;50%;25.12.2026 12:00:01;;;DESKTOP\n"
    ),
}


def written(folder, name, text):
    data = text.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder / name


@pytest.mark.parametrize("name", SAME_LOGS)
def test_every_form_of_a_log_gives_the_same_rows(tmp_path, name):
    columns = Columns(features=FEATURES, arms=["a", "7"])
    rows = read_file(written(tmp_path, name, SAME_LOGS[name]), columns).rows
    assert [(r.arm, r.reward, r.probability, r.time, r.arms) for r in rows] == [
        ("a", 1, 0.25, NOON, ("a", "7")),
        ("7", None, 0.5, NOON + 1_000, None),
    ]
    assert [json.loads(row.features) for row in rows] == [
        {"age": 31.5, "device": "phone"},
        {"age": None, "device": "desktop"},
    ]


@pytest.mark.parametrize(
    "text", ["action,click,p\nx,1,0.5\n", '{"action":"x","click":1,"p":0.5,"reward":9}']
)
def test_columns_can_have_other_names(tmp_path, text):
    columns = Columns(arm="action", reward="click", probability="p")
    [row] = read_file(written(tmp_path, "log", text), columns).rows
    assert (row.arm, row.reward, row.probability) == ("x", 1, 0.5)


@pytest.mark.parametrize(
    "text",
    [
        "price,reward\n12.5,3\n",
        "action.price,reward\n12.5,3\n",
        '{"price":12.5,"reward":3}',
        '{"action":{"price":12.5},"density":4.2,"reward":3}',
    ],
)
def test_continuous_actions_are_read(tmp_path, text):
    [row] = read_file(written(tmp_path, "log", text), Columns(actions=["price"])).rows
    assert (row.arm, row.action, row.reward) == ("", {"price": 12.5}, 3)


@pytest.mark.parametrize("prefix", ["features", "Features", "FEATURES"])
def test_a_flattened_export_needs_no_names_for_its_features(tmp_path, prefix):
    path = written(tmp_path, "log", f"id,arm,reward,{prefix}.age,{prefix}.device\n9,a,1,31,phone\n")
    [row] = read_file(path, Columns()).rows
    assert json.loads(row.features) == {"age": 31, "device": "phone"}


def test_a_feature_may_share_its_name_with_another_column(tmp_path):
    path = written(tmp_path, "log", f"time,arm,reward,features.time\n{NOON},a,1,evening\n")
    [row] = read_file(path, Columns()).rows
    assert (row.time, json.loads(row.features)) == (NOON, {"time": "evening"})


def test_one_experiment_is_picked_from_several(tmp_path):
    path = written(tmp_path, "log", "experiment,arm,reward\nhome,a,1\ncart,b,0\n")
    assert [row.arm for row in read_file(path, Columns(), "cart").rows] == ["b"]
    with pytest.raises(ArmstreamError, match=r"several experiments.*--experiment"):
        read_file(path, Columns())
    with pytest.raises(ArmstreamError, match="did you mean 'cart'"):
        read_file(path, Columns(), "carts")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("item,reward\na,1\n", "no column 'arm'"),
        ("arm,reward\na,1\n,1\n", "line 3: has no 'arm'"),
        ("arm,reward\na,1\nb,lots\n", "line 3: 'lots' in 'reward' is not a number"),
        ("arm,reward,probability\na,1,0\n", "line 2: the probability 0 is not above 0"),
        ("arm,reward,probability\na,1,41\n", "line 2: the probability 41 "),
        ("arm,reward,arms\na,1,a b\n", "line 2: 'a b' in 'arms' is not a list"),
        ('[{"arm":"a","reward":1}, {"arm":"a"}]', "item 2: no field 'reward'"),
        ('[{"arm":"a","reward":1},', "truncated"),
        ('{"arm":"a","reward":1}\n{"arm":', "line 2: "),
        ('{"arm":"a"}', "line 1: no field 'reward'"),
        ('{"item":"a","reward":1}', "no column 'arm'; its columns are 'reward', 'item'"),
        ('{"arm":"a","reward":Infinity}', "line 1: 'Infinity' in 'reward' is not a finite"),
        ('{"arm":"a","reward":1}\r{"arm":"a","reward":-Infinity}', "line 2: '-Infinity' in"),
        ('{"arm":"a","reward":1}\n{"arm":null,"reward":1}', "line 2: has no 'arm'"),
        (
            '{"arm":"a","reward":1,"features":"phone"}',
            "line 1: 'phone' in 'features' is not a JSON",
        ),
        ('{"arm":"a","reward":1,"time":"01/02/2026"}', "line 1: .* day or its month first"),
        ("arm,reward,probability\na,1,1.0001\n", "line 2: the probability 1.0001 "),
        ('{\n  "arm": "a",\n  "reward": 1\n}', "line 1: write one object a line"),
        ("[]", "has no outcomes"),
        ('{"arm":"a","reward":1,"time":"soon"}', "line 1: 'soon' in 'time' is not a date"),
        ('{"arm":"a","reward":1,"arms":["b"]}', "line 1: the arm 'a' is not among"),
        pytest.param('{"meta":' + "[" * 100_000, "line 1: ", id="deep"),
        pytest.param('{"meta":"' + "x" * 2_000_000, "line 1: longer than", id="long"),
    ],
)
def test_a_bad_log_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ArmstreamError, match=cause):
        read_file(written(tmp_path, "log", text), Columns())


def as_csv(records):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_json_lines(records):
    return "\n".join(map(json.dumps, records))


@pytest.fixture(params=[as_csv, as_json_lines])
def read(request, tmp_path):
    """Writes records in one of the formats, each with an arm and a reward, and reads them."""

    def read(*records, **columns):
        text = request.param([{"arm": "a", "reward": 1, **record} for record in records])
        return read_file(written(tmp_path, "log", text), Columns(**columns))

    return read


@pytest.mark.parametrize(
    "time",
    [
        "25/12/2026 12:00",
        "12/25/26 12:00 PM",
        "25.12.2026 12:00:00",
        "25-Dec-26 12:00",
        "2026-12-25 14:00 UTC+2",
        "2026-12-25 07:00 GMT-05:00",
        "20261225120000",
        46381.5,
        NOON / 1_000,
        str(NOON / 1_000),
        NOON * 1_000_000,
    ],
)
def test_both_formats_read_the_same_dates(read, time):
    assert read({"time": time}).rows[0].time == NOON


def test_a_telling_date_settles_the_order_of_day_and_month_in_other_rows(read):
    first, last = read({"time": "01/12/2026 12:00"}, {"time": "25/12/2026 12:00"}).rows
    assert (first.time, last.time) == (NOON - 24 * 86_400_000, NOON)


def test_dates_and_unix_times_may_share_a_column(read):
    times = [NOON, NOON // 1_000, "2026-12-25T12:00Z"]
    assert [row.time for row in read(*({"time": it} for it in times)).rows] == [NOON] * 3


def test_times_that_only_count_the_rows_are_not_taken_for_days(read):
    times = [0, 50_000, 100_000]
    assert [row.time for row in read(*({"time": it} for it in times)).rows] == times


def test_arms_may_be_numbers(read):
    rows = read({"arm": 9.99, "arms": "[9.99, 14.5]"}, {"arm": 14.5, "arms": None}).rows
    assert [(row.arm, row.arms) for row in rows] == [("9.99", ("9.99", "14.5")), ("14.5", None)]


def test_a_number_finds_the_experiments_arm_whatever_zeros_it_has(read):
    log = read(
        {"arm": 14.9}, {"arm": 7.0}, {"arm": 1.1}, {"arm": "1.10"}, arms=["14.90", "7", "1.10"]
    )
    assert [row.arm for row in log.rows] == ["14.90", "7", "1.1", "1.10"]


def test_a_probability_of_one_in_single_precision_is_one(read):
    assert read({"probability": 1.0000001192092896}).rows[0].probability == 1


def test_features_may_be_an_object_written_as_text(read):
    [row] = read({"features": '{"age": NaN, "note": "NaN \\" NaN"}'}).rows
    assert json.loads(row.features) == {"age": None, "note": 'NaN " NaN'}


def test_an_empty_list_is_an_empty_object_or_no_offer(read):
    [row] = read(
        {"features": "[]", "arms": "[]", "arm_features": '{"a": []}', "ranking": "[]"}
    ).rows
    assert (row.features, row.arms, row.arm_features, row.ranking) == (
        b"{}",
        None,
        b'{"a":{}}',
        None,
    )


def test_names_that_became_floats_are_whole_numbers_again(read):
    names = {"id": 5.0, "item": 17.0, "arm": 2.0, "arms": "[2.0, 3.0]", "shop": 8.0}
    asked = {"also": ["id", "item"], "features": {"shop": Feature(buckets=4)}}
    row, other = read(names, names | {"item": math.nan}, **asked, exact_arms=True).rows
    assert (row.id, row.item, row.arm, row.arms, other.item) == ("5", "17", "2", ("2", "3"), None)
    assert json.loads(row.features) == {"shop": "8"}


@pytest.mark.parametrize(("other", "item"), [("998", "1017"), ("red,blue", "1,017")])
def test_thousands_separators_leave_a_column_of_whole_items(tmp_path, other, item):
    path = written(tmp_path, "log", f'item,arm,reward\n"1,017",a,1\n"{other}",a,0\n')
    assert [row.item for row in read_file(path, Columns(also=["item"])).rows] == [item, other]


def test_names_that_only_look_like_floats_are_kept(read):
    rows = [{"item": version, "arm": 2.0, "arms": "[2.0]"} for version in ("1.0", "1.1")]
    log = read(*rows, also=["item"], arms=["2.0"], exact_arms=True)
    assert [(row.item, row.arm) for row in log.rows] == [("1.0", "2.0"), ("1.1", "2.0")]


@pytest.mark.parametrize("item", [2.0**53, 1.23457e17])
def test_a_name_that_lost_digits_as_a_float_is_refused(read, item):
    with pytest.raises(ArmstreamError, match=r"line \d: .*may have lost digits"):
        read({"item": item}, also=["item"])


def test_nan_is_a_missing_value(read):
    [row] = read({"reward": math.nan, "age": math.nan}, features=FEATURES).rows
    assert (row.reward, json.loads(row.features)) == (None, {"age": None})


def test_na_is_a_value_among_text_and_missing_among_numbers(read):
    records = {"region": "NA", "age": "NA"}, {"arm": "NA", "region": "EU", "age": 3}
    rows = read(*records, features={"region": None, "age": None}).rows
    assert [(row.arm, json.loads(row.features)) for row in rows] == [
        ("a", {"region": "NA", "age": None}),
        ("NA", {"region": "EU", "age": 3}),
    ]


def test_features_may_be_inside_an_object_and_beside_it(read):
    record = {"features": '{"age": 3}', "device": "phone", "features.new": "x"}
    [row] = read(record, features=FEATURES).rows
    assert json.loads(row.features) == {"age": 3, "device": "phone", "new": "x"}


def test_a_feature_that_no_row_has_is_refused(read):
    with pytest.raises(
        ArmstreamError, match="no row has the feature 'devce'; did you mean 'device'"
    ):
        read({"device": "phone"}, features={"devce": None})


def test_mixed_outcomes_are_left_out_with_a_note(read):
    log = read({"mixed": None}, {"arm": "b", "mixed": True}, {"mixed": False})
    log.drop_unusable()
    assert ([row.arm for row in log.rows], log.left_out) == (["a", "a"], {"mixed": 1})
    assert "served two arms" in log.notes[0]


@pytest.mark.parametrize("other", ["BUY NOW", "Buy now.", "Buy  now"])
@pytest.mark.parametrize("known", [[], ["Buy now"]])
def test_spellings_are_two_arms_if_their_probabilities_say_so(read, other, known):
    arms = ["Buy now", other] * 10
    log = read(*({"arm": it, "probability": 0.5} for it in arms), arms=known)
    assert [row.arm for row in log.rows] == arms


def test_spellings_are_two_arms_if_a_row_offers_both(read):
    log = read({"arm": "a", "arms": '["a", "A"]'}, {"arm": "A", "arms": '["A"]'})
    assert [row.arm for row in log.rows] == ["a", "A"]


def test_spellings_in_csv_are_one_arm_if_their_probabilities_say_so(tmp_path):
    text = as_csv([{"arm": it, "reward": 1, "probability": 0.5} for it in "ababAb"])
    log = read_file(written(tmp_path, "log", text), Columns())
    assert "".join(row.arm for row in log.rows) == "ababab"
    assert "read 'A' as 'a'" in log.notes[0]


def test_odd_records_of_the_topic_stop_nothing():
    records = [
        b'{"experiment":"other","action":{"price":1},"reward":1}',
        b'{"experiment":"e","arm":"a","reward":1,"features":[1],"unit":"u1"}',
        b'{"experiment":"e","arm":"A","reward":1,"features":{"age":3}}',
    ]
    log = read_outcomes("outcomes", enumerate(records), Columns(features={"unit": ["u1"]}), "e")
    assert [(row.arm, row.features) for row in log.rows] == [("a", b""), ("A", b'{"age":3}')]
    assert "count as missing" in log.notes[0]


def test_a_file_that_is_missing_cut_or_not_utf8_names_the_cause(tmp_path):
    with pytest.raises(ArmstreamError, match="No such file"):
        read_file(tmp_path / "absent.csv", Columns())
    (tmp_path / "log.jsonl").write_text(JSON_LINES, encoding="utf-16")
    with pytest.raises(ArmstreamError, match="not UTF-8"):
        read_file(tmp_path / "log.jsonl", Columns())
    (tmp_path / "cut.gz").write_bytes(gzip.compress(JSON_LINES.encode())[:-20])
    with pytest.raises(ArmstreamError, match="ended before"):
        read_file(tmp_path / "cut.gz", Columns())
