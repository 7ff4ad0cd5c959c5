"""What a ledger counts for each arm, and the mean reward that follows from it."""

from collections.abc import Iterable

from msgspec import Struct

from armstream_schemas import Experiment


class ArmTotals(Struct, array_like=True, gc=False):
    """One arm. The first three fields equal what a reader of the topics would count.

    In rankings, each position counts for its arm.
    """

    pulls: int = 0
    outcomes: int = 0
    reward_sum: float = 0.0
    not_shown: int = 0
    # How many decisions the experiment had made before the arm's first, and after its last.
    first: int = 0
    last: int = 0
    # Evidence: usable rewards scaled to [0, 1], from outcomes and from warm starts.
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    # How much of it `half_life` has faded.
    faded_count: float = 0.0
    faded_total: float = 0.0

    def observe(self, scaled: float, times: int) -> None:
        self.count += times
        self.total += (total := scaled * times)
        self.squares += total * scaled

    def absorb(self, other: "ArmTotals") -> None:
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def mean(self, experiment: Experiment) -> float | None:
        """Of the evidence, in the user's units."""
        low, high = experiment.reward.bounds
        return low + (high - low) * self.total / self.count if self.count else None

    def interval(self, experiment: Experiment) -> tuple[float, float] | None:
        """About 95%, for the mean. As Agresti and Coull do, it adds two rewards at each end."""
        if not self.count:
            return None
        (low, high), count = experiment.reward.bounds, self.count + 4
        centre, mean = (self.total + 2) / count, self.total / self.count
        radius = 1.96 * (max((self.squares + 2) / count - centre**2, 0) / count) ** 0.5
        lower, upper = max(min(centre - radius, mean), 0), min(max(centre + radius, mean), 1)
        return low + (high - low) * lower, low + (high - low) * upper

    @property
    def recent(self) -> tuple[float, float]:
        return max(self.count - self.faded_count, 0.0), max(self.total - self.faded_total, 0.0)


_SUMS = [name for name in ArmTotals.__struct_fields__ if name not in ("first", "last")]


def summed(arms: Iterable[ArmTotals]) -> ArmTotals:
    total = ArmTotals()
    for arm in arms:
        total.absorb(arm)
    return total


def dispersion(arms: Iterable[ArmTotals]) -> float:
    """The rewards' variance, as a share of what rewards of 0 or 1 would have."""
    spread = most = 1.0
    for arm in arms:
        explained = arm.total**2 / max(arm.count, 1)
        spread += max(arm.squares - explained, 0.0)
        most += max(arm.total - explained, 0.0)
    return spread / most
