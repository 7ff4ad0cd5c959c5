"""Publish a large policy as its state at one time, and the lessons that it has had since.

One outcome changes a whole matrix of a regression, so the outcome is by far the shorter news.
A reader that has opened the earlier state learns just the lessons that are new to it.
"""

from typing import Any
from zlib import crc32

import numpy as np
from msgspec import Raw

from armstream.policies import arrays
from armstream.policies.base import ContextualPolicy, Outcomes
from armstream.policies.checks import need, need_array

# A new reader learns all lessons. So there are at most so many, in this share of the state's size.
_MOST_LESSONS, _MOST_SHARE = 300, 0.25

# Outcomes to learn from, or a factor to fade by.
Lesson = Outcomes | float


class Journal:
    """What has happened to one policy since the state that was last published or restored."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Call this when the policy changes in a way that is no lesson."""
        self._checksum: int | None = None
        self._lessons: list[bytes] = []
        # Only a learner keeps the packed state, and the bytes that are left for lessons.
        self._packed, self._room = b"", 0.0

    def add(self, lesson: Lesson) -> None:
        """Note what the policy has just been taught."""
        if self._room > 0 and len(self._lessons) < _MOST_LESSONS:
            self._lessons.append(arrays.pack(lesson))
            self._room -= len(self._lessons[-1])
            if self._room >= 0:
                return
        self.clear()

    def state(self, policy: ContextualPolicy) -> dict[str, Any]:
        """The parts of a model's dump that stand for the policy."""
        if not self._packed:
            self._packed, self._lessons = arrays.pack(policy), []
            self._checksum, self._room = crc32(self._packed), _MOST_SHARE * len(self._packed)
        return {"policy": Raw(self._packed), "journal": (self._checksum, self._lessons)}

    def leads_to(self, state: dict[str, Any]) -> bool:
        """Whether a dump has this same journal, perhaps with more lessons."""
        checksum, lessons = state.get("journal", (-1, []))
        return bool(checksum == self._checksum and lessons[: len(self._lessons)] == self._lessons)

    def replay(self, state: dict[str, Any], policy: ContextualPolicy, arms: int) -> None:
        """Teach the policy those lessons of a dump that it has not had."""
        checksum, lessons = state.get("journal", (None, []))
        for lesson in [_read(packed, arms) for packed in lessons[len(self._lessons) :]]:
            if isinstance(lesson, Outcomes):
                policy.learn(lesson)
            else:
                policy.fade(lesson)
        self.clear()
        self._checksum, self._lessons = checksum, lessons


def _read(packed: bytes, arms: int) -> Lesson:
    if isinstance(lesson := arrays.unpack(packed), float):
        need(0 <= lesson <= 1, "factor to fade by")
        return lesson
    outcomes = Outcomes(*lesson)
    need_array(outcomes.arms, "arms", (len(outcomes.x),), np.intp, low=0, high=arms - 1)
    # A feature that a context lacks is NaN.
    need(not np.isinf(outcomes.x).any(), "features")
    need(bool(np.isfinite([outcomes.rewards, outcomes.weights]).all()), "outcomes")
    return outcomes
