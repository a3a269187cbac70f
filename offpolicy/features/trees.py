"""Boosted trees as tables of bits, which give a row's score for every action at once.

A tree has at most 31 leaves, one for each bit of a word. A feature's bin rules out the leaves that
lie on the other side of a split on that feature, and so does the action. One leaf is left. This is
QuickScorer (Lucchese et al., 2015), with a lookup for each feature in place of its scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints
from offpolicy.features.encoding import Bins

LEAVES = 31
_ALL = (1 << 32) - 1


@dataclass(frozen=True)
class Trees:
    """The tables of one model.

    Attributes:
        used: The columns of the bins that some tree splits on.
        offsets: Where each of those starts among the rows of `by_bin`.
        by_bin: By bin and tree, the leaves that it allows; `by_action` likewise, by action.
        leaves: By tree, 32 values.
    """

    used: Ints
    offsets: Ints
    by_bin: NDArray[np.uint32]
    by_action: NDArray[np.uint32]
    leaves: NDArray[np.float32]

    @classmethod
    def of(cls, roots: Sequence[dict[str, Any]], sizes: Ints, actions: int, classes: int) -> Self:
        """From LightGBM's description of its trees, in which the action follows the features.

        With several `classes`, the trees take turns, and each adds to its own action alone.
        """
        counts = [*sizes.tolist(), actions]
        leaves = np.zeros((len(roots), LEAVES + 1), np.float32)
        tables: dict[int, NDArray[np.uint32]] = {}

        def table(feature: int) -> NDArray[np.uint32]:
            if feature not in tables:
                tables[feature] = np.full((counts[feature], len(roots)), _ALL, np.uint32)
            return tables[feature]

        def reached(tree: int, node: dict[str, Any]) -> int:
            if "leaf_value" in node:
                leaves[tree, leaf := node.get("leaf_index", 0)] = node["leaf_value"]
                return 1 << int(leaf)
            left, right = (reached(tree, node[side]) for side in ("left_child", "right_child"))
            own = table(node["split_feature"])
            own[:, tree] &= np.where(_goes_left(node, len(own)), _ALL ^ right, _ALL ^ left).astype(
                np.uint32
            )
            return left | right

        whole = np.array([reached(tree, root) for tree, root in enumerate(roots)], np.uint32)
        is_own = np.arange(len(roots)) % classes == np.arange(actions)[:, None] % classes
        by_action, used = (
            (table(len(sizes)) & whole) * is_own,
            np.array(sorted(tables)[:-1], np.int64),
        )
        by_bin = np.vstack([by_action[:0], *(tables[feature] for feature in used.tolist())])
        return cls(used, sizes[used].cumsum() - sizes[used], by_bin, by_action, leaves)

    def scaled(self, factor: float) -> Self:
        return replace(self, leaves=(self.leaves * factor).astype(np.float32))

    def add_to(self, scores: Floats, bins: Bins) -> Floats:
        from offpolicy.features.kernels import add_trees

        # Whole vectors of actions leave the compiled loop no slow remainder.
        by_tree = np.ascontiguousarray(
            np.pad(self.by_action.T, [(0, 0), (0, -len(self.by_action) % 8)])
        )
        tables = (
            self.used,
            self.offsets,
            self.by_bin,
            by_tree,
            np.bitwise_or.reduce(by_tree, axis=1),
        )
        add_trees(np.ascontiguousarray(bins), *tables, self.leaves, scores)
        return scores

    def fits(self, sizes: Ints, actions: int) -> bool:
        """Whether every index lies within its table, which `add_to` takes on trust."""
        trees = len(self.leaves)
        shapes = self.leaves.shape, self.by_action.shape, self.by_bin.shape[1:]
        return bool(
            shapes == ((trees, LEAVES + 1), (actions, trees), (trees,))
            and self.used.shape == self.offsets.shape == (len(self.used),)
            and ((self.used >= 0) & (self.used < len(sizes))).all()
            and ((self.offsets >= 0) & (self.offsets <= len(self.by_bin) - sizes[self.used])).all()
        )


def _goes_left(node: dict[str, Any], bins: int) -> NDArray[np.bool_]:
    if node["decision_type"] == "==":
        return np.isin(np.arange(bins), [int(each) for each in str(node["threshold"]).split("||")])
    return np.arange(bins) <= float(node["threshold"])
