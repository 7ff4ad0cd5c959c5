"""What happened in one experiment: the totals and evidence behind /metrics and `status`."""

from bisect import bisect_left, bisect_right
from collections import Counter

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from armstream.formats.history import Stretch
from armstream.formats.stored import pack
from armstream.formats.updates import Closed, Fates, Opened, Update
from armstream.model import Model
from armstream.results.books.arm_totals import ArmTotals
from armstream.results.books.contest import Contest
from armstream.results.books.example import Example, renewed
from armstream.results.books.lift import Holdout
from armstream.results.books.metric_totals import MetricBook, add_metrics, forget_arm
from armstream.results.books.offers import add_offers
from armstream.results.books.periods import Periods
from armstream.results.books.positions import by_position
from armstream.results.books.recent import Recent
from armstream.results.books.sample import Sample, arm_code
from armstream.results.books.tally import Tally
from armstream.results.books.timeline import Point, Timeline, busiest_shares
from armstream_schemas import Experiment, limits
from armstream_schemas.times import duration_ms

# Delay bin i ends just before DELAY_EDGES[i] ms. Bins are 19% wide, and reach past ten years.
DELAY_EDGES = sorted({round(2 ** (step / 4)) for step in range(160)})
_FADES_PER_HALF_LIFE = 16
# An arm can be gone once it has missed so many pulls, at the rate that it used to have.
_MISSED_PULLS = 7
# With `arms: any`, the totals of the arms that the ledger does not keep by name.
OTHER_ARMS = ""


class ConcludedResults(Struct):
    """The packed ledger and the model as they were when the experiment was concluded."""

    time: str
    ledger: bytes
    # Empty where no result depends on the model.
    model: bytes


class Ledger(Struct, omit_defaults=True):
    """It depends only on the updates and their order, so a restart changes nothing."""

    arms: dict[str, ArmTotals] = {}
    decisions: int = 0
    offers: dict[str, int] = {}
    statuses: dict[str, int] = {}
    clipped: int = 0
    dead_letters: dict[str, int] = {}
    delays: dict[int, int] = {}
    truths: int = 0
    pseudo_regret: float = 0.0
    raw_regret: float | None = None
    faded_at: int = 0
    sample: Sample = field(default_factory=Sample)
    holdout: Holdout | None = None
    taught: list[Stretch] = []
    taught_rows: int = 0
    fates: Fates = {}
    timeline: Timeline = field(default_factory=Timeline)
    concluded: ConcludedResults | None = field(default=None, name="stood")
    recent: Recent = field(default_factory=Recent)
    # None only until the first update, as in a ledger that release 0.2.0 stored.
    contest: Contest | None = None
    metrics: MetricBook = {}
    # The decisions for units outside the rollout, which nothing else here counts.
    excluded: int = 0
    # Regret is estimated from the periods, in hindsight, unless and until there is a tally.
    periods: Periods = field(default_factory=Periods)
    tally: Tally | None = None
    # The outcomes of voided periods. Nothing else here counts them, or their decisions.
    voided: int = 0
    example: Example | None = None

    @property
    def outcomes(self) -> int:
        return sum(self.statuses.values())

    def follow_conclusion(self, experiment: Experiment, model: Model) -> None:
        """Call this before each update, so that the first after a conclusion saves the results."""
        if (conclusion := experiment.concluded) is None:
            self.concluded = None
        elif not (self.concluded and self.concluded.time == conclusion.time):
            state = model.dump() if self.sample.seen else b""
            self.concluded = ConcludedResults(
                conclusion.time, pack(replace(self, concluded=None)), state
            )

    def record(self, update: Update, experiment: Experiment) -> None:
        self.contest = self.contest or Contest()
        if update.opened:
            self._note_time(update.opened.time)
            self._open(update.opened)
            add_offers(self.offers, update.opened.offers)
        if update.closed and update.closed.arms:
            self._close(update.closed, experiment)
            self.contest.record(update.closed, experiment)
        for reason, count in update.dead_letters.items():
            self.dead_letters[reason] = self.dead_letters.get(reason, 0) + count
        for source, fates in update.fates.items():
            totals = self.fates.setdefault(source, {})
            for fate, count in fates.items():
                totals[fate] = totals.get(fate, 0) + count
        self.recent.record(update, experiment)
        self._forget_oldest(experiment)

    def take_back(self, void: Closed, experiment: Experiment) -> None:
        """Take out the decisions of outcomes that are void."""
        self.voided += len(void.arms)
        self.decisions -= len(void.arms)
        for name, count in Counter(ledger_names(by_position(void)[0].arms, experiment)).items():
            if arm := self.arms.get(name) or self.arms.get(OTHER_ARMS):
                arm.pulls = max(arm.pulls - count, 0)

    def arm(self, name: str) -> ArmTotals:
        return self.arms.get(name) or self.arms.setdefault(name, ArmTotals())

    def busiest(self) -> list[str]:
        """The arms that have been pulled, those with the most pulls first."""
        pulled = (name for name, arm in self.arms.items() if arm.pulls)
        return sorted(pulled, key=lambda name: -self.arms[name].pulls)

    def gone(self) -> set[str]:
        """The arms that the example's offer lacks, and whose pulls have stopped.

        Neither is enough alone: offers differ between contexts, and a policy abandons poor arms.
        """
        if not ((example := self.example) and example.arms):
            return set()
        offered = {*map(arm_code, [*example.arms, OTHER_ARMS]), *example.more_codes}
        return {
            name
            for name, arm in self.arms.items()
            if arm.pulls * (self.decisions - arm.last) > _MISSED_PULLS * (arm.last - arm.first)
            and arm_code(name) not in offered
        }

    def point(self) -> Point:
        """How things stand, for the timeline."""
        arms = self.arms.values()
        return Point(
            self.timeline.latest,
            self.decisions,
            sum(arm.outcomes - arm.not_shown for arm in arms),
            sum(arm.reward_sum for arm in arms),
            self.pseudo_regret,
            busiest_shares({name: arm.pulls for name, arm in self.arms.items()}),
        )

    def recall(
        self, arms: list[str], scaled: list[float], times: list[int], experiment: Experiment
    ) -> None:
        """Add a log's rows as evidence. They are no pulls, outcomes or rewards."""
        self.taught_rows += len(arms)
        arms = ledger_names(arms, experiment)
        for (name, reward), count in Counter(zip(arms, scaled, strict=True)).items():
            self.arm(name).observe(reward, count)
        if experiment.half_life is None:
            return
        self._fade(max(times), experiment)
        half_life = duration_ms(experiment.half_life)
        for name, reward, time in zip(arms, scaled, times, strict=True):
            lost = 1 - 0.5 ** (max(self.faded_at - time, 0) / half_life)
            self.arms[name].faded_count += lost
            self.arms[name].faded_total += lost * reward

    def _note_time(self, time: int) -> None:
        timeline = self.timeline
        timeline.latest = timeline.latest or time
        if timeline.is_due(self.decisions):
            timeline.add(self.point())
        timeline.latest = max(timeline.latest, time)

    def _open(self, opened: Opened) -> None:
        before = self.decisions
        self.excluded += opened.excluded
        self.decisions += sum(opened.pulls.values()) - opened.lower
        for name, count in opened.pulls.items():
            arm = self.arm(name)
            if not arm.pulls:
                arm.first = before
            arm.pulls += count
            arm.last = self.decisions

    def _fade(self, time: int, experiment: Experiment) -> None:
        """Age the recent evidence, in steps, so that most updates touch only their own arms."""
        if experiment.half_life is None:
            return
        self.faded_at = self.faded_at or time
        half_lives = (time - self.faded_at) / duration_ms(experiment.half_life)
        if half_lives * _FADES_PER_HALF_LIFE >= 1:
            lost = 1 - 0.5**half_lives
            self.faded_at = time
            for arm in self.arms.values():
                count, total = arm.recent
                arm.faded_count += lost * count
                arm.faded_total += lost * total

    def _close(self, closed: Closed, experiment: Experiment) -> None:
        self._fade(closed.times[-1], experiment)
        self.add_totals(closed, experiment)
        if not self.tally and is_one_choice(experiment):
            self.periods.add(closed, experiment, self.arms)
        if (experiment.features or experiment.actions) and not experiment.per_item:
            self.sample.add(closed, experiment)
        if experiment.features or experiment.needs_offers:
            self.example = renewed(self.example, closed, experiment, self.arms)

    def add_totals(self, closed: Closed, experiment: Experiment) -> None:
        """Count outcomes in the books that are plain sums, which a repair can take them out of."""
        is_first = not self.statuses
        for status in set(closed.statuses):
            self.statuses[status] = self.statuses.get(status, 0) + closed.statuses.count(status)
        has_clipped = self.clipped > 0
        self._count(by_position(closed)[0] if closed.rankings else closed, experiment)
        self._count_delays(closed.delays)
        self.truths += closed.truths
        self.pseudo_regret += closed.pseudo_regret
        if closed.raw_regret is not None:
            self.raw_regret = (self.raw_regret or 0.0) + closed.raw_regret
        if not experiment.holdout:
            self.holdout = None
        elif closed.holdout == experiment.holdout:
            if not (self.holdout and self.holdout.describes(experiment)):
                self.holdout = Holdout.start(experiment, 0 if is_first else min(closed.times))
            self.holdout.record(closed, experiment, has_clipped)

    def _count_delays(self, given: list[int | None]) -> None:
        """Sorted delays are counted a bin at a time, which is quicker than one by one."""
        delays, start = sorted([delay for delay in given if delay is not None]), 0
        while start < len(delays):
            at = bisect_right(DELAY_EDGES, delays[start])
            end = bisect_left(delays, DELAY_EDGES[at]) if at < len(DELAY_EDGES) else len(delays)
            self.delays[at] = self.delays.get(at, 0) + end - start
            start = end

    def _count(self, closed: Closed, experiment: Experiment) -> None:
        low, high = experiment.reward.bounds
        arms, span = self.arms, high - low
        names = ledger_names(closed.arms, experiment)
        add_metrics(self.metrics, closed, names, experiment.metrics)
        # Most rewards are 0 or 1, so a batch has few different rows.
        rows = Counter(zip(names, closed.statuses, closed.rewards, strict=True))
        mixed = Counter((names[at], closed.statuses[at], closed.rewards[at]) for at in closed.mixed)
        for (name, status, reward), count in rows.items():
            arm = arms.get(name) or self.arm(name)
            arm.outcomes += count
            arm.reward_sum += (reward or 0.0) * count
            if status == "not_shown":
                arm.not_shown += count
            elif reward is not None:
                usable = count - mixed[name, status, reward] if mixed else count
                if not low <= reward <= high:
                    reward = low if reward < low else high
                    self.clipped += count
                arm.observe((reward - low) / span, usable)

    def _forget_oldest(self, experiment: Experiment) -> None:
        if len(self.arms) <= limits.RETIRED_ARMS + len(experiment.arm_names):
            return
        retired = self.arms.keys() - {*experiment.arm_names, OTHER_ARMS}
        by_age = sorted(retired, key=lambda name: (self.arms[name].last, name))
        # With `arms: any` new names never stop coming, so it makes room for a good many at once.
        kept = limits.RETIRED_ARMS * 9 // 10 if experiment.any_arms else limits.RETIRED_ARMS
        for name in by_age[:-kept]:
            forgotten = self.arms.pop(name)
            forget_arm(self.metrics, name, OTHER_ARMS if experiment.any_arms else None)
            if experiment.any_arms:
                self.arm(OTHER_ARMS).absorb(forgotten)


def is_one_choice(experiment: Experiment) -> bool:
    """Whether an arm has one mean reward, the same for every context, item and position."""
    varies = experiment.features or experiment.arm_features or experiment.per_item
    return not (varies or experiment.actions or experiment.positions > 1)


def ledger_names(arms: list[str], experiment: Experiment) -> list[str]:
    """Where each item has arms of its own, their names mean nothing across items."""
    return [OTHER_ARMS] * len(arms) if experiment.per_item and experiment.any_arms else arms


def scaled_rewards(closed: Closed, experiment: Experiment) -> NDArray[np.float64]:
    """Each outcome's reward, clipped and scaled to [0, 1]; NaN if it is no evidence."""
    scaled = scale(closed.shown_rewards(), experiment)
    if closed.mixed:
        scaled[closed.mixed] = np.nan
    return scaled


def scale(rewards: NDArray[np.float64], experiment: Experiment) -> NDArray[np.float64]:
    """From the user's units to [0, 1]. NaN stays NaN."""
    low, high = experiment.reward.bounds
    return np.minimum(np.maximum((rewards - low) / (high - low), 0.0), 1.0)
