"""Logged outcomes, from JSON records, CSV or Parquet, for `evaluate` and `warm-start`."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from armstream.csv.sheet import Sheet, read_sheet
from armstream.csv.values import same_name, same_text
from armstream.offline.logs.columns import ON_REQUEST, Columns
from armstream.offline.logs.features import features_in
from armstream.offline.logs.from_json import Record, records_in, sheet_of
from armstream.offline.logs.from_parquet import is_parquet, parquet_records
from armstream.offline.logs.from_sheet import outcomes_of
from armstream.offline.logs.outcome import LoggedOutcome
from armstream_schemas import ArmstreamError, Experiment
from armstream_schemas.errors import did_you_mean

_MIXED = "mixed"


@dataclass
class Log:
    """One experiment's rows. `left_out` counts, by cause, those that were dropped."""

    source: str
    rows: list[LoggedOutcome]
    notes: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    # Its columns that are called `item` or `position`, and that nobody asked for.
    passed_over: list[str] = field(default_factory=list)

    def drop(self, cause: str, unwanted: Callable[[LoggedOutcome], object]) -> None:
        kept = [row for row in self.rows if not unwanted(row)]
        if len(kept) < len(self.rows):
            self.left_out[cause] += len(self.rows) - len(kept)
        self.rows = kept

    def drop_unusable(self, *reasons: str) -> None:
        """Drop rows decided for one of these reasons, and those with no usable reward."""
        self.left_out.update(row.reason for row in self.rows if row.reason in reasons)
        self.rows = [row for row in self.rows if row.reason not in reasons]
        self.drop("not shown", lambda row: row.status == "not_shown")
        self.drop("no reward", lambda row: row.reward is None)
        self.drop(_MIXED, lambda row: row.mixed)
        if self.left_out[_MIXED]:
            self.notes.append("mixed outcomes are left out: each of their ids was served two arms")

    def drop_void(self, experiment: Experiment) -> None:
        """Drop the rows of the experiment's voided periods."""
        if experiment.voided:
            self.drop("voided", lambda row: row.time and experiment.is_void(row.time, row.played))

    def feature_names(self) -> set[str]:
        """The features to which any row gives a value."""
        objects = map(features_in, {row.features for row in self.rows})
        return {name for features in objects for name in features}

    def need_items(self, needed_by: str) -> None:
        """Drop the rows that have no item. Raises ArmstreamError if none has one."""
        if self.rows and not any(row.item for row in self.rows):
            raise self.error(
                f"has no items, which {needed_by} needs; name their column with --item-column"
            )
        self.drop("with no item", lambda row: not row.item)

    def positions(self) -> int:
        """How many its longest ranking has. It is 0 if the log does not tell positions."""
        last = (
            len(it.ranking or ()) if it.position is None else it.position + 1 for it in self.rows
        )
        return max(last, default=0)

    def need_positions(self, needed_by: str) -> None:
        if self.rows and not self.positions():
            raise self.error(
                f"has no 'ranking' and no 'position', which {needed_by} needs; "
                "name the column of positions with --position-column"
            )

    def of_arms(self) -> "Log":
        """A row for each arm that was placed, whose features are the arm's."""
        rows = [
            LoggedOutcome(arm=arm, reward=None, features=bytes(features.get(arm, b"")))
            for row in self.rows
            for features in [row.features_by_arm()]
            for arm in row.played
        ]
        return Log(self.source, rows)

    def has_arm_features(self) -> bool:
        return any(row.arm_features or row.own_features for row in self.rows)

    def note_unmatched_features(
        self, experiment: Experiment, called: str = "the experiment"
    ) -> None:
        """Point out features that only the experiment has, and those that only the log has."""
        declared = experiment.features
        # A cycle is read from the row's time.
        wanted = {name for name, kind in declared.items() if not getattr(kind, "cycle", None)}
        self._note_unmatched("features", self.feature_names(), wanted, called)
        found = self.of_arms().feature_names() if self.has_arm_features() else set()
        found.update(*experiment.declared_arm_features.values())
        self._note_unmatched("arm features", found, set(experiment.arm_features), called)

    def _note_unmatched(self, what: str, found: set[str], wanted: set[str], called: str) -> None:
        if absent := wanted - found:
            self.notes.append(f"no row has these {what} of {called}: {quoted(absent)}")
        if unused := found - wanted:
            self.notes.append(f"left out {what} that {called} does not have: {quoted(unused)}")

    def error(self, problem: str) -> ArmstreamError:
        left_out = f" (left out: {listing(self.left_out)})" if self.left_out else ""
        return ArmstreamError(f"{self.source}: {problem}{left_out}")


def listing(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in counts.items())


def quoted(names: Iterable[str]) -> str:
    return f"{', '.join(map(repr, sorted(names))):.300}"


def read_file(path: Path, columns: Columns, experiment: str | None = None) -> Log:
    """Read JSON Lines, a JSON array or CSV, gzipped if the name ends in .gz; or Parquet.

    With no `experiment` named, the file must hold only one.
    """
    records = parquet_records(path, columns) if is_parquet(path) else records_in(path)
    if records is not None:
        sheet = sheet_of(str(path), records, columns, experiment)
    else:
        arm = [] if columns.actions else [columns.arm or "arm"]
        sheet = read_sheet(path, needs=arm + [columns.reward or "reward"] * columns.needs_reward)
    sheet = _of_one_experiment(sheet, experiment)
    unused = (it for it in sheet.names + sheet.unread if not columns.uses(it))
    passed_over = [it for it in unused if same_name(it) in ON_REQUEST]
    return Log(sheet.source, outcomes_of(sheet, columns), sheet.notes, passed_over=passed_over)


def read_outcomes(
    topic: str, records: Iterable[Record], columns: Columns, experiment: str | None
) -> Log:
    """Read the records of the outcomes topic."""
    sheet = _of_one_experiment(sheet_of(topic, records, columns, experiment), experiment)
    return Log(topic, outcomes_of(sheet, columns, is_topic=True), sheet.notes)


def _of_one_experiment(sheet: Sheet, wanted: str | None) -> Sheet:
    """Rows that name no experiment belong to any."""
    names = sheet.cells("experiment") if sheet.find("experiment") else []
    others = sorted(set(names) - {wanted, ""})
    if wanted is None and len(others) > 1:
        listed = quoted(others[:3])
        raise sheet.error(
            f"holds several experiments, such as {listed}; pick one with --experiment"
        )
    if wanted and others:
        sheet = sheet.only([name in (wanted, "") for name in names])
        for name in others:
            if same_text(name) == same_text(wanted):
                sheet.note(f"left out the rows of {name!r}, which is not spelt {wanted!r}")
    if not len(sheet):
        of = f" of the experiment {wanted!r}{did_you_mean(wanted, others)}" if wanted else ""
        raise sheet.error(f"has no outcomes{of}")
    return sheet
