"""armstream's model and Vowpal Wabbit, each deciding for a batch and then learning from it."""

import msgspec
import numpy as np

from armstream.model import Model, Offers, Shown
from armstream_schemas import parse_experiment
from benchmarks.rankings.worlds import POSITION_EFFECTS


class Armstream:
    def __init__(self, world, seed, positions, options=None):
        policy = {"name": "squarecb", **(options or {})}
        definition = world.definition() | {"positions": positions, "policy": policy}
        experiment = parse_experiment("shelf", definition)
        self._model, self._rng = Model(experiment), np.random.default_rng(seed)
        self._largest = experiment.reward.bounds[1]

    def pick(self, batch):
        self._x, _ = self._model.encode([msgspec.json.encode(it) for it in batch.contexts], 0)
        names, count = list(batch.arms), len(batch.contexts)
        self._features = [{it: msgspec.json.encode(batch.arms[it]) for it in names}] * count
        offered = Offers(self._x, [names] * count, (), self._features)
        picks = self._model.draw(offered, 0, self._rng)
        self._shown = [[placed.arm for placed in ranking] for ranking in picks.rankings]
        self._shown = self._shown or [[arm] for arm in picks.arms]
        places = {name: place for place, name in enumerate(names)}
        return np.array([[places[arm] for arm in arms] for arms in self._shown])

    def teach(self, rewards):
        shown = Offers(self._x, self._shown, (), self._features)
        kept, _ = self._model.with_arm_features(shown, rewards.shape[1])
        self._model.learn(
            Shown.of(
                self._model.experiment,
                [arm for arms in self._shown for arm in arms],
                kept,
                np.minimum(rewards.ravel() / self._largest, 1),
                [0] * len(kept),
                sizes=list(map(len, self._shown)),
            )
        )


class VowpalWabbit:
    """Contexts are crossed with arm features, and each arm's name is a feature too."""

    def __init__(self, world, seed, positions, options):
        import vowpalwabbit

        kind = "--cb_explore_adf" if positions == 1 else "--ccb_explore_adf"
        self.workspace = vowpalwabbit.Workspace(
            f"{kind} -q ca {options} --quiet --random_seed {seed}"
        )
        self._positions, self._rng = positions, np.random.default_rng(seed)

    def pick(self, batch):
        self._rounds = self.lines(batch)
        # Parsing is most of its time, so the lines that a whole batch shares are parsed once.
        self._parsed = [self.workspace.example(line) for line in self._rounds[0][1:]]
        self._drawn = [self.draw(self.workspace.predict(self._examples(it))) for it in self._rounds]
        return np.array([[arm for arm, _ in drawn] for drawn in self._drawn])

    def teach(self, rewards):
        for lines, drawn, earned in zip(self._rounds, self._drawn, rewards.tolist(), strict=True):
            self.workspace.learn(self._examples(self.labelled(lines, drawn, earned)))

    def lines(self, batch):
        arms = [f"|a {_text(features)} |i {name}" for name, features in batch.arms.items()]
        if self._positions == 1:
            return [[f"shared |c {_text(it)}", *arms] for it in batch.contexts]
        rest = [f"ccb action {it}" for it in arms] + ["ccb slot |"] * self._positions
        return [[f"ccb shared |c {_text(it)}", *rest] for it in batch.contexts]

    def draw(self, prediction):
        """Each position's arm and probability. For a ranking it has drawn them itself."""
        if self._positions > 1:
            return [position[0] for position in prediction]
        ends = np.cumsum(prediction)
        arm = int(ends.searchsorted(self._rng.random() * ends[-1], "right"))
        return [(arm, prediction[arm])]

    def labelled(self, lines, drawn, rewards):
        if self._positions > 1:
            labels = zip(drawn, rewards, strict=True)
            slots = [f"ccb slot {arm}:{-reward}:{chance} |" for (arm, chance), reward in labels]
            return lines[: -self._positions] + slots
        [(arm, chance)], lines = drawn, lines.copy()
        lines[1 + arm] = f"0:{-rewards[0]}:{chance} {lines[1 + arm]}"
        return lines

    def _examples(self, lines):
        """The first is always new, as the prediction is added to it."""
        parse = self.workspace.example
        each = zip(lines[1:], self._rounds[0][1:], self._parsed, strict=True)
        return [parse(lines[0])] + [it if new == old else parse(new) for new, old, it in each]


def _text(features):
    return " ".join(f"{k}={v}" if isinstance(v, str) else f"{k}:{v}" for k, v in features.items())


def regrets(world, kind, seed, positions, options=None):
    """The expected reward that a player loses in each batch. A seed gives all the same world."""
    player, lost = kind(world, seed, positions, options), []
    effects, luck = POSITION_EFFECTS[:positions], np.random.default_rng([seed, 1])
    for batch in world.batches(np.random.default_rng([seed, 2])):
        chances = np.take_along_axis(batch.chances, player.pick(batch), axis=1) * effects
        player.teach(world.rewards(luck, chances))
        best = np.sort(batch.chances)[:, ::-1][:, :positions] * effects
        lost.append(best.sum() - chances.sum())
    return np.array(lost)
