"""The experiments that traffic plays: one for each policy, all on the same world."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from armstream.admin.experiments import apply_experiments, read_experiments
from armstream_producers.worlds import World
from armstream_schemas import ArmstreamError, Connection, Experiment, parse_experiment

# Every result is reported and learned at once, so a slow machine makes no reward late.
_EVERY_RESULT = {"window": "1m", "learn": "on_reward", "default": None}
# Given a window, silence is a zero. With `needs_shown`, the contexts that an interrupted run leaves
# behind teach nothing.
_CLICKS_ONLY = {"grace": "2s", "needs_shown": True, "window": "5s"}
_LONGEST_REPORT_MS = 1_000
_WATERMARK_MS = 2_000


@dataclass
class Track:
    """One experiment, and what has come back for it. `regret` is summed over its outcomes."""

    name: str
    experiment: Experiment
    world: World
    decisions: int = 0
    outcomes: int = 0
    without_truth: int = 0
    reward: float = 0.0
    regret: float = 0.0

    @property
    def rewards_within_ms(self) -> int:
        """The span over which the world spreads its rewards."""
        reward = self.experiment.reward
        if reward.learn == "on_reward":
            return min(reward.window_ms, _LONGEST_REPORT_MS)
        return reward.window_ms

    @property
    def outcome_within_ms(self) -> int:
        """How long a healthy worker takes from a decision to its outcome."""
        reward = self.experiment.reward
        if reward.learn == "on_reward":
            return self.rewards_within_ms
        return reward.window_ms + reward.grace_ms + _WATERMARK_MS


def prepare_tracks(
    connection: Connection,
    world: World,
    policies: Mapping[str, str | None],
    settings: Mapping[str, Any],
    *,
    reset: bool,
) -> list[Track]:
    """Apply an experiment for each name in `policies`, with `settings` as in an experiment file.

    Without `reset`, an experiment that exists is played as it stands and never changed.
    """
    stored = {} if reset else read_experiments(connection)
    tracks = []
    for name, policy in policies.items():
        track = _track(name, world, {**settings, "policy": policy})
        if name in stored:
            track = _as_it_stands(track, stored[name], was_specified=bool(policy or settings))
        tracks.append(track)
    if fresh := {track.name: track.experiment for track in tracks if track.name not in stored}:
        apply_experiments(connection, fresh, reset=fresh)
    return tracks


def _track(name: str, world: World, settings: dict[str, Any]) -> Track:
    by_unit = "by_unit" in world.experiment().get("reward", ())
    # A ranking has several rewards, and one by unit may go to any decision. Both need a close.
    needs_window = "reward" in settings or world.positions > 1 or by_unit
    reward = _CLICKS_ONLY | settings.get("reward", {}) if needs_window else _EVERY_RESULT
    whole = settings | {"reward": reward}
    try:
        return Track(name, parse_experiment(name, world.experiment(**whole)), world)
    except ArmstreamError:
        if world.finite() is world:
            raise
        # Most policies cannot choose a continuous action, so they get a grid.
        return _track(name, world.finite(), settings)


def _as_it_stands(wanted: Track, stored: Experiment, *, was_specified: bool) -> Track:
    cure = "choose another name, or add --reset to replace it and forget what it has learned"
    if was_specified and replace(stored, epoch=0) != wanted.experiment:
        raise ArmstreamError(f"experiment {wanted.name!r} exists with other settings: {cure}")
    world = wanted.world.finite() if stored.arms else wanted.world
    if set(stored.arm_names) - set(world.arms) or stored.actions not in (
        {},
        wanted.experiment.actions,
    ):
        raise ArmstreamError(f"experiment {wanted.name!r} has arms that this world lacks: {cure}")
    if stored.positions != world.positions:
        raise ArmstreamError(
            f"experiment {wanted.name!r} has positions: {stored.positions}, and this world "
            f"has {world.positions}: {cure}"
        )
    return Track(wanted.name, stored, world)
