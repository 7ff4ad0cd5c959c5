"""Everything that a model has learned, kept in step as arms change and time passes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from armstream.model.arm_sums import ArmSums
from armstream.model.open_windows import OpenWindows
from armstream.policies.arrays import Floats, Indices, Mask, Stateful
from armstream.policies.base import BasePolicy, ContextualPolicy, Evidence, Outcomes
from armstream.policies.checks import HUGE, need, need_numbers
from armstream_schemas import Experiment, limits
from armstream_schemas.times import duration_ms

_RETIRED_BYTES = 10_000_000
# Fading touches the whole model, so it is done in this many steps a half-life.
_FADES = 16
_RIPENING_MS = 100


class Knowledge(Stateful):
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
        self.policy.restore(state["policy"])
        self.latest, self.faded_at = state["latest"], state["faded_at"]
        need_numbers((self.latest, self.faded_at or 0), "times", low=-HUGE)
        if self.contextual:
            self.contextual.check_restored(len(self.arms.names))
        else:
            need(not state["policy"] or self.policy.state(), "state for a policy that keeps none")
        if state["windows"] is not None:
            self.windows = OpenWindows()
            self.windows.restore(state["windows"])
            self.windows.check(len(self.arms.names))

    def version_at(self, now: int) -> tuple[int, int]:
        """Changes with the evidence, pending pulls aside. That of open windows ripens with time."""
        return self._version, 0 if self.windows is None else now // _RIPENING_MS

    def configure(self, experiment: Experiment) -> None:
        self.live = experiment.arm_names or [""]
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

    def evidence(self, now: int) -> tuple[Evidence, Mask]:
        """What is known of the live arms, and which of them have had an outcome."""
        evidence, tried = self.arms.evidence(len(self.live)), self.arms.tried[: len(self.live)]
        if self.windows is None:
            return evidence, tried
        evidence = self.windows.add_to(evidence, now, self._window)
        return evidence, tried | (evidence.outcomes >= 1)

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

    def hint(self, arms: list[str], changes: Floats, times: Floats) -> None:
        if self.windows is not None:
            self.windows.hint(self.numbers(arms), changes, self.latest - times)
            self._version += 1

    def close(
        self,
        arms: Indices,
        rewards: Floats,
        times: Sequence[int],
        delays: Sequence[int | None] | None,
        hinted: Sequence[float] | None,
    ) -> None:
        self.arms.release(arms)
        self._version += 1
        if self._half_life:
            self.latest = max(self.latest, int(np.max(times)))
            # A log with dates in the future must not make all that follows look old.
            self.faded_at = self.faded_at and min(self.faded_at, self.latest)
        if self.windows is None:
            return
        if hinted is not None and len(hinted):
            self.windows.close(arms, np.asarray(hinted, float))
        if delays is not None and len(delays):
            waited = np.array(delays, float)
            paid = ~np.isnan(waited) & (np.asarray(rewards) > 0)
            self.windows.measure(arms[paid], waited[paid])

    def weigh(self, times: Sequence[int]) -> Floats:
        """Fade what is known up to the newest of `times`, and return the weight of each."""
        if not self._half_life:
            self.faded_at = None
            return np.ones(len(times))
        moments = np.asarray(times)
        newest = int(moments.max())
        if self.faded_at is None:
            self.faded_at = newest
        elif (passed := (newest - self.faded_at) / self._half_life) >= 1 / _FADES:
            self._fade(0.5**passed)
            self.faded_at = newest
        weights: Floats = 0.5 ** (np.maximum(self.faded_at - moments, 0) / self._half_life)
        return weights

    def learn(self, outcomes: Outcomes) -> None:
        self.arms.add(outcomes.arms, outcomes.rewards, outcomes.weights)
        if self.contextual:
            self.contextual.learn(outcomes)
        self._version += 1

    def _fade(self, factor: float) -> None:
        self.arms.sums *= factor
        self._version += 1
        for part in (self.windows, self.contextual):
            if part:
                part.fade(factor)

    def _arrange(self, met: Sequence[str]) -> None:
        size = self.contextual.arm_bytes() if self.contextual else 0
        retired = min(limits.RETIRED_ARMS, max(2, _RETIRED_BYTES // max(size, 1)))
        if (order := self.arms.arrange(self.live, met, retired)) is not None:
            for part in (self.windows, self.contextual):
                if part:
                    part.rearrange(order)
        self._version += 1
