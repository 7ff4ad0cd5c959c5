"""The model of an experiment that chooses one of its declared arms, or an action."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from armstream.model import sampler
from armstream.model.chooser import Chooser, ContextChooser, Offered
from armstream.model.eligibility import Eligibility
from armstream.model.features import Encoder
from armstream.model.knowledge import Knowledge
from armstream.model.plain_chooser import PlainChooser
from armstream.policies import arrays
from armstream.policies.actions import ActionSpace
from armstream.policies.arrays import Encoded, Floats, Indices, Stateful
from armstream.policies.base import ContextualPolicy, ContinuousPolicy, Outcomes
from armstream_schemas import ArmstreamError, Experiment
from armstream_schemas.resolve import policy_class, tuning_of

FORMAT = 1


class Draw(NamedTuple):
    """Decisions. With continuous arms, each arm is "" and each probability is a density."""

    arms: list[str]
    probabilities: list[float]
    actions: Floats | None = None


class Model:
    """Times are Unix ms, rewards are scaled to [0, 1], and `x` comes from `encode`."""

    def __init__(self, experiment: Experiment, state: bytes | None = None) -> None:
        """`experiment` is resolved. `state` is from `dump`, perhaps under other arms."""
        self._experiment, self._encoder = experiment, Encoder(experiment.features)
        self._space = ActionSpace(experiment) if experiment.actions else None
        self._eligibility = Eligibility(experiment)
        self.width = self._encoder.width
        self.load(state)

    def load(self, state: bytes | None) -> None:
        """Replace all that is known. Damaged state raises ArmstreamError, and changes nothing."""
        policy = policy_class(self._experiment.policy_name)(self._experiment)
        knowledge = Knowledge(policy)
        if state is not None:
            restore(knowledge, state)
        self._policy, self._knowledge = policy, knowledge
        self._follow_experiment()

    def configure(self, experiment: Experiment) -> None:
        """Follow a change that keeps the model's basis. Statistics follow each arm's name."""
        retuned = tuning_of(experiment) != tuning_of(self._experiment)
        self._experiment, self._eligibility = experiment, Eligibility(experiment)
        if retuned:
            self.load(self.dump())  # A policy reads its options as it is made.
        else:
            self._follow_experiment()

    def encode(self, features: Sequence[Any], times: Sequence[int] | int) -> tuple[Encoded, int]:
        """A row for each JSON object, and how many values were unreadable. Never raises."""
        return self._encoder.encode(features, times)

    def available(self, now: int) -> list[str]:
        """The arms that are inside their `from` and `until`."""
        self._eligibility.advance(now)
        return self._eligibility.available

    @property
    def known_arms(self) -> Collection[str]:
        """The experiment's arms, and the removed ones that are still remembered."""
        return self._knowledge.arms.index.keys()

    def decide(
        self, x: Encoded, offered: Offered, now: int, rng: sampler.Randomness, crowd: int = 0
    ) -> Draw:
        """Draw for each row. Nothing is learned.

        A row is given one of its `offered` arms, or any if that is None. Names that are not
        `available` are ignored, and each row must have one that is. `crowd` is how many decisions
        all processes together will make before this model hears of them.
        """
        if not (rows := len(x)):
            return Draw([], [], self.best_actions(x) if self._space else None)
        picks = max(rows, crowd)
        if self._space is None:
            arms, probabilities = self._chooser.draw(x, offered, now, picks, rng.random((rows,)))
            names = self._knowledge.live
            return Draw([names[arm] for arm in arms], probabilities)
        regions = self._policy.regions(x, self._knowledge.arms.pending[0] + picks - rows)
        points, density = sampler.draw_actions(regions, rows, self._experiment.min_exploration, rng)
        density /= self._space.volume
        return Draw([""] * rows, density.tolist(), self._space.to_user(points))

    def probabilities(self, x: Encoded, offered: Offered, now: int, crowd: int = 0) -> Floats:
        """What `decide` draws from: a row for each context, a column for each arm."""
        if not len(x):
            return np.empty((0, len(self._experiment.arm_names)))
        return self._chooser.probabilities(x, offered, now, max(len(x), crowd))

    def opened(self, pulls: Mapping[str, int], time: int) -> None:
        """Count decisions whose outcomes are still to come."""
        self._knowledge.open(pulls, time)

    def hinted(self, arms: list[str], changes: Sequence[float], times: Sequence[int]) -> None:
        """Under `learn: early`: the reward of open decisions, made at `times`, has changed."""
        if len(arms):
            self._knowledge.hint(arms, np.asarray(changes, float), np.asarray(times))

    def closed(
        self,
        arms: list[str],
        x: Encoded,
        rewards: Floats,
        times: Sequence[int],
        *,
        actions: ArrayLike | None = None,
        delays: Sequence[int | None] | None = None,
        hinted: Sequence[float] | None = None,
    ) -> None:
        """Release the pulls of decisions made at `times`, and learn each reward but NaN."""
        if len(arms):
            numbers = self._knowledge.numbers(arms)
            self._knowledge.close(numbers, rewards, times, delays, hinted)
            self._learn(numbers, x, rewards, times, actions)

    def taught(
        self,
        arms: list[str],
        x: Encoded,
        rewards: Floats,
        times: Sequence[int],
        *,
        actions: ArrayLike | None = None,
    ) -> None:
        """Learn from a log. Policies model the reward itself, so they need no probabilities."""
        if len(arms):
            self._learn(self._knowledge.numbers(arms), x, rewards, times, actions)

    def predict(self, x: Encoded, actions: ArrayLike | None = None) -> Floats:
        """The mean reward of each arm for each row; with continuous arms, of each row's action."""
        if self._space:
            return self._continuous.predict(self._with_actions(x, actions), 1)[:, 0]
        if isinstance(self._policy, ContextualPolicy):
            return self._policy.predict(x, len(self._knowledge.live))
        return np.tile(self._knowledge.evidence(self._knowledge.latest)[0].means, (len(x), 1))

    def best_actions(self, x: Encoded) -> Floats:
        """With continuous arms: the action with the best estimate for each row."""
        if self._space is None:
            raise TypeError("only an experiment with actions has best actions")
        return self._space.to_user(self._continuous.best_actions(x))

    def describe(self) -> list[str]:
        """The main splits of a tree, in plain words."""
        contextual = isinstance(self._policy, ContextualPolicy)
        return self._policy.describe(self._knowledge.live) if contextual else []

    def dump(self) -> bytes:
        return bytes([FORMAT]) + arrays.pack(self._knowledge)

    @property
    def _continuous(self) -> ContinuousPolicy:
        policy: ContinuousPolicy = self._policy
        return policy

    def _follow_experiment(self) -> None:
        self._knowledge.configure(self._experiment)
        chooser = ContextChooser if self._knowledge.contextual else PlainChooser
        self._chooser: Chooser = chooser(self._experiment, self._knowledge, self._eligibility)

    def _with_actions(self, x: Encoded, actions: ArrayLike | None) -> Encoded:
        if self._space is None or actions is None:
            return x
        return np.concatenate([x, self._space.to_unit(actions)], axis=1, dtype=np.float32)

    def _learn(
        self,
        arms: Indices,
        x: Encoded,
        rewards: Floats,
        times: Sequence[int],
        actions: ArrayLike | None,
    ) -> None:
        weights = self._knowledge.weigh(times)
        batch = Outcomes(arms, self._with_actions(x, actions), np.asarray(rewards, float), weights)
        if np.count_nonzero(blank := np.isnan(batch.rewards)):
            batch = Outcomes._make(column[~blank] for column in batch)
        if len(batch.arms):
            self._knowledge.learn(batch)


def restore(knowledge: Stateful, state: bytes) -> None:
    """Fill it from what `dump` wrote. Raises ArmstreamError."""
    if len(state) and state[0] > FORMAT:
        raise ArmstreamError(
            f"a stored model has format {state[0]}, and this release reads up to {FORMAT}: "
            "run the release that wrote it, or a later one"
        )
    try:
        knowledge.restore(arrays.unpack(memoryview(state)[1:]))
    except Exception as error:  # The bytes may be anything, and a user's policy may raise anything.
        raise ArmstreamError(
            f"a stored model is damaged or belongs to another policy ({error!r:.200})"
        ) from None
