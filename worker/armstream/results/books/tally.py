"""A running total of regret, for experiments in which an arm has no one mean reward."""

from zlib import crc32

from msgspec import Struct

MOST_MARKS = 32
# An update is sure to be judged if it has this many outcomes, or a hundredth of all so far, or if
# it comes after this long a quiet. Of the rest, at least one in 16 is.
_LARGE_UPDATE, _SHARE_OF_ALL, _QUIET_MS, _LEAST_CHANCE = 8_192, 0.01, 10_000, 1 / 16


class Tally(Struct, omit_defaults=True):
    """Regret is scaled like the rewards. It is added as outcomes arrive, and never falls."""

    total: float | None = None
    # The total began as an estimate that covered the decisions up to this time.
    covered_until: int = 0
    # Whether it began after the first outcomes, with no estimate of those.
    is_partial: bool = False
    outcomes: int = 0
    # The decision time of the latest outcome, and how far the next update is from being judged.
    latest: int = 0
    due: float = 0.5
    # After how many outcomes the past is next judged again. None once it no longer can be.
    review_at: int | None = 100
    # The total by some decision times, for the curve.
    marks: list[tuple[int, float]] = []

    @property
    def since(self) -> int | None:
        """The time of the first decision that it covers, unless that is the experiment's first."""
        return self.marks[0][0] if self.is_partial and self.marks else None

    def weigh(self, outcomes: int, time: int) -> float:
        """Count an update's outcomes. Returns how many like it it stands for, which may be 0."""
        self.outcomes += outcomes
        large = min(_LARGE_UPDATE, _SHARE_OF_ALL * self.outcomes)
        chance = max(outcomes / large, (time - self.latest) / _QUIET_MS, _LEAST_CHANCE)
        self.latest = time
        if chance >= 1:
            return 1.0
        # Uneven steps keep the turns from falling in with a rhythm of the traffic.
        self.due += chance * (0.5 + crc32(self.outcomes.to_bytes(8)) / 2**32)
        if self.due < 1:
            return 0.0
        self.due -= 1
        return 1 / chance

    def add(self, regret: float, time: int) -> None:
        self.total = (self.total or 0.0) + regret
        marks = self.marks
        marks.append((max(time, marks[-1][0]) if marks else time, self.total))
        if len(marks) > MOST_MARKS:
            del marks[min(range(1, len(marks) - 1), key=self._bend_at)]

    def raise_to(self, total: float) -> None:
        """If hindsight finds more regret than the tally has, spread it over the whole past."""
        if self.total and total > self.total:
            self.marks = [(time, before * total / self.total) for time, before in self.marks]
            self.total = total

    def _bend_at(self, place: int) -> float:
        """Twice the area that the curve gains or loses without this mark."""
        (start, low), (time, total), (end, high) = self.marks[place - 1 : place + 2]
        return abs((time - start) * (high - low) - (end - start) * (total - low))
