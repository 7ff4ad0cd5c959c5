"""What a caller gets in place of a decision."""

import time
from collections.abc import Mapping
from typing import Any

from armstream_schemas import ArmstreamError, Context, Decision
from armstream_schemas.events import DeadLetterReason

# An arm, or for continuous arms an action.
FallbackArm = str | Mapping[str, float]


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
    arm, action = (None, dict(fallback)) if isinstance(fallback, Mapping) else (fallback, None)
    return Fallback(
        id=str(context.id),
        experiment=context.experiment,
        arm=arm,
        action=action,
        time=time.time_ns() // 1_000_000,
        meta=context.meta,
    )
