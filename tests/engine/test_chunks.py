import msgspec
import pytest
from msgspec import Raw

from armstream.formats.chunks import Chunk, StoredColumns, StoredDecision, columns_json, compressed
from armstream_schemas.events import Placement

PLAIN = StoredDecision("a", 0.5, 0)
FULL = StoredDecision(
    *("b", 0.25, 7, Raw(b'{"age":3}'), Raw(b"[null]"), "unit", ["b", "c"], "locked", {"x": 1.0}),
    *(5, 1, 2, "item", {"b": Raw(b"{}")}, [Placement("b", 0.25)]),
)


@pytest.mark.parametrize("decisions", [[PLAIN], [FULL], [PLAIN, FULL], [FULL, PLAIN] * 100])
def test_decisions_come_back_from_columns_and_from_the_rows_of_earlier_releases(decisions):
    for json in columns_json(StoredColumns.of(decisions)), msgspec.json.encode(decisions):
        chunk = Chunk("e", None, 0, ["id"] * len(decisions), compressed(json), b"")
        assert chunk.decisions() == decisions
