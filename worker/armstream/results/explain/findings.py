"""What `armstream explain` finds. `--json` prints these as they are."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Raw, Struct

from armstream.formats.chunks import ABSENT


class Position(Struct, omit_defaults=True):
    """Its probability is given the positions above it. It has a reward once the window closes."""

    arm: str
    probability: float
    reward: float | None = None
    shown: bool = True
    metrics: dict[str, float | None] | None = None


class Choice(Struct, omit_defaults=True, kw_only=True):
    """What was served, under the names that decisions and outcomes give it."""

    arm: str | None = None
    probability: float | None = None
    action: dict[str, float] | None = None
    density: float | None = None
    ranking: list[Position] | None = None
    reason: str


class Event(Struct, omit_defaults=True, kw_only=True):
    """A reward, or word of whether a decision was shown."""

    time: int
    id: str | None = None
    unit: str | None = None
    arm: str | None = None
    reward: float | str | None = None
    metrics: Mapping[str, float | str | None] | None = None
    reward_id: str | None = None
    shown: bool | None = None
    fallback: bool | None = None
    # Of one that was sent: the reason of its dead letter.
    refused: str | None = None


class Explained(Choice, omit_defaults=True, kw_only=True):
    """One decision. `status`, `reward`, `delay_ms` and `metrics` are its outcome's, if any."""

    id: str
    time: int
    epoch: int
    model: int
    unit: str | None = None
    item: str | None = None
    features: Raw = ABSENT
    arms: list[str] | None = None
    arm_features: dict[str, Raw] | None = None
    # Whether an application is known to have made it, and not a worker.
    local: bool = False
    # Each further answer that a context with this id got.
    repeats: list[Choice] = []
    mixed: bool = False
    window: Literal["open", "closed"] | None = None
    window_ends: int | None = None
    # Only while the window is open. An outcome keeps no more than their combination.
    joined: list[Event] | None = None
    status: str | None = None
    reward: float | None = None
    delay_ms: int | None = None
    metrics: dict[str, float | None] | None = None
    weights: dict[str, float] | None = None


class Letter(Struct, omit_defaults=True, kw_only=True):
    """A dead letter, less its payload, which may hold personal data."""

    time: int = 0
    reason: str
    detail: str
    id: str | None = None
    topic: str
    partition: int
    offset: int
    source: str | None = None


class Findings(Struct):
    """Lists are oldest first. `cut` names those of which only the latest are given."""

    experiment: str
    since: int
    decisions: list[Explained]
    # How many records `contexts` has for the id or the unit.
    contexts: int
    # What `rewards` has. One may have been a duplicate, or have gone to another decision.
    rewards_sent: list[Event]
    dead_letters: list[Letter]
    cut: list[str]
