"""What is known of a list of declared arms, kept in step as arms change and time passes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from armstream.model.arm_sums import ArmSums
from armstream.model.open_windows import OpenWindows
from armstream.policies.arrays import NEW, TINY, Floats, Indices, Mask, all_true, rearranged
from armstream.policies.base import BasePolicy, ContextualPolicy, Evidence
from armstream.policies.checks import HUGE, need, need_numbers
from armstream.policies.offers import Menu, Shown, Strategy
from armstream_schemas import Experiment, limits
from armstream_schemas.times import duration_ms

_RETIRED_BYTES = 10_000_000
# Fading touches the whole model, so it is done in this many steps a half-life.
_FADES = 16
_RIPENING_MS = 100


class DeclaredArms(Strategy):
    """The part that the adapters for `Policy` and `ContextualPolicy` share. It numbers the arms."""

    sorts_offers = True
    # A row may take a number for every declared arm, however few of them it offers.
    arm_cells = 0

    def __init__(self, policy: BasePolicy) -> None:
        self.policy: Any = policy
        self.arms = ArmSums()
        self.windows: OpenWindows | None = None
        self.latest = 0
        self.faded_at: int | None = None
        # One counts changes to the pending pulls alone, and the other all other changes.
        self.openings = self._version = 0
        self.contextual = policy if isinstance(policy, ContextualPolicy) else None

    def state(self) -> dict[str, Any]:
        return {
            "tally": self.arms,
            "policy": self.policy,
            "latest": self.latest,
            "faded_at": self.faded_at,
            "windows": self.windows,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.arms.restore(state["tally"])
        self.latest, self.faded_at = state["latest"], state["faded_at"]
        need_numbers((self.latest, self.faded_at or 0), "times", low=-HUGE)
        if state["windows"] is not None:
            self.windows = OpenWindows()
            self.windows.restore(state["windows"])
            self.windows.check(len(self.arms.names))
        self._restore_policy(state)

    def _restore_policy(self, state: dict[str, Any]) -> None:
        self.policy.restore(state["policy"])
        need(not state["policy"] or self.policy.state(), "state for a policy that keeps none")

    def version_at(self, now: int) -> tuple[int, int]:
        """Changes with the evidence, pending pulls aside. That of open windows ripens with time."""
        return self._version, 0 if self.windows is None else now // _RIPENING_MS

    def configure(self, experiment: Experiment) -> None:
        self.live = experiment.arm_names or [""]
        self.row_cells = len(self.live)
        self._half_life = duration_ms(experiment.half_life) if experiment.half_life else None
        self._window = experiment.reward.window_ms
        if experiment.reward.learn != "early":
            self.windows = None
        elif self.windows is None:
            self.windows = OpenWindows()
            self.windows.rearrange(np.full(len(self.arms.names), -1))
        self._arrange(())

    def numbers(self, arms: Collection[str]) -> Indices:
        """Each arm's number. An arm never met before joins the removed ones."""
        try:
            return np.fromiter(map(self.arms.index.__getitem__, arms), np.intp, len(arms))
        except KeyError:
            live = set(self.live)
            self._arrange([arm for arm in dict.fromkeys(arms) if arm not in live])
            return self.numbers(arms)

    def numbers_in(self, menu: Menu) -> Indices:
        """The number of the arm in each cell of a menu, and 0 where there is none."""
        if menu.is_shared:
            return self.numbers(menu.arms[0])[None].repeat(len(menu.arms), axis=0)
        numbers = np.zeros(menu.real.shape, np.intp)
        numbers[menu.real] = self.numbers(list(chain.from_iterable(menu.arms)))
        return numbers

    def known_arms(self) -> Collection[str]:
        return self.arms.index.keys()

    def due_a_turn(self, evidence: Evidence) -> Mask | None:
        """The arms with no pull pending, while there have been fewer pulls than there are arms."""
        return evidence.pending == 0 if evidence.pulls.sum() < len(self.live) else None

    def evidence(self, now: int) -> tuple[Evidence, Mask]:
        """What is known of the live arms, and which of them have had an outcome."""
        evidence, tried = self.arms.evidence(len(self.live)), self.arms.tried[: len(self.live)]
        if self.windows is None:
            return evidence, tried
        evidence = self.windows.add_to(evidence, now, self._window)
        return evidence, tried | (evidence.outcomes >= 1)

    def predict_with_errors(self, menu: Menu, now: int) -> tuple[Floats, Floats]:
        """Errors from each arm's count alone. An untried arm is taken to be like the others."""
        means, arms = self.predict(menu, now), self.numbers_in(menu)
        evidence = self.evidence(self.latest)[0]
        outcomes = evidence.outcomes.sum() + 2
        overall = (evidence.total.sum() + 1) / outcomes
        variance = max((evidence.squares.sum() + 1) / outcomes - overall**2, 0)
        # Arms are taken to differ by a third of the way from the overall mean to the nearer end.
        prior = variance / (min(overall, 1 - overall) / 3) ** 2 + TINY
        counts = evidence.outcomes[arms]
        if not self.contextual:
            means = (counts * means + prior * overall) / (counts + prior)
        return means, np.sqrt(variance / (counts + prior))

    def open(self, pulls: Mapping[str, int], time: int) -> None:
        if not pulls.keys() <= self.arms.index.keys():
            self.numbers(pulls)
        index, pending = self.arms.index, self.arms.pending
        for arm, count in pulls.items():
            pending[index[arm]] += count
        self.latest = max(self.latest, int(time))
        self.openings += 1
        if self.windows is not None and pulls:
            self.windows.open(self.numbers(pulls), list(pulls.values()), time, self._window)
            self._version += 1

    def hint(self, arms: list[str], changes: Floats, times: Indices) -> None:
        if self.windows is not None:
            self.windows.hint(self.numbers(arms), changes, self.latest - times.astype(float))
            self._version += 1

    def close(self, shown: Shown, delays: Sequence[int | None], hinted: Sequence[float]) -> None:
        self.arms.release(arms := self.numbers(shown.arms))
        self._version += 1
        if self._half_life:
            self.latest = max(self.latest, int(shown.times.max()))
            # A log with dates in the future must not make all that follows look old.
            self.faded_at = self.faded_at and min(self.faded_at, self.latest)
        if self.windows is None:
            return
        # A ranking that was open when `learn` changed has one delay and hint, for its first arm.
        arms, rewards = (column[shown.positions == 0] for column in (arms, shown.rewards))
        if len(hinted):
            self.windows.close(arms, np.asarray(hinted, float))
        if len(delays):
            waited = np.array(delays, float)
            paid = ~np.isnan(waited) & (rewards > 0)
            self.windows.measure(arms[paid], waited[paid])

    def take_open(self, other: Strategy) -> None:
        if not isinstance(other, DeclaredArms):
            return
        self.numbers(list(compress(other.arms.names, other.arms.pending)))
        order = np.array([other.arms.index.get(name, NEW) for name in self.arms.names], np.intp)
        self.arms.pending = rearranged(np.array(other.arms.pending), order).tolist()
        self.latest = max(self.latest, other.latest)
        if self.windows is not None and other.windows is not None:
            self.windows = other.windows
            self.windows.rearrange(order)
        self._version += 1

    def learn(self, shown: Shown) -> None:
        self.count(shown)

    def count(self, shown: Shown) -> tuple[Indices, Floats]:
        """Add outcomes to their arms' sums. Returns each one's arm and its weight."""
        arms = self.numbers(shown.arms)
        weights = shown.weights * self._weigh(shown.times)
        self.arms.add(arms, shown.rewards, weights)
        self._version += 1
        return arms, weights

    def _weigh(self, times: Indices) -> Floats | float:
        """Fade what is known up to the newest of `times`, and return the weight of each."""
        if not self._half_life:
            self.faded_at = None
            return 1.0
        newest = int(times.max())
        if self.faded_at is None:
            self.faded_at = newest
        elif (passed := (newest - self.faded_at) / self._half_life) >= 1 / _FADES:
            self._fade(0.5**passed)
            self.faded_at = newest
        weights: Floats = 0.5 ** (np.maximum(self.faded_at - times, 0) / self._half_life)
        return weights

    def _fade(self, factor: float) -> None:
        self.arms.sums *= factor
        self._version += 1
        if self.windows:
            self.windows.fade(factor)

    def _rearrange(self, order: Indices) -> None:
        if self.windows:
            self.windows.rearrange(order)

    def _arrange(self, met: Sequence[str]) -> None:
        size = self.contextual.arm_bytes() if self.contextual else 0
        retired = min(limits.RETIRED_ARMS, max(2, _RETIRED_BYTES // max(size, 1)))
        if (order := self.arms.arrange(self.live, met, retired)) is not None:
            self._rearrange(order)
        self._version += 1


def share_with_new_arms(
    policy: Callable[[Mask], Floats], eligible: Mask, tried: Mask, due: Mask | None, picks: int
) -> Floats:
    """Give each arm that has had no outcome an even share, and let the policy divide the rest.

    Left to a policy, a new arm would look so promising that it took nearly all traffic for a whole
    window. Only at the very start, as in the textbook algorithms, is each arm that is `due` first
    played once.
    """
    if all_true(tried):
        return policy(eligible)
    arms = eligible.sum(axis=-1, keepdims=True)
    known, new = eligible & tried, eligible & ~tried
    shares: Floats = new / arms
    if not known.any():
        return shares
    any_known = known.any(axis=-1, keepdims=True)
    if due is not None:
        unplayed = new & any_known & due
        turns = np.clip(picks, unplayed.sum(axis=-1, keepdims=True), arms)
        shares = np.where(unplayed, 1 / turns, shares)
        shares /= np.maximum(shares.sum(axis=-1, keepdims=True), 1)
    rest = np.maximum(1 - shares.sum(axis=-1, keepdims=True), 0) * any_known
    shares += rest * policy(np.where(any_known, known, eligible))
    return shares
