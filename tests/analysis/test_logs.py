import gzip
import json

import pytest

from armstream.analysis.logs.log import read_file
from armstream.analysis.logs.outcome import Columns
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
        ('[{"arm":"a","reward":1}, {"arm":"a"}]', "item 2: .*`reward`"),
        ('[{"arm":"a","reward":1},', "truncated"),
        ('{"arm":"a","reward":1}\n{"arm":', "line 2: "),
        ('{"arm":"a"}', "line 1: .*`reward`"),
        ('{"item":"a","reward":1}', "line 1: no field 'arm'"),
        ('{"arm":"a","reward":"NaN"}', "line 1: the reward nan"),
        ('{"arm":"a","reward":1,"time":"soon"}', "line 1: 'soon' is not a date"),
        ('{"arm":"a","reward":1,"arms":["b"]}', "line 1: the arm 'a' is not among"),
        pytest.param('{"meta":' + "[" * 100_000, "line 1: ", id="deep"),
        pytest.param('{"meta":"' + "x" * 2_000_000, "line 1: longer than", id="long"),
    ],
)
def test_a_bad_log_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ArmstreamError, match=cause):
        read_file(written(tmp_path, "log", text), Columns())


def test_a_missing_or_cut_file_names_the_cause(tmp_path):
    with pytest.raises(ArmstreamError, match="No such file"):
        read_file(tmp_path / "absent.csv", Columns())
    (tmp_path / "cut.gz").write_bytes(gzip.compress(JSON_LINES.encode())[:-20])
    with pytest.raises(ArmstreamError, match="ended before"):
        read_file(tmp_path / "cut.gz", Columns())
