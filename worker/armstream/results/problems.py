"""What is wrong now, in the words that the commands, the console, the API and the alerts share."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from armstream.formats.updates import Cause
from armstream.results.books.ledger import Ledger
from armstream.results.books.recent import Share, Traffic
from armstream.results.changes import in_force, in_words
from armstream.results.figures import duration
from armstream.results.health import ignored_of
from armstream.results.limits import limits_of
from armstream.results.metrics import stop_words
from armstream.results.results import Results
from armstream_schemas import Experiment

# With no sound records to show that a fault has ended, it is forgotten after this long.
_FORGOTTEN_MS = 86_400_000
# So the problems of a snapshot may be kept for this long.
PROBLEMS_STAND_MS = 3_600_000
# With fewer outcomes or records, nothing need be wrong.
_TELLING_OUTCOMES, _TELLING_RECORDS = 200, 20
# A limit is exceeded at so many times itself, once there have been so many decisions.
_OVERSPENT, _TELLING_SPEND = 1.05, 1_000
# A source has stopped after a pause that is this long, and so many times its longest.
_LEAST_PAUSE_MS, _PAUSE_FACTOR = 15 * 60_000, 3
# A source that feeds many experiments has few records for each, so it is judged by its own past.
_NEVER_USED, _EXPECTED_USES, _FALL = 100, 20, 5


class Problem(Struct, omit_defaults=True):
    """Something that needs attention.

    `cause` is for programs, and `what` for people. Neither quotes a record, so both can be labels
    of a metric. `advice` gives the figures and what to do, and `example` one real record.
    """

    what: str
    advice: str
    cause: str
    example: str | None = None

    @property
    def words(self) -> str:
        example = f" For example: {self.example}" if self.example else ""
        return f"{self.what}. {self.advice}{example}"


class Words(NamedTuple):
    """What a fault is called after "Contexts" or "Rewards", and from what share it matters."""

    what: str
    advice: str
    least_share: float = 0.01


FAULTS: dict[Cause, Words] = {
    "malformed": Words("cannot be read", "Mend what the sender writes."),
    "too_large": Words("are too large", "Send less in each."),
    "unknown_experiment": Words(
        "find no experiment", "Check the experiment's name, and that the workers can open it."
    ),
    "no_eligible_arm": Words(
        "offer no arm that can be served", "Check the arms' names, and their dates."
    ),
    "expired": Words(
        "are too old to be used", "Check the workers' lag and the sender's clock, or raise max_age."
    ),
    "out_of_range": Words("have a value out of range", "Mend the value, or set reward.range."),
    "overloaded": Words(
        "are turned away by a full worker", "Raise --max-pending or --max-waiting."
    ),
    "late": Words("come after their window", "Lengthen reward.window.", 0.05),
    "unmatched": Words(
        "match no decision",
        "Check that each has the id of its decision, and comes within reward.window.",
        0.05,
    ),
    "delayed": Words(
        "reach Kafka too late",
        "An application may have been cut off. A longer reward.grace would wait for it.",
    ),
    "without_decision": Words(
        "by unit find no decision",
        "Check that units are spelt as in the contexts, and that reward.window is long enough.",
        0.5,
    ),
}


def problems_of(results: Results, sources: Iterable[str], now: int) -> list[Problem]:
    """An experiment's problems. `sources` are the names of those that feed it now."""
    experiment, ledger = results.experiment, results.live
    found = [*_of_results(results), *_of_changes(results, now)]
    found += _of_limits(results, now)
    for kind in ("contexts", "rewards"):
        found += _of_records(kind.capitalize(), kind, ledger.recent.of(kind), FAULTS, now)
    for source in sources:
        found += _of_source(source, ledger, experiment, now)
    return [*found, *_of_window(ledger, experiment, now), *_of_spelling(ledger, experiment, now)]


def cannot_open(error: object) -> Problem:
    return Problem("Its model cannot be opened", str(error), "unreadable")


def _of_results(results: Results) -> Iterator[Problem]:
    experiment, ledger = results.experiment, results.live
    for stop in experiment.stops:
        advice = f"{stop_words(stop)} Everyone gets the baseline until you run armstream resume."
        yield Problem(f"The guard on {stop.metric} has stopped it", advice, "guard")
    if experiment.is_stopped:
        return
    if results.lift and results.lift.verdict < 0:
        advice = "Check that the reward measures what you want, or pause the experiment."
        yield Problem("It earns less than the baseline", advice, "worse_than_holdout")
    credited = any(fates.get("credited") for fates in ledger.fates.values())
    has_rewards = credited or ledger.statuses.get("rewarded")
    if ledger.statuses.get("defaulted", 0) >= _TELLING_OUTCOMES and not has_rewards:
        advice = "Check that the application sends them, with this experiment's name."
        yield Problem("No reward has joined", advice, "no_rewards")


def _of_changes(results: Results, now: int) -> Iterator[Problem]:
    """A fall that the policy has worked around is forgotten in time, unless the arm is down."""
    experiment = results.experiment
    if experiment.is_stopped:
        return
    for arm, change in in_force(results).items():
        words = in_words(change, experiment.reward.bounds, now)
        matters = change.is_down or now - change.time < _FORGOTTEN_MS
        if change.kind == "silent":
            advice = "Check that the application still sends rewards, and that they reach Kafka."
            yield Problem(words, advice, "silent_feed")
        elif arm and change.kind == "fell" and matters:
            advice = "Check the arm. It gets its traffic back by itself once it recovers."
            if experiment.any_arms:
                yield Problem("An arm has fallen", f"{words}. {advice}", "arm_fell")
            else:
                yield Problem(words, advice, "arm_fell")


def _of_limits(results: Results, now: int) -> Iterator[Problem]:
    for limit in limits_of(results.experiment, results.spends, now):
        spend = f"The spend is {limit.amount_words}."
        if limit.is_too_low:
            advice = f"{spend} Even the cheapest arm costs more. Raise it, or add a cheaper arm."
            yield Problem(f"No arm can meet the limit on {limit.metric}", advice, "limit")
        elif limit.spent > _OVERSPENT * limit.at_most and results.live.decisions >= _TELLING_SPEND:
            advice = (
                f"{spend} The baseline, the holdout, locks, min_share and min_exploration all "
                "spend, whatever the limit."
            )
            yield Problem(f"The limit on {limit.metric} is exceeded", advice, "limit")


def _of_records(
    subject: str, noun: str, traffic: Traffic, faults: Iterable[Cause], now: int
) -> Iterator[Problem]:
    for cause in filter(traffic.faults.__contains__, faults):
        words = FAULTS[cause]
        if (share := traffic.share_of(cause, words.least_share)) and _is_current(share, now):
            advice = f"{_seen_in(share, noun)} {words.advice}"
            yield Problem(f"{subject} {words.what}", advice, cause, share.last.example)


def _of_source(name: str, ledger: Ledger, experiment: Experiment, now: int) -> Iterator[Problem]:
    traffic, fates = ledger.recent.of("source", name), ledger.fates.get(name, {})
    check_topic = "Check that its topic gets records, and that the workers may read it."
    if not (read := fates.get("read", 0)):
        if ledger.decisions >= _TELLING_OUTCOMES:
            yield Problem(f"The source {name} has read nothing", check_topic, "source_stopped")
        return
    # The pause is measured up to the latest decision, since a shop that is shut sells nothing.
    pause = ledger.timeline.latest - (traffic.read_at or ledger.recent.since or now)
    usual = traffic.longest_pause
    is_long = pause > max(_LEAST_PAUSE_MS, _PAUSE_FACTOR * usual)
    if is_long and read >= _TELLING_RECORDS and not experiment.is_stopped:
        advice = f"It has had no record in {duration(pause)} of decisions. {check_topic}"
        yield Problem(f"The source {name} has stopped", advice, "source_stopped")
    refusals = (cause for cause in FAULTS if cause != "without_decision")
    refused = [*_of_records(f"Records of the source {name}", "records", traffic, refusals, now)]
    yield from refused
    if not refused and now - traffic.latest < _FORGOTTEN_MS:
        used = fates.get("credited", 0) + fates.get("decided", 0)
        yield from _of_unused(name, traffic, used, read)


def _of_unused(name: str, traffic: Traffic, used: int, read: int) -> Iterator[Problem]:
    """Records that are sound, but are filtered out or find no decision far more than they did."""
    usual = used / max(read - traffic.unused, 1)
    is_dry = traffic.unused >= (_EXPECTED_USES / usual if used else _NEVER_USED)
    least_share = 0 if is_dry else 1 - usual / _FALL
    missed = traffic.share_of("without_decision", least_share) if used or is_dry else None
    if missed and (is_dry or missed.records * usual >= _EXPECTED_USES):
        advice = f"{_seen_in(missed, 'records')} {FAULTS['without_decision'].advice}"
        what = f"Records of the source {name} find no decision"
        yield Problem(what, advice, "without_decision", missed.last.example)
    elif is_dry:
        advice = (
            f"The last {traffic.unused:,} were filtered out, or were duplicates. To check its "
            "filter, apply its file with --dry-run."
        )
        yield Problem(f"No record of the source {name} is used", advice, "source_unused")


def _of_window(ledger: Ledger, experiment: Experiment, now: int) -> Iterator[Problem]:
    share = ledger.recent.tight_rewards()
    if share and _is_current(share, now):
        advice = (
            f"It is {duration(experiment.reward.window_ms)}, and {share.count:,} of the last "
            f"{share.records:,} rewards only just came in time."
        )
        yield Problem("The reward window may be too short", advice, "tight")


def _of_spelling(ledger: Ledger, experiment: Experiment, now: int) -> Iterator[Problem]:
    """Only a likely misspelling is a problem, as contexts may well say more than is declared."""
    traffic = ledger.recent.of("contexts")
    for ignored in ignored_of(ledger, experiment):
        last = traffic.ignored.get((ignored.section, ignored.feature, ignored.category))
        if ignored.closest and last and now - last.time < _FORGOTTEN_MS:
            advice = f"The model has ignored it {ignored.how_often} of late."
            yield Problem("A feature seems to be misspelt", advice, "misspelt", ignored.words)
            return


def _is_current(share: Share, now: int) -> bool:
    return now - share.last.time < _FORGOTTEN_MS


def _seen_in(share: Share, noun: str) -> str:
    return f"That was so for {share.count:,} of the last {share.records:,} {noun}."
