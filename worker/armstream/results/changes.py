"""The changes that the model has noticed, in the user's units and in words."""

from datetime import UTC, datetime

from msgspec import Struct

from armstream.model import NoticedChange
from armstream.results.figures import figure, percent
from armstream.results.results import Results

_DAY_MS = 86_400_000


class ChangeStatus(Struct):
    """As `NoticedChange`, with rates in the user's units. `words` says all of it in a sentence."""

    kind: str
    arm: str | None
    time: int
    before: float
    after: float
    ended: int | None
    is_down: bool
    words: str


def changes_of(results: Results, now: int) -> list[ChangeStatus]:
    """The latest first."""
    low, high = results.experiment.reward.bounds
    return [
        ChangeStatus(
            change.kind,
            change.arm,
            change.time,
            low + (high - low) * change.before,
            low + (high - low) * change.after,
            change.ended,
            change.is_down,
            in_words(change, (low, high), now),
        )
        for change in sorted(results.changes, key=lambda change: -change.time)
    ]


def in_force(results: Results) -> dict[str | None, NoticedChange]:
    """The latest change of each arm that can still be served and has not come back.

    None stands for all arms together, and for a silent feed.
    """
    experiment = results.experiment
    served = {None, *experiment.arm_names} - experiment.out_of_date(results.time)

    def is_served(change: NoticedChange) -> bool:
        # Nothing says when an undeclared arm stops being offered.
        is_recent = experiment.any_arms and results.time - change.time < _DAY_MS
        return change.arm in served or is_recent

    lasting = (change for change in results.changes if change.ended is None)
    return {change.arm: change for change in filter(is_served, lasting)}


def in_words(change: NoticedChange, bounds: tuple[float, float], now: int) -> str:
    """A sentence without its full stop. A time has its date unless it is today's.

    >>> outage = NoticedChange("fell", "adyen", 50_520_000, 0.97, 0.0, 51_180_000, is_down=True)
    >>> in_words(outage, (0, 1), now=60_000_000)
    'adyen fell from 97% to 0 at 14:02 UTC, and got only probes; it came back at 14:13 UTC'
    """
    began, ended = _clock(change.time, now), change.ended is not None and _clock(change.ended, now)
    if change.kind == "silent":
        if ended:
            return f"Nothing earned a reward from {began} to {ended}, so nothing was learned"
        return f"Nothing has earned a reward since {began}, so the silent feed teaches nothing"
    before, after = (_rate(scaled, bounds) for scaled in (change.before, change.after))
    subject, pronoun = (change.arm, "it") if change.arm else ("All arms", "they")
    words = f"{subject} {change.kind} from {before} to {after} at {began}"
    if change.is_down:
        words += f", and {'got' if ended else 'gets'} only probes"
    return f"{words}; {pronoun} came back at {ended}" if ended else words


def _rate(scaled: float, bounds: tuple[float, float]) -> str:
    low, high = bounds
    return percent(scaled) if bounds == (0, 1) and scaled else figure(low + (high - low) * scaled)


def _clock(time: int, now: int) -> str:
    moment = datetime.fromtimestamp(time // 1000, UTC)
    date = "" if time // _DAY_MS == now // _DAY_MS else f" on {moment:%Y-%m-%d}"
    return f"{moment:%H:%M} UTC{date}"
