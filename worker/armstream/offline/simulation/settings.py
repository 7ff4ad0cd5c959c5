"""From a race's settings to the experiment that a policy plays in a world."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from armstream.offline.simulation.delays import Timing
from armstream.offline.simulation.rules import with_limits, with_shares
from armstream.offline.simulation.run import NAME
from armstream_producers.worlds import World
from armstream_schemas.errors import ArmstreamError
from armstream_schemas.experiment import Experiment
from armstream_schemas.experiment_file import parse_experiment

# With a mean wait of a sixteenth of the window, one reward in nine million misses it.
_WAITS_IN_A_WINDOW = 16
_HIDDEN = "features", "arm_features", "per_item"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all the policies in a race share. None means the world's or the worker's default."""

    rounds: int | None = None
    runs: int = 1
    seed: int = 0
    batch: int | None = None
    delay: int | None = None
    reward_delay: float | None = None
    min_exploration: float | None = None
    learn: Literal["at_close", "early"] = "at_close"
    half_life: str | None = None
    lock: str | None = None
    notice_changes: bool = True
    blind: bool = False  # Hide features, items, sleep and lifetimes from the policy.
    holdout: float | None = None
    rollout: float | None = None
    at_most: Sequence[str] = ()
    min_share: Sequence[str] = ()
    max_share: Sequence[str] = ()

    def seed_of(self, run: int) -> int:
        return self.seed * 2**32 + run


def parse_policy(text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    name, _, options = text.partition(":")
    policy = {}
    for option in filter(None, options.split(",")):
        key, equals, value = option.partition("=")
        if not equals:
            raise ArmstreamError(f"--policy {text!r:.80}: write options as in epsilon-greedy:k=50")
        policy[key.strip()] = value.strip()
    return {**policy, "name": name.strip().lower()}


def game(
    world: World, policy: dict[str, str] | None, settings: Settings
) -> tuple[World, Experiment, Timing]:
    """The world as this policy can play it. Raises ArmstreamError if it cannot."""
    timing = _timing(world, settings)
    try:
        return world, _experiment(world, policy, settings, timing), timing
    except ArmstreamError:
        if world.finite() is world:
            raise
        return game(world.finite(), policy, settings)


def _timing(world: World, settings: Settings) -> Timing:
    delay = world.delay if settings.delay is None else settings.delay
    if not delay and (settings.reward_delay or settings.learn == "early"):
        raise ArmstreamError("--learn early and --reward-delay need a window: give --delay ROUNDS")
    wait = delay / _WAITS_IN_A_WINDOW if settings.reward_delay is None else settings.reward_delay
    if not 0 <= wait < math.inf:
        raise ArmstreamError("--reward-delay: must be a number of rounds")
    return Timing(settings.rounds or world.rounds, settings.batch, delay, wait)


def _experiment(
    world: World, policy: dict[str, str] | None, settings: Settings, timing: Timing
) -> Experiment:
    given: dict[str, Any] = world.experiment(
        policy=policy,
        reward={"window": f"{max(timing.delay, 1) * world.round_ms}ms", "learn": settings.learn},
        half_life=settings.half_life,
        lock=settings.lock,
        notice_changes=settings.notice_changes,
    )
    if settings.min_exploration is not None:
        given["min_exploration"] = settings.min_exploration
    if settings.holdout is not None:
        given["holdout"] = settings.holdout
    if settings.rollout is not None:
        given["rollout"] = settings.rollout
    given = with_limits(_blinded(world, given) if settings.blind else given, settings.at_most)
    given = with_shares(given, "min_share", settings.min_share)
    try:
        experiment = parse_experiment(NAME, with_shares(given, "max_share", settings.max_share))
    except ArmstreamError as error:
        raise ArmstreamError(str(error).removeprefix(f"experiments.{NAME}").lstrip(".: ")) from None
    if experiment.reward.by_unit and (settings.learn == "early" or experiment.positions > 1):
        raise ArmstreamError(
            "the simulator credits rewards by unit only to single arms, and only at their close: "
            "it cannot play them with --learn early or positions"
        )
    return experiment


def _blinded(world: World, given: dict[str, Any]) -> dict[str, Any]:
    hidden = {key: value for key, value in given.items() if key not in _HIDDEN or not value}
    sleeps = False
    if given.get("arms") not in (None, "any"):
        hidden["arms"], sleeps = world.arms, bool(world.contexts(0, [0]).arms)
    if hidden == given and not sleeps:
        raise ArmstreamError(f"--blind: the world {world.name!r} has nothing to hide")
    return hidden
