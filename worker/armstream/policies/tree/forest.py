"""The shape of some binary trees over the unit box, in flat arrays so that a batch walks as one."""

import numpy as np

from armstream.policies.arrays import NEW, Encoded, Indices, Mask, Stateful, renumbering, widened
from armstream.policies.checks import need, need_array


class Forest(Stateful):
    """Trees, nodes and leaves each have their own numbers. A box holds `low ≤ x < high`."""

    stored = ("roots", "column", "threshold", "child", "leaf", "tree", "depth", "low", "high")

    def __init__(self, columns: int) -> None:
        self.roots: Indices = np.zeros(0, np.intp)
        # By node. A point goes to `child`, or to `child + 1` if it reaches the threshold.
        # A leaf's node is its own child, and its threshold is infinite.
        self.column: Indices = np.zeros(0, np.intp)
        self.threshold: Encoded = np.zeros(0, np.float32)
        self.child: Indices = np.zeros(0, np.intp)
        self.leaf: Indices = np.zeros(0, np.intp)
        # By leaf.
        self.tree: Indices = np.zeros(0, np.intp)
        self.depth: Indices = np.zeros(0, np.intp)
        self.low: Encoded = np.zeros((0, columns), np.float32)
        self.high: Encoded = np.zeros((0, columns), np.float32)

    def check(self, trees: int, columns: int) -> None:
        """Raise ValueError unless these are so many whole trees, each leaf reached just once."""
        nodes, leaves = len(self.child), len(self.tree)
        for numbers, size, low, end in (
            (self.roots, trees, 0, nodes),
            (self.column, nodes, 0, columns or 1),
            (self.child, nodes, 0, nodes),
            (self.leaf, nodes, NEW, leaves),
            (self.tree, leaves, 0, trees),
            (self.depth, leaves, 0, leaves),
        ):
            need_array(numbers, "numbering of a tree", (size,), np.intp, low=low, high=end - 1)
        need_array(self.threshold, "thresholds", (nodes,), np.float32, low=0, high=np.inf)
        for corner in (self.low, self.high):
            need_array(corner, "boxes", (leaves, columns), np.float32, low=0, high=1)
        need((self.low <= self.high).all(), "boxes")
        ends = self.leaf != NEW
        need((ends == (self.child == np.arange(nodes))).all(), "leaves")
        need((ends == np.isinf(self.threshold)).all(), "thresholds")
        reached = np.concatenate([self.roots, self.child[~ends], self.child[~ends] + 1])
        need(np.array_equal(np.sort(reached), np.arange(nodes)), "branches")
        need(np.array_equal(np.sort(self.leaf[ends]), np.arange(leaves)), "leaves")
        # Each split halves a share of 1, so a tree's leaves have it all between them.
        need((np.bincount(self.tree, 0.5**self.depth, trees) == 1).all(), "depths")

    def find(self, points: Encoded, trees: Indices) -> Indices:
        """The leaf of each point in its trees. `trees` has a row a point, or one for all."""
        starts = np.arange(len(points))[:, None] * points.shape[1]
        nodes = self.roots[trees] + np.zeros_like(starts)
        values = points.ravel()
        for _ in range(self.depth.max(initial=0)):
            right = values.take(starts + self.column.take(nodes)) >= self.threshold.take(nodes)
            nodes = self.child.take(nodes) + right
        leaves: Indices = self.leaf.take(nodes)
        return leaves

    def crossing(self, points: Encoded) -> tuple[Indices, Indices]:
        """The first tree's leaves that hold each point, whatever the columns that it lacks.

        Returns pairs of a point's number and a leaf, sorted by point.
        """
        given = points.shape[1]
        padded = np.pad(points, ((0, 0), (0, 1)))
        rows, nodes = np.arange(len(points)), np.full(len(points), self.roots[0])
        found = []
        while len(rows):
            leaves = self.leaf[nodes]
            done = leaves != NEW
            found.append((rows[done], leaves[done]))
            rows, nodes = rows[~done], nodes[~done]
            columns, left = self.column[nodes], self.child[nodes]
            both = columns >= given
            right = both | (padded[rows, np.minimum(columns, given)] >= self.threshold[nodes])
            rows, nodes = np.append(rows, rows[both]), np.append(left + right, left[both])
        rows, leaves = map(np.concatenate, zip(*found, strict=True))
        order = rows.argsort(kind="stable")
        return rows[order], leaves[order]

    def split(self, leaves: Indices, columns: Indices, thresholds: Encoded) -> Indices:
        """Each leaf keeps its lower part. Returns the new leaves, which are the upper parts."""
        nodes = self._nodes()[leaves]
        uppers = len(self.tree) + np.arange(len(leaves))
        self.column[nodes], self.threshold[nodes], self.leaf[nodes] = columns, thresholds, NEW
        self.child[nodes] = len(self.child) + 2 * np.arange(len(leaves))
        self._add_nodes(np.column_stack([leaves, uppers]).ravel())
        self.depth[leaves] += 1
        self._take_leaves(np.append(np.arange(len(self.tree)), leaves))
        self.high[leaves, columns] = self.low[uppers, columns] = thresholds
        return uppers

    def rearrange(self, order: Indices) -> Indices:
        """Tree `order[i]` becomes tree i, and NEW plants one. Returns the like order of leaves."""
        trees, planted = renumbering(order, len(self.roots)), np.flatnonzero(order == NEW)
        kept = np.flatnonzero(trees[self.tree] != NEW)
        leaves = np.append(renumbering(kept, len(self.tree)), NEW)
        # A node is kept if its leftmost leaf is.
        leftmost = self.child
        for _ in range(self.depth.max(initial=0)):
            leftmost = self.child[leftmost]
        nodes = np.flatnonzero(leaves[self.leaf[leftmost]] != NEW)
        places = renumbering(nodes, len(self.child))
        self.column, self.threshold = self.column[nodes], self.threshold[nodes]
        self.child, self.leaf = places[self.child[nodes]], leaves[self.leaf[nodes]]
        roots = np.empty(len(order), np.intp)
        roots[order != NEW] = places[self.roots[order[order != NEW]]]
        roots[planted] = len(nodes) + np.arange(len(planted))
        self.roots = roots
        self._add_nodes(len(kept) + np.arange(len(planted)))
        self._take_leaves(kept)
        self.tree = np.append(trees[self.tree], planted)
        self.depth = np.append(self.depth, np.zeros_like(planted))
        self.low = np.pad(self.low, ((0, len(planted)), (0, 0)))
        self.high = np.pad(self.high, ((0, len(planted)), (0, 0)), constant_values=1)
        return np.append(kept, np.full(len(planted), NEW))

    def widen(self, is_old: Mask) -> None:
        """Add columns, along which nothing is split yet."""
        self.column = np.flatnonzero(is_old)[self.column]
        self.low, self.high = widened(self.low, is_old, 1), widened(self.high, is_old, 1, fill=1)

    def _nodes(self) -> Indices:
        return renumbering(self.leaf, len(self.tree))

    def _add_nodes(self, leaves: Indices) -> None:
        self.child = np.append(self.child, len(self.child) + np.arange(len(leaves)))
        self.column = np.append(self.column, np.zeros_like(leaves))
        self.threshold = np.append(self.threshold, np.full(len(leaves), np.inf, np.float32))
        self.leaf = np.append(self.leaf, leaves)

    def _take_leaves(self, order: Indices) -> None:
        self.tree, self.depth = self.tree[order], self.depth[order]
        self.low, self.high = self.low[order], self.high[order]
