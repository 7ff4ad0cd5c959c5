"""A tree's main splits, in plain words."""

import numpy as np

from armstream.policies.arrays import NEW
from armstream.policies.tree.trees import Trees
from armstream_schemas import Experiment

_TREES = 5
_LEVELS = 2


def describe(trees: Trees, experiment: Experiment, arms: list[str]) -> list[str]:
    """A line for each part of the first two levels, in the trees with the most outcomes."""
    forest, lines = trees.forest, []
    outcomes = np.bincount(forest.tree, trees.counts)[: len(arms)]
    outcomes[forest.leaf[forest.roots[: len(arms)]] != NEW] = 0
    low, high = experiment.reward.bounds
    for tree in np.argsort(-outcomes, kind="stable")[: min(_TREES, np.count_nonzero(outcomes))]:
        for node, path in _parts(trees, experiment, forest.roots[tree], []):
            count, total = trees.ridges.sums[_leaves(trees, node), 0][:, [0, -1]].sum(axis=0)
            if count >= 1:
                lines.append(
                    f"{arms[tree]} where {' and '.join(path)}: mean reward "
                    f"{low + (high - low) * total / count:.3g} over {count:,.0f} outcomes".lstrip()
                )
    return lines


def _parts(
    trees: Trees, experiment: Experiment, node: int, path: list[str]
) -> list[tuple[int, list[str]]]:
    forest = trees.forest
    if len(path) == _LEVELS or forest.leaf[node] != NEW:
        return [(node, path)]
    sides = _sides(trees, experiment, forest.column[node], float(forest.threshold[node]))
    return [
        part
        for child, side in enumerate(sides, forest.child[node])
        for part in _parts(trees, experiment, child, [*path, side])
    ]


def _leaves(trees: Trees, node: int) -> list[int]:
    leaf, child = trees.forest.leaf[node], trees.forest.child[node]
    return [leaf] if leaf != NEW else _leaves(trees, child) + _leaves(trees, child + 1)


def _sides(trees: Trees, experiment: Experiment, column: int, at: float) -> tuple[str, str]:
    if column >= trees.columns.count:
        name, action = list(experiment.actions.items())[column - trees.columns.count]
        step = action.step or 0
        span = step * int((action.max - action.min) / step + 1 + 1e-9) if step else None
        value = f"{action.min + at * (span or action.max - action.min):.4g}"
        return f"{name} < {value}", f"{name} ≥ {value}"
    name, feature = trees.columns.labels[column]
    if isinstance(feature, str):
        return f"{name} is not {feature}", f"{name} is {feature}"
    if feature.vector:
        direction = f"direction {column - trees.columns.vectors[name].start + 1} of {name}"
        return f"{direction} is low", f"{direction} is high"
    low, high = feature.min or 0, feature.max or 0
    value = f"{at:.0%} of {feature.cycle}" if feature.cycle else f"{low + at * (high - low):.4g}"
    return f"{name} < {value}", f"{name} ≥ {value}"
