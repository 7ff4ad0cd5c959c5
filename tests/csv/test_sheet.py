import gzip

import numpy as np
import pytest

from armstream.csv import layout as table_layout
from armstream.csv.sheet import read_sheet
from armstream_schemas.errors import ArmstreamError

CLEAN = "arm,price,count\nshort,1.5,1200\nlong,-2.25,7\nshort,3,9\n"
NOON = 1_798_718_400_000  # 2026-12-31 12:00 UTC


@pytest.fixture
def table(tmp_path):
    def read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_sheet(path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("arm,price,count", " ARM ,Price,COUNT"),
        "Prices, 2026\n\n" + CLEAN,
        "Prices,,\nExported,2026-01-01,\n,,\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN + "Total,2.25,1216\n",
        CLEAN.replace("long", "# a remark\narm,price,count\nlong"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("1200", "1\u00a0200").replace("-2.25", "($2.25)"),
        CLEAN.replace("short,3", "short.,3"),
        CLEAN.replace("-", "\u2212").replace("short,3", "SHORT,3.0"),
        ",arm,price,count\n0,short,1.5,1200\n1,long,-2.25,7\n2,short,3,9\n",
        "arm;price;count\nshort;1,5;1.200\nlong;-2,25;7\nshort;3;9",
    ],
)
def test_a_file_as_users_save_it_reads_like_a_clean_one(table, text):
    read = table(text)
    assert read.categories("arm") == ["short", "long", "short"]
    assert read.numbers("price").tolist() == [1.5, -2.25, 3]
    assert read.numbers("count").tolist() == [1200, 7, 9]


def test_a_gzipped_file_is_read(tmp_path):
    (path := tmp_path / "table.csv.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    assert len(read_sheet(path)) == 3


def test_needed_columns_find_the_header_below_rows_that_are_as_wide(table):
    assert table("Source,shop\nTest ID,clicks\n1,2\n", needs=["test_id"]).cells("clicks") == ["2"]


def test_missing_markers_are_missing_but_an_arm_may_be_called_none(table):
    read = table("arm,x\nnone,NA\n?,1\nN/A,none\n-,\n")
    assert read.categories("arm") == ["none", None, None, "-"]
    assert np.isnan(read.numbers("x")).tolist() == [True, False, True, True]


def test_counts_settle_what_a_lone_separator_means(table):
    read = table('a,b\n"2,551",2.551\n')
    assert read.numbers("a", whole=True) == read.numbers("b", whole=True) == 2551


def test_a_stray_cell_among_numbers_is_missing_and_noted(table):
    read = table("k,x\n" + "".join(f"a,{n}\n" for n in range(20)) + "a,old\n")
    assert read.is_numeric("x")
    assert np.isnan(read.numbers("x", strict=False)[-1])
    assert "line 22: 'old'" in read.notes[0]


@pytest.mark.parametrize(
    "cell",
    [
        "2026-12-31 12:00:00",
        "2026-12-31T13:00+01:00",
        "2026/12/31 12:00",
        "31/12/2026 12:00",
        "12/31/2026 12:00 PM",
        "31.12.2026 12:00",
        "12/31/26 12:00",
        "31-Dec-26 12:00",
        "31 Dec 2026 12:00 UTC",
        "1798718400",
        "1798718400000",
        "46387.5",
    ],
)
def test_every_spelling_of_a_time_is_the_same_instant(table, cell):
    assert table(f"k,at\na,{cell}\n").times("at").tolist() == [NOON]


def test_one_telling_date_settles_the_order_for_its_column(table):
    first, last = table("k,at\na,01/12/2026\na,31/12/2026\n").times("at")
    assert last - first == 30 * 86_400_000


@pytest.mark.parametrize(
    ("text", "ask", "message"),
    [
        ("k,x\na,01/02/2026\n", "times", "line 2: '01/02/2026' .* day or its month first"),
        ("k,x\na,soon\n", "times", "line 2: 'soon' in 'x' is not a date"),
        ("k,x\na,Dec 2026\n", "times", "'Dec 2026' in 'x' is not a date"),
        ("k,x\na,31 Dec 2026 12:00 CST\n", "times", "is not a date"),
        ("k,x\na,31 Dec 2026 12:00 +99:00\n", "times", "is not a date"),
        ('k,x\na,"1,234"\n', "numbers", "line 2: '1,234' .* decimals or thousands"),
        ("k;x\na;1.234\n", "numbers", "decimals or thousands"),
        ("k;x\na;1.5\nb;2,5\n", "numbers", "line 3: '2,5' .* decimal comma"),
        ("k,x\na,1e999\n", "numbers", "is not a number"),
        ("k,xs\na,1\n", "cells", "no column 'x'; did you mean 'xs'"),
        ("k,x\na,1\nb,2\nc,3,4\n", "cells", "line 4: 3 cells, but the header has 2"),
        ("x,x\n1,2\n", "cells", "two columns are called 'x'"),
        ('k,x\na,1\nb,"2\nc,3\n', "cells", "line 3: .*quote"),
        ("k,x\n", "cells", "a header and no rows"),
        ("\n", "cells", "is empty"),
        ("k,x\né,1\n".encode("latin-1"), "cells", "not UTF-8"),
    ],
)
def test_a_broken_or_ambiguous_file_is_refused_with_the_cause(table, text, ask, message):
    with pytest.raises(ArmstreamError, match=message):
        getattr(table(text), ask)("x")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_a_file_past_a_limit_is_refused(table, monkeypatch, limit):
    monkeypatch.setattr(table_layout, limit, 2)
    with pytest.raises(ArmstreamError, match="more than"):
        table(CLEAN)
