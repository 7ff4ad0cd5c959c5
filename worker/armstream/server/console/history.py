"""An experiment's history on its page: the rows of the list, and the marks on the curves."""

from typing import Any

from armstream.admin.change_words import heading, moment
from armstream.formats.revisions import Revision
from armstream.server.console.charts import Chart, Mark
from armstream.server.console.view import View

_MOST_ROWS = 20


def history_values(view: View, revisions: list[Revision]) -> dict[str, Any]:
    """What the templates need, given the revisions with the latest first."""
    return {
        "history": [(moment(revision), revision) for revision in revisions[:_MOST_ROWS]],
        "earlier_history": len(revisions[_MOST_ROWS:]),
        "regret_chart": view.regret_chart and _marked(view.regret_chart, revisions),
        "share_chart": view.share_chart and _marked(view.share_chart, revisions),
    }


def _marked(chart: Chart, revisions: list[Revision]) -> Chart:
    """The chart with a mark for each revision that was made during its period."""
    start, end = chart.period
    marks = [
        Mark(
            round(100 * (revision.time - start) / (end - start), 2),
            "bad" if revision.action == "stop" else "open",
            "\n".join(filter(None, [heading(revision), revision.message, *revision.changes])),
        )
        for revision in reversed(revisions)
        if revision.time is not None and start <= revision.time <= end
    ]
    return chart._replace(marks=marks)
