"""Size a slot's steps by how its last ones went."""

from armstream.engine.budget import Budget
from armstream.engine.outbox import Outbox

FULL = Budget()
# A step holds up the worker's other slots, and their open transactions.
STEP_SECONDS = 1.0

# Nothing is known at first of the CPU, the quota or what a record costs.
_FIRST_SHARE = 1 / 32
# Below these shares a step or a commit takes a fixed time, so shrinking it further is no use.
_LEAST_SHARE_FOR_STEPS, _LEAST_SHARE_FOR_COMMITS = 1 / 1024, 1 / 128
# The part of the allowed time that a step aims to use.
_AIM = 0.7
_STEPS_BEFORE_REGROWTH = 4


class Pace:
    """The budget for a slot's next step, as a share of the full budget. It outlives restores."""

    def __init__(self, commit_seconds: float) -> None:
        self._commit_seconds = commit_seconds
        self._share = _FIRST_SHARE
        self._steps_to_wait = 0

    @property
    def budget(self) -> Budget:
        return Budget(max(1, round(FULL.rows * self._share)), round(FULL.size * self._share))

    def committed(self, work: Budget, step: float, commit: float, throttle: float) -> None:
        """Take in what a step did, and the seconds of the step, its commit and the wait after."""
        own_load = max(step / STEP_SECONDS, throttle / self._commit_seconds, 1e-6)
        commit_load = max(commit / self._commit_seconds, 1e-6)
        aim = _AIM * self._share_of(work)
        bearable = min(aim / own_load, max(aim / commit_load, _LEAST_SHARE_FOR_COMMITS))
        self._steps_to_wait -= 1
        if bearable < self._share and max(own_load, commit_load) > 1:
            self._share = min(self._share, max(bearable, _LEAST_SHARE_FOR_STEPS))
        elif self._steps_to_wait < 0:
            self._share = max(self._share, min(bearable, 2 * self._share, 1))

    def failed(self, work: Budget) -> None:
        """The step may have been too large, so the next is smaller: in the end, one record."""
        self._share = max(self._share_of(work) / 4, 1 / FULL.rows)
        self._steps_to_wait = _STEPS_BEFORE_REGROWTH

    def _share_of(self, work: Budget) -> float:
        return min(self._share, max(work.rows / FULL.rows, work.size / FULL.size))


def work_of(out: Outbox, taken: Budget) -> Budget:
    """How much of a budget a step used: on its input, or on closing windows and on snapshots."""
    written = sum([len(value) for _, value in out.outcomes + out.policies if value])
    return Budget(max(taken.rows, len(out.outcomes)), max(taken.size, written + out.patched_bytes))
