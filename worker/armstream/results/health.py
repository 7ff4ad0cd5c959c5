"""What became of an experiment's records: how rewards joined, and what its sources gave."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import accumulate
from typing import get_args

from msgspec import Struct

from armstream.formats.updates import Fate, Section
from armstream.results.books.ledger import DELAY_EDGES, Ledger
from armstream_schemas import Experiment
from armstream_schemas.events import Status as OutcomeStatus

_PERCENTILES = (50, 90, 99)
# How alike two names are, from 0 to 1, if one is taken for a misspelling of the other.
_LIKENESS = 0.7


class Join(Struct):
    """`delay_ms` has percentiles of the time from a decision to its first reward."""

    pending: int
    rewarded: int
    defaulted: int
    not_shown: int
    unmatched: int
    late: int
    clipped: int
    dead_letters: dict[str, int]
    window_ms: int
    delay_ms: dict[str, int]
    # Rewards that have found their decision, whether or not its window has closed.
    credited: int = 0
    duplicates: int = 0
    without_decision: int = 0
    # Of the rewards that found no decision, those that reached Kafka after more than the grace.
    delayed: int = 0


class SourceStatus(Struct):
    """What became of a source's records, for one experiment."""

    name: str
    read: int = 0
    filtered: int = 0
    decided: int = 0
    credited: int = 0
    duplicate: int = 0
    dead_letter: int = 0
    without_decision: int = 0


class IgnoredInput(Struct):
    """An undeclared feature, or with `category`, a value that a declared feature does not list.

    A name is "" for all those that may be personal or are too many. `closest` is a declared name
    that it may be a misspelling of.
    """

    section: Section
    feature: str
    category: str | None
    count: int
    closest: str | None

    @property
    def how_often(self) -> str:
        return "once" if self.count == 1 else f"{self.count:,} times"

    @property
    def words(self) -> str:
        kind = "arm feature" if self.section == "arm_features" else "feature"
        if self.category is None:
            what = f"the {kind} {self.feature!r} is" if self.feature else f"other {kind}s are"
            problem = f"{what} not declared"
        else:
            what = repr(self.category) if self.category else "other values"
            problem = f"the {kind} {self.feature!r} does not list {what}"
        return problem + (f"; did you mean {self.closest!r}?" if self.closest else "")


def ignored_of(ledger: Ledger, experiment: Experiment) -> list[IgnoredInput]:
    """What recent contexts said in vain. Likely misspellings come first, then the commonest."""
    found = []
    for (section, feature, category), count in (
        ledger.recent.of("contexts").ignored_counts().items()
    ):
        declared = getattr(experiment, section)
        name = feature if category is None else category
        choices = declared if category is None else declared.get(feature, ())
        if name in map(str, choices):
            # The experiment has declared it since those contexts were counted.
            continue
        spellings = {str(choice).lower(): str(choice) for choice in choices}
        close = get_close_matches(name.lower(), spellings, n=1, cutoff=_LIKENESS) if name else []
        closest = spellings[close[0]] if close else None
        found.append(IgnoredInput(section, feature, category, count, closest))
    return sorted(found, key=lambda row: (row.closest is None, -row.count))


def join_of(ledger: Ledger, experiment: Experiment) -> Join:
    def total(fate: Fate) -> int:
        return sum(fates.get(fate, 0) for fates in ledger.fates.values())

    return Join(
        pending=max(ledger.decisions - sum(ledger.statuses.values()), 0),
        **{kind: ledger.statuses.get(kind, 0) for kind in get_args(OutcomeStatus)},
        unmatched=ledger.dead_letters.get("unmatched", 0),
        late=ledger.dead_letters.get("late", 0),
        clipped=ledger.clipped,
        dead_letters=ledger.dead_letters,
        window_ms=experiment.reward.window_ms,
        delay_ms=delay_percentiles(ledger.delays),
        credited=total("credited"),
        duplicates=total("duplicate"),
        without_decision=total("without_decision"),
        delayed=total("delayed"),
    )


def sources_of(ledger: Ledger, sources: Iterable[str]) -> list[SourceStatus]:
    names = sorted({*sources, *ledger.fates} - {""})
    return [SourceStatus(name, **ledger.fates.get(name, {})) for name in names]


def delay_percentiles(delays: dict[int, int]) -> dict[str, int]:
    """Each is the middle of its bin, and so within a tenth of the truth."""
    bins = sorted(delays)
    so_far = list(accumulate(delays[at] for at in bins))
    edges = [0, *DELAY_EDGES, DELAY_EDGES[-1] + 1]
    found = {}
    for percent in _PERCENTILES if bins else ():
        at = next(at for at, n in zip(bins, so_far, strict=True) if 100 * n >= percent * so_far[-1])
        found[f"p{percent}"] = (edges[at] + edges[at + 1] - 1) // 2
    return found
