"""One model for every shape of experiment and every policy."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armstream.model import dumps, sampler
from armstream.model.chances import Chances
from armstream.model.changes import NoticedChange, Watch
from armstream.model.contextual import ContextualArms
from armstream.model.counts import CountsByArm, CountsByItem
from armstream.model.features import ArmEncoder, Encoder
from armstream.model.limits import Spending
from armstream.model.offers import Eligibility, Offers, Picks, Table, as_offered
from armstream.model.positions import as_if_first
from armstream.policies.actions import ActionSpace
from armstream.policies.arrays import Encoded, Floats, Indices
from armstream.policies.base import ContextualPolicy, ContinuousPolicy
from armstream.policies.crosses.scale import Scale
from armstream.policies.items.pool import Pool
from armstream.policies.items.table import ItemTable
from armstream.policies.offers import Menu, Shown, Strategy, take
from armstream_schemas import Experiment
from armstream_schemas.categories import Added
from armstream_schemas.resolve import policy_class


class Model:
    """What one experiment has learned. Times are Unix ms, and rewards are scaled to [0, 1]."""

    # What each item has learned, which is published beside the dump. It may stay empty.
    items: ItemTable
    _pool: Pool | None
    spending: Spending
    _strategy: Strategy
    _watch: Watch

    def __init__(self, experiment: Experiment, state: bytes | None = None) -> None:
        """`experiment` is resolved. `state` is from `dump`, perhaps under other arms."""
        self.experiment, self._encoder = experiment, _encoder_of(experiment)
        self._arm_encoder = ArmEncoder(experiment)
        self._space = ActionSpace(experiment) if experiment.actions else None
        # The effect of each position, once there have been rankings for a policy that needs it.
        self._positions: Scale | None = None
        self.spending = Spending(experiment, reads_context=False)
        self.load(state)

    def draw(self, offers: Offers, now: int, rng: sampler.Randomness, crowd: int = 0) -> Picks:
        """Decide for each context. Nothing is learned.

        `crowd` is how many decisions all processes will make before this model hears of them.
        """
        rows, positions = len(offers.x), self.experiment.positions
        picks = crowd if crowd > rows else rows
        if not rows:
            return Picks([], [])
        if self._space:
            return self._draw_actions(offers.x, self._space, picks, rng)
        if positions == 1 and (shared := self._chances.shared(offers, now, picks)):
            return shared.draw(rows, rng)
        # Who is eligible, in menus that each hold a block of the rows.
        blocks, menus = self._eligibility.menus(offers, now)
        # The policy's shares, and what changes, limits, the floor and the arms' bounds do to them.
        chances = self._chances.of(menus, now, picks)
        # The draw.
        points = rng.random((rows, positions))
        drawn = [
            sampler.fill_positions(menu, its_chances, points[block])
            for block, menu, its_chances in zip(blocks, menus, chances, strict=True)
        ]
        return sampler.in_order(blocks, drawn, rows)

    def probabilities(self, offers: Offers, now: int, crowd: int = 0) -> Floats:
        """What `draw` takes the first position from.

        A row has a column for each arm that its context offers, or else for each declared arm.
        Short rows end in zeros.
        """

        def tables() -> Iterator[Table]:
            blocks, menus = self._eligibility.menus(offers, now)
            chances = self._chances.of(menus, now, max(len(offers.x), crowd))
            for block, menu, its_chances in zip(blocks, menus, chances, strict=True):
                yield block, menu, its_chances(menu.real)

        return as_offered(offers, self.experiment.arm_names, tables())

    def predict(self, offers: Offers, now: int) -> Floats:
        """Each arm's mean reward in the first position, in date or not, laid out as above.

        Like the other predictions, it includes the changes that have been noticed.
        """

        def tables() -> Iterator[Table]:
            for places, menu in zip(*self._eligibility.menus(offers, None), strict=True):
                yield places, menu, self._in_force(menu, self._strategy.predict(menu, now))

        return as_offered(offers, self.experiment.arm_names, tables())

    def beliefs(
        self, offers: Offers, now: int
    ) -> Iterator[tuple[Indices | slice, Menu, Floats, Floats]]:
        """Yields some rows, their menu, `predict` for its cells, and the standard errors."""
        for places, menu in zip(*self._eligibility.menus(offers, None), strict=True):
            means, errors = self._strategy.predict_with_errors(menu, now)
            yield places, menu, self._in_force(menu, means), errors

    def position_effects(self) -> Floats:
        """What each position multiplies an arm's mean reward by."""
        scale = self._positions or self._strategy.position_scale() or Scale()
        return scale.effects(np.arange(self.experiment.positions))

    def predict_for(
        self, x: Encoded, arms: list[str], encoded: Mapping[str, Encoded], now: int
    ) -> Floats:
        """`predict`, if every context offers `arms`, of which some have `encoded` features."""
        one = self._arm_encoder.encode([arms], (), real := np.ones((1, len(arms)), bool))[0]
        for column, arm in enumerate(arms):
            one[0, column] = encoded.get(arm, one[0, column])
        rows = len(x)
        menu = Menu(x, [arms] * rows, real.repeat(rows, 0), one.repeat(rows, 0), is_shared=True)
        return self._in_force(menu, self._predict(menu, now))

    def menu_of(self, context: Offers) -> Menu:
        """One context's arms, in date or not, as its policy would be told them."""
        [menu] = self._eligibility.menus(context, None)[1]
        return menu

    def opened(self, pulls: Mapping[str, int], time: int) -> None:
        """Count decisions whose outcomes are still to come."""
        self._strategy.open(pulls, time)

    def hinted(self, arms: list[str], changes: Sequence[float], times: Sequence[int]) -> None:
        """Under `learn: early`: the reward of open decisions, made at `times`, has changed."""
        if arms:
            self._strategy.hint(arms, np.asarray(changes, float), np.asarray(times))

    def closed(
        self, shown: Shown, delays: Sequence[int | None] = (), hinted: Sequence[float] = ()
    ) -> None:
        """Learn from decisions that were `opened`. The last two are for `learn: early`."""
        if shown.arms:
            self._strategy.close(shown, delays, hinted)
            self.learn(shown, is_live=True)

    def learn(self, shown: Shown, *, is_live: bool = False) -> None:
        """Policies model the reward itself, so an outcome needs no probability to teach.

        Changes are noticed only in outcomes that are live. A log may be in any order.
        """
        if np.count_nonzero(blank := np.isnan(shown.rewards)):
            shown = take(shown, np.flatnonzero(~blank))
        is_watched = is_live and self.experiment.notice_changes
        if not shown.arms or (is_watched and not self._watch.hears(shown)):
            return
        if self._space:
            shown = shown._replace(x=self._with_actions(shown.x, shown.actions))
        is_ranked = self.experiment.positions > 1 or np.count_nonzero(shown.positions)
        needs_scale = is_ranked and not self._strategy.models_positions
        predicted = self._expect(shown) if is_watched or needs_scale else np.empty(0)
        if needs_scale:
            self._positions = self._positions or Scale()
            expected = self._watch.in_force(predicted, shown.arms) if is_watched else predicted
            shown = as_if_first(shown, expected, self._positions, self.experiment)
        if taught := self._watch.learn(shown, predicted) if is_watched else shown:
            self._strategy.learn(taught)

    @property
    def changes(self) -> Sequence[NoticedChange]:
        """The latest changes that were noticed, in the order in which they were."""
        return self._watch.changes

    @property
    def has_alarmed(self) -> bool:
        """Whether the world was ever seen to move, even if too little or too unsurely to list."""
        return self._watch.is_on

    @property
    def silent_since(self) -> int | None:
        """If the reward feed is silent, the time of the first decision that it left unpaid."""
        return self._watch.unpaid_since if self._watch.is_silent else None

    @property
    def alerts(self) -> int:
        """Goes up whenever it has learned something that deciders should hear of at once."""
        return self._watch.alerts

    def encode(self, features: Sequence[Any], times: Sequence[int] | int) -> tuple[Encoded, int]:
        """A row for each JSON object, and how many values were unreadable. Never raises."""
        return self._encoder.encode(features, times)

    def with_arm_features(self, shown: Offers, positions: int) -> tuple[Encoded, int]:
        """What decisions keep for learning: `x`, then the features of the arm in each position."""
        sizes = np.array([len(arms or ()) for arms in shown.arms])
        real = np.arange(positions) < sizes[:, None]
        arm_x, unreadable = self._arm_encoder.encode(shown.arms, shown.arm_features, real)
        return np.hstack([shown.x, arm_x.reshape(len(sizes), -1)]), unreadable

    def best_actions(self, x: Encoded) -> Floats:
        """With continuous arms: the action with the best estimate for each row."""
        space, policy = self._continuous()
        return space.to_user(policy.best_actions(x))

    def predict_actions(self, x: Encoded, actions: ArrayLike) -> Floats:
        """With continuous arms: the mean reward of each row's action."""
        means = self._continuous()[1].predict(self._with_actions(x, actions), 1)[:, 0]
        return self._watch.in_force(means, [""])

    def describe(self) -> list[str]:
        """The main splits of a tree, in plain words."""
        return self._strategy.describe()

    @property
    def known_arms(self) -> Collection[str]:
        """The declared arms that it keeps statistics for, the removed ones included."""
        return self._strategy.known_arms()

    @property
    def pool(self) -> Pool:
        """Under `per_item`: what it believes of each item's arms."""
        if self._pool is None:
            raise TypeError("the experiment has no items")
        return self._pool

    def tell_time(self, now: int) -> None:
        """Age the items by the learner's clock, and no longer by the times of outcomes."""
        if self._pool:
            self._pool.tell_time(now)

    def forget_items(self, now: int, most: int) -> int:
        """Forget up to `most` items that are past their limits, and return how many."""
        self.tell_time(now)
        return self._pool.forget(most) if self._pool else 0

    def configure(self, experiment: Experiment) -> None:
        """Follow a change that keeps the model's lineage. Statistics follow each arm's name."""
        is_retuned = experiment.policy != self.experiment.policy
        self.experiment, self._encoder = experiment, _encoder_of(experiment)
        self._arm_encoder = ArmEncoder(experiment)
        if is_retuned:
            # A policy reads its options as it is made. The published items are in no dump.
            items = self.items
            self.load(self.dump())
            if self._pool:
                self._pool.items = self.items = items
        self._add_categories()
        self._strategy.configure(experiment)
        if not experiment.notice_changes:
            self._watch = Watch(experiment)
        self._watch.configure(experiment)
        self.spending.configure(experiment)
        self._start_afresh()

    def take_over(self, before: "Model") -> None:
        """Take the open decisions and the spend of the model that this one replaces."""
        self._strategy.take_open(before._strategy)
        self.spending.take_accounts(before.spending)
        self._start_afresh()

    def dump(self, *, to_publish: bool = False) -> bytes:
        """All that it knows. A dump `to_publish` differs as little as it can from the last."""
        strategy = self._strategy
        if to_publish and isinstance(strategy, ContextualArms):
            state = strategy.state_to_publish()
        else:
            state = strategy.state()
        positions = {"positions": self._positions} if self._positions else {}
        watch = {"watch": self._watch} if self._watch.has_learned else {}
        spending = {"spending": self.spending} if self.spending.accounts else {}
        added = {"categories": self._added} if self._added else {}
        return dumps.packed(state | positions | watch | spending | added)

    def restart_journal(self) -> None:
        """Have the next dump `to_publish` hold the policy as it is, with no lessons to add."""
        if isinstance(self._strategy, ContextualArms):
            self._strategy.journal.clear()

    def load(self, state: bytes | None) -> None:
        """Replace all that is known. Damaged state raises ArmstreamError, and changes nothing."""
        with dumps.as_damage():
            stored = None if state is None else dumps.unpacked(state)
            # The state may be from before a category was added, or from after.
            added = self.experiment.added_categories if stored is None else dumps.added_in(stored)
            as_stored = self.experiment.with_categories(added)
        policy = policy_class(self.experiment.policy_name)(as_stored)
        strategy = _adapted(policy, as_stored)
        watch = Watch(self.experiment)
        reads_context = not isinstance(strategy, CountsByArm | Pool)
        spending = Spending(self.experiment, reads_context=reads_context)
        with dumps.as_damage():
            before = getattr(self, "_strategy", None)
            if stored and isinstance(strategy, ContextualArms) and type(before) is ContextualArms:
                strategy.go_on_from(before, stored)
                policy = strategy.policy
            positions = None if stored is None else dumps.restore(strategy, watch, spending, stored)
        spending.take_over(self.spending)
        self.spending = spending
        self._watch = watch if self.experiment.notice_changes else Watch(self.experiment)
        strategy.configure(self.experiment)
        self._policy, self._strategy, self._positions = policy, strategy, positions
        self._pool = strategy if isinstance(strategy, Pool) else None
        self.items = self._pool.items if self._pool else ItemTable()
        self._added: Added = added
        self._add_categories()
        self._start_afresh()

    def _add_categories(self) -> None:
        """Give the strategy the experiment's categories. It keeps those that only it knows of."""
        added = self._added | {
            path: categories
            for path, categories in self.experiment.added_categories.items()
            if len(categories) > len(self._added.get(path, ()))
        }
        if added != self._added:
            self._strategy.add_categories(self.experiment.with_categories(added))
            self._added = added

    def _start_afresh(self) -> None:
        self._eligibility = Eligibility(self.experiment, self._arm_encoder, self._strategy)
        self._chances = Chances(
            self.experiment, self._eligibility, self._strategy, self._watch, self.spending
        )

    def _in_force(self, menu: Menu, means: Floats) -> Floats:
        """The policy's predictions for a menu, with the changes that have been noticed."""
        if self._watch.is_on:
            means = np.array(means, float)
            arms = list(chain.from_iterable(menu.arms))
            means[menu.real] = self._watch.in_force(means[menu.real], arms)
        return means

    def _expect(self, shown: Shown) -> Floats:
        """What the policy predicts for each outcome, before it learns from any of them."""
        if (means := self._strategy.expect(shown)) is None:
            return self._predict(shown.as_menu(), int(shown.times.max()))[:, 0]
        return means

    def _predict(self, menu: Menu, now: int) -> Floats:
        """For a menu of any size whose rows are equally long."""
        blocks = self._eligibility.blocks(menu.arms)
        return np.concatenate([self._strategy.predict(take(menu, rows), now) for rows in blocks])

    def _draw_actions(
        self, x: Encoded, space: ActionSpace, picks: int, rng: sampler.Randomness
    ) -> Picks:
        strategy: Any = self._strategy
        regions = self._policy.regions(x, strategy.arms.pending[0] + picks - len(x))
        floor = self.experiment.min_exploration
        points, density = sampler.draw_actions(regions, len(x), floor, rng)
        return Picks([""] * len(x), (density / space.volume).tolist(), (), space.to_user(points))

    def _continuous(self) -> tuple[ActionSpace, ContinuousPolicy]:
        if self._space is None:
            raise TypeError("the experiment has arms, not actions")
        return self._space, self._policy

    def _with_actions(self, x: Encoded, actions: ArrayLike) -> Encoded:
        return np.concatenate([x, self._continuous()[0].to_unit(actions)], 1, dtype=np.float32)


def _adapted(policy: Any, experiment: Experiment) -> Strategy:
    if isinstance(policy, Strategy):
        return policy
    if isinstance(policy, ContextualPolicy):
        return ContextualArms(policy)
    if experiment.per_item or experiment.any_arms:
        return CountsByItem(policy, experiment)
    return CountsByArm(policy)


def _encoder_of(experiment: Experiment) -> Encoder:
    return Encoder(experiment.coded("features"), experiment.vector_width)
