"""An operator searches docs/runbook.md for the words on their screen, so they must be the same."""

import ast
import re

from testkit.jars import ROOT
from tests.deploy.chart import ALERTS

RUNBOOK = (ROOT / "docs" / "runbook.md").read_text(encoding="utf-8")
RUNTIME = ROOT / "worker" / "armstream" / "runtime"


def _quoted_under(heading):
    """What the first column of that section's table quotes."""
    section = RUNBOOK.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
    return {words for cell in cells for words in re.findall("`(.*?)`", cell)} - {"event"}


def _nodes(*folders):
    files = (file for folder in folders for file in folder.rglob("*.py"))
    return [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]


def _texts(nodes):
    return [it.value for it in nodes if isinstance(it, ast.Constant) and isinstance(it.value, str)]


def test_every_alert_has_an_entry():
    assert set(re.findall(r"^### (Armstream\w+)$", RUNBOOK, re.MULTILINE)) == ALERTS


def test_every_quoted_message_is_one_that_the_worker_has():
    texts = _texts(_nodes(RUNTIME.parent, ROOT / "schemas/armstream_schemas"))
    for heading in ("A worker ends with an error", "A probe fails", "Warnings in the log"):
        quoted = _quoted_under(heading)
        assert quoted
        assert [words for words in quoted if not any(words in text for text in texts)] == []


def test_every_warning_of_the_worker_has_an_entry():
    calls = [it for it in _nodes(RUNTIME) if isinstance(it, ast.Call)]
    warnings = [it.args[0] for it in calls if ast.unparse(it.func) == "logs.warning"]
    events = {_texts(ast.walk(event))[0].strip() for event in warnings}
    assert events == _quoted_under("Warnings in the log")
