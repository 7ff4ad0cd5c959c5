"""Folders of Parquet files that also hold a table's old versions."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import read_file
from armstream_schemas import ArmstreamError

FIRST, SECOND, THIRD = "20261201090000000", "20261202090000000", "20261203090000000"


def write(folder, name, arm="a", metadata=None):
    """A Parquet file of one row. Under any other name, an empty file."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"arm": [arm], "reward": [1]}, metadata=metadata), path)


def arms_in(folder):
    return sorted(row.arm for row in read_file(folder, Columns()).rows)


@pytest.fixture
def hudi(tmp_path):
    write(tmp_path, f"eu/f1-0_0-9-9_{FIRST}.parquet", "old")
    write(tmp_path, f"eu/f1-0_0-10-10_{SECOND}.parquet", "new")
    write(tmp_path, f"eu/f2-0_1-9-9_{FIRST}.parquet", "unchanged")
    write(tmp_path, f"us/f1-0_2-9-9_{FIRST}.parquet", "elsewhere")
    return tmp_path


def test_only_the_latest_version_of_each_hudi_file_is_read(hudi):
    assert arms_in(hudi) == ["elsewhere", "new", "unchanged"]


@pytest.mark.parametrize("done", [f"{SECOND}.commit", f"timeline/{SECOND}_{THIRD}.commit"])
def test_a_hudi_write_that_did_not_complete_is_not_read(hudi, done):
    write(hudi, f"eu/f1-0_0-11-11_{THIRD}.parquet", "uncommitted")
    for instant in (SECOND, THIRD):
        write(hudi / ".hoodie", f"{done.partition(SECOND)[0]}{instant}.inflight")
    write(hudi / ".hoodie", done)
    assert arms_in(hudi / "eu") == ["new", "unchanged"]


@pytest.mark.parametrize(
    "name", [f".hoodie/{THIRD}.replacecommit", f"eu/.f1-0_{SECOND}.log.1_0-1-1"]
)
def test_a_hudi_table_whose_files_do_not_tell_its_rows_is_refused(hudi, name):
    write(hudi, name)
    with pytest.raises(ArmstreamError, match=r"Hudi table.*export it"):
        arms_in(hudi)


@pytest.mark.parametrize("given", ["", "table", "table/data", "table/data/day=1"])
@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00001-9c12.metadata.json"),
        ("Paimon", "snapshot/snapshot-1"),
    ],
)
def test_other_versioned_tables_are_refused_from_above_or_inside(tmp_path, given, kind, mark):
    write(tmp_path, "table/data/day=1/0.parquet")
    write(tmp_path / "table", mark)
    with pytest.raises(ArmstreamError, match=f"{kind} table.*export it"):
        arms_in(tmp_path / given)


def test_iceberg_files_are_known_without_their_tables_metadata(tmp_path):
    write(tmp_path, "0.parquet", metadata={"iceberg.schema": "{}"})
    with pytest.raises(ArmstreamError, match="Iceberg table"):
        arms_in(tmp_path)
    assert arms_in(tmp_path / "0.parquet") == ["a"]
