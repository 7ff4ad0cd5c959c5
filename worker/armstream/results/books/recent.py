"""What became of an experiment's latest records, so that a warning goes by today's traffic.

Each input is counted in its last three periods. A period lasts at least a minute and at least 100
records, so it suits ten records a day as well as ten thousand a second.
"""

from collections import Counter
from collections.abc import Container, Mapping

from msgspec import Struct

from armstream.formats.updates import Cause, Fate, Fault, Ignored, Input, Update, add_ignored
from armstream_schemas import Experiment

_PERIODS, _PERIOD_MS, _PERIOD_RECORDS = 3, 60_000, 100
# A fault in fewer records is an accident, unless they are half of all.
_LEAST_FAULTS = 3
# A reward that comes this close to its window's end suggests that others miss it.
_TIGHT_WINDOW, _TIGHT_SHARE = 0.8, 0.01
# A fault has ended after a run of sound records in which it was to be expected so many times.
_EXPECTED_FAULTS = 7
# Unmatched rewards are refused two minutes after they came, so a shorter time cannot be judged.
_SETTLING_MS = 3 * 60_000
# A source's longest pause counts for half after a week, so weekends stay usual and outages do not.
_PAUSE_HALF_LIFE_MS = 7 * 86_400_000
_BUSIEST_ARMS = 16


class Sighting(Struct, array_like=True):
    """The last time that a fault was seen, and how many records its input had had by then."""

    time: int
    records: int
    example: str = ""


class Share(Struct):
    """A fault was in `count` of the last `records` records."""

    count: int
    records: int
    last: Sighting


class Period(Struct, omit_defaults=True):
    start: int = 0
    end: int = 0
    records: int = 0
    faults: dict[Cause, int] = {}
    ignored: dict[Ignored, int] = {}
    # The pulls that the policy chose, for the busiest arms only, and for all arms together.
    pulls: dict[str, int] = {}
    chosen: int = 0


class Traffic(Struct, omit_defaults=True):
    """The recent records of one input. `records` counts all since the first period."""

    periods: list[Period] = []
    records: int = 0
    latest: int = 0
    faults: dict[Cause, Sighting] = {}
    ignored: dict[Ignored, Sighting] = {}
    # Of a source: when it was last read, its longest pause, and the records since one was used.
    read_at: int = 0
    longest_pause: float = 0.0
    unused: int = 0

    def add(self, records: int, time: int) -> Period:
        """Count some records. Returns the period that they are in."""
        period = self.periods[-1] if self.periods else None
        if not period or (period.records >= _PERIOD_RECORDS and time - period.start >= _PERIOD_MS):
            self.periods = [*self.periods, period := Period(time)][-_PERIODS:]
            self._forget_sightings()
        period.records += records
        self.records += records
        self.latest = period.end = time
        return period

    def add_fault(self, cause: Cause, fault: Fault, time: int) -> None:
        """Note a fault in records that have just been added."""
        counts = self.periods[-1].faults
        counts[cause] = counts.get(cause, 0) + fault.count
        self.faults[cause] = Sighting(time, self.records, fault.example)

    def add_ignored(self, counts: Mapping[Ignored, int], time: int) -> None:
        add_ignored((self.periods[-1] if self.periods else self.add(0, time)).ignored, counts)
        self.ignored |= dict.fromkeys(counts, Sighting(time, self.records))
        self._forget_sightings()

    def share_of(self, cause: Cause, least: float) -> Share | None:
        """The fault's share of recent records, if it is over `least` and the fault goes on.

        A period that ended well before the fault is left out where it would hide the fault.
        """
        if (last := self.faults.get(cause)) is None:
            return None
        past = sum(last.time - period.end > _SETTLING_MS for period in self.periods)
        for first in range(past + 1):
            periods = self.periods[first:]
            count = sum(period.faults.get(cause, 0) for period in periods)
            records = sum(period.records for period in periods)
            is_accident = count < _LEAST_FAULTS and (first > 0 or 2 * count < records)
            if count > least * records and not is_accident:
                share = Share(count, records, last)
                return None if self._has_ended(share) else share
        return None

    def ignored_counts(self) -> dict[Ignored, int]:
        """How often recent contexts said each thing in vain, for those that they still say."""
        counts = sum((Counter(period.ignored) for period in self.periods), Counter[Ignored]())
        records = sum(period.records for period in self.periods)
        return {
            key: count
            for key, count in counts.items()
            if not (
                key in self.ignored and self._has_ended(Share(count, records, self.ignored[key]))
            )
        }

    def leader(self, gone: Container[str]) -> tuple[str, float] | None:
        """Of the arms that are not gone, the one that the policy chose most, and its share."""
        periods = self.periods[-2:]
        pulls = sum((Counter(period.pulls) for period in periods), Counter[str]())
        chosen = sum(period.chosen for period in periods)
        arms = sorted(arm for arm in pulls if arm and arm not in gone)
        arm = max(arms, key=pulls.__getitem__, default=None)
        return (arm, pulls[arm] / chosen) if arm else None

    def _forget_sightings(self) -> None:
        causes = {cause for period in self.periods for cause in period.faults}
        keys = {key for period in self.periods for key in period.ignored}
        self.faults = {cause: last for cause, last in self.faults.items() if cause in causes}
        self.ignored = {key: last for key, last in self.ignored.items() if key in keys}

    def _has_ended(self, share: Share) -> bool:
        sound = self.records - share.last.records
        expected = sound * share.count / max(share.records - sound, 1)
        return expected >= _EXPECTED_FAULTS and self.latest - share.last.time >= _SETTLING_MS


class Recent(Struct, omit_defaults=True):
    """The traffic of each input. `since` is when this book was begun, and `time` its last entry."""

    inputs: dict[Input, Traffic] = {}
    since: int = 0
    time: int = 0

    def of(self, kind: str, source: str = "") -> Traffic:
        return self.inputs.get((kind, source)) or Traffic()

    def tight_rewards(self) -> Share | None:
        """The recent rewards that came near the end of their window, if they are many."""
        return self.of("delays").share_of("tight", _TIGHT_SHARE)

    def record(self, update: Update, experiment: Experiment) -> None:
        time = self.time = max(self.time, update.time)
        self.since = self.since or time
        if opened := update.opened:
            contexts = sum(opened.pulls.values()) - opened.lower + opened.excluded
            period = self._traffic("contexts").add(contexts, time)
            _add_pulls(period, opened.pulls, opened.overruled)
        if update.ignored:
            self._traffic("contexts").add_ignored(update.ignored, time)
        if update.closed and (delays := list(filter(None, update.closed.delays))):
            self._add_delays(delays, experiment.reward.window_ms)
        for source, fates in update.fates.items():
            if source:
                self._add_sourced(self._traffic("source", source), fates)
            elif credited := fates.get("credited"):
                self._traffic("rewards").add(credited, time)
        for ((kind, source), cause), fault in update.faults.items():
            traffic = self._traffic(kind, source)
            # A source's faulty records have been counted with its fates.
            if not source:
                traffic.add(fault.count, time)
            traffic.add_fault(cause, fault, time)

    def _traffic(self, kind: str, source: str = "") -> Traffic:
        return self.inputs.get((kind, source)) or self.inputs.setdefault((kind, source), Traffic())

    def _add_delays(self, delays: list[int], window_ms: int) -> None:
        traffic, limit = self._traffic("delays"), _TIGHT_WINDOW * window_ms
        traffic.add(len(delays), self.time)
        if max(delays) > limit:
            traffic.add_fault("tight", Fault(sum(map(limit.__lt__, delays)), ""), self.time)

    def _add_sourced(self, traffic: Traffic, fates: Mapping[Fate, int]) -> None:
        """A record counts once its fate is known, which may be a grace after it was read."""
        if read := fates.get("read", 0):
            pause = self.time - (traffic.read_at or self.time)
            faded = traffic.longest_pause * 0.5 ** (pause / _PAUSE_HALF_LIFE_MS)
            traffic.longest_pause, traffic.read_at = max(faded, pause), self.time
        if settled := sum(fates.values()) - read:
            traffic.add(settled, self.time)
            is_used = "credited" in fates or "decided" in fates
            traffic.unused = 0 if is_used else traffic.unused + settled


def _add_pulls(period: Period, pulls: dict[str, int], overruled: dict[str, int]) -> None:
    kept = period.pulls
    for arm, count in pulls.items():
        if chosen := count - overruled.get(arm, 0):
            kept[arm] = kept.get(arm, 0) + chosen
            period.chosen += chosen
    if len(kept) > 2 * _BUSIEST_ARMS:
        period.pulls = dict(Counter(kept).most_common(_BUSIEST_ARMS))
