"""Draw simulated regret curves into an image file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from armstream.offline.simulation.race import Result
from armstream_schemas.errors import ArmstreamError

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_STYLE: Any = {
    "text.parse_math": False,  # Names come from users, and a $ in one is only a $.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def check_target(path: Path) -> None:
    """Refuse before the simulation what would fail after it."""
    if path.suffix.lower() not in _FORMATS:
        raise ArmstreamError(f"--plot {path}: the name must end in one of {', '.join(_FORMATS)}")
    if not path.parent.is_dir():
        raise ArmstreamError(f"--plot {path}: there is no folder {path.parent}")


def plot(results: Sequence[Result], title: str, path: Path) -> None:
    """Mean regret in a band of two standard errors. Bounds dwarf it, so they get a second panel."""
    bounded = any(result.bounds is not None for result in results)
    with rc_context(_STYLE):
        figure = Figure(figsize=(11 if bounded else 8, 4.4), layout="constrained")
        figure.suptitle(title)
        panels = figure.subplots(1, 1 + bounded, squeeze=False)[0]
        for number, result in enumerate(results):
            _draw(panels[0], result, f"C{number}")
            if bounded:
                _draw_bound(panels[1], result, f"C{number}")
        panels[0].set(ylabel="cumulative regret, ± 2 standard errors", ylim=(0, None))
        panels[0].legend(loc="upper left")
        if bounded:
            panels[1].set_ylabel("the same and its bounds, log scale")
            panels[1].set_yscale("symlog", linthresh=1)
            panels[1].legend(loc="lower right")
        for panel in panels:
            panel.set(xlabel="round", xlim=(0, results[0].rounds[-1]))
            panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        try:
            figure.savefig(path, dpi=100)
        except OSError as error:
            raise ArmstreamError(f"--plot {path}: {error.strerror}") from None


def _draw(panel: Axes, result: Result, colour: str) -> None:
    mean = result.curves.mean(axis=0)
    panel.plot(result.rounds, mean, color=colour, label=f"{result.policy}: {result.regret:,.0f}")
    if result.errors is not None:
        low, high = mean - 2 * result.errors, mean + 2 * result.errors
        panel.fill_between(result.rounds, low, high, color=colour, alpha=0.2, linewidth=0)


def _draw_bound(panel: Axes, result: Result, colour: str) -> None:
    panel.plot(result.rounds[1:], result.curves.mean(axis=0)[1:], color=colour)
    if result.bounds is not None:
        label = f"bound for {result.policy}: {result.bound:,.0f}"
        panel.plot(result.rounds[1:], result.bounds[1:], "--", color=colour, label=label)
