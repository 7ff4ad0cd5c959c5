from pathlib import Path

from armstream.runtime.observe.metric_list import METRICS

PAGE = Path(__file__).parents[2] / "docs" / "metrics.md"


def test_the_docs_list_every_metric():
    rows = [f"| `{m.name}` | {m.kind} | {', '.join(m.labels)} | {m.meaning} |" for m in METRICS]
    lines = PAGE.read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if line.startswith("| `armstream_")] == rows
