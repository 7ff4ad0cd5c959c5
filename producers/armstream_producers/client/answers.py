"""What a caller gets in place of a decision."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from armstream_schemas import ArmstreamError, Context, Decision, Placement
from armstream_schemas.events import DeadLetterReason

# An arm, an action, or the arms of a ranking.
FallbackArm = str | Mapping[str, float] | Sequence[str]


class Fallback(Decision, kw_only=True):
    """What `decide` returns when it has no decision. No reward is sent for it."""

    reason: Any = "fallback"
    epoch: int = 0
    model: int = 0


class NoDecisionError(ArmstreamError, TimeoutError):
    """There was no decision, and no fallback."""


class RefusedError(ArmstreamError):
    """The worker refused an event, or would. `reason` and `detail` are as in a dead letter."""

    def __init__(self, reason: DeadLetterReason, detail: str) -> None:
        super().__init__(f"{detail} ({reason})")
        self.reason = reason
        self.detail = detail

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.detail)


class RefusedDecisionError(RefusedError, NoDecisionError):
    """A refused context has no decision, so either `except` catches it."""


def fallback_for(context: Context, fallback: FallbackArm) -> Fallback:
    answer = Fallback(
        id=str(context.id),
        experiment=context.experiment,
        time=time.time_ns() // 1_000_000,
        meta=context.meta,
        item=None if context.item is None else str(context.item),
    )
    if isinstance(fallback, Mapping):
        answer.action = dict(fallback)
    elif isinstance(fallback, str) or not isinstance(fallback, Sequence):
        answer.arm = fallback
    else:
        answer.arm = next(iter(fallback), None)
        answer.ranking = [Placement(arm, 1.0) for arm in fallback]
    return answer
