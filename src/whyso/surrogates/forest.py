"""The form in which a proxy's trees are saved."""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.errors import UnsupportedStructureError
from whyso.data.columns import Columns
from whyso.models.outputs import Outputs
from whyso.trees.ensemble import Ensemble
from whyso.trees.nodes import AT_MOST, Nodes, build_splits
from whyso.trees.readers.lightgbm_categories import LightGBMSchema
from whyso.trees.schema import Encoder, Schema


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose splits all compare a column with a threshold, as plain arrays.

    `node_counts` has the number of nodes of each tree, and `tree_outputs` the output that it adds to. The other arrays,
    except `base`, have an entry for each node. `left` and `right` are indices within the node's own tree, or -1 at a
    leaf. `uses_float32` is whether the columns are rounded to float32 before they are compared.
    """

    node_counts: Ints
    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    missing_left: Bools
    value: Floats
    cover: Floats
    tree_outputs: Ints
    base: Floats
    uses_float32: bool

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> "Forest":
        """Return the arrays of `ensemble`, or raise `UnsupportedStructureError` if they cannot represent it."""
        nodes = ensemble.nodes
        schema = ensemble.encoder
        if not _reads_plain_numbers(schema):
            raise UnsupportedStructureError("The trees do not read their columns as plain numbers.")
        if (nodes.splits["rule"] != AT_MOST).any():
            raise UnsupportedStructureError("The trees have splits that are not plain comparisons.")
        root_indices = nodes.repeat_per_node(nodes.roots[:-1])
        return cls(
            node_counts=np.diff(nodes.roots),
            left=np.where(nodes.is_split, nodes.left - root_indices, -1),
            right=np.where(nodes.is_split, nodes.right - root_indices, -1),
            feature=nodes.splits["feature"].copy(),
            threshold=nodes.splits["threshold"].copy(),
            missing_left=nodes.splits["missing_left"].copy(),
            value=nodes.value,
            cover=nodes.cover,
            tree_outputs=ensemble.tree_outputs,
            base=ensemble.base,
            uses_float32=schema.float32,
        )

    def to_ensemble(self, column_count: int, outputs: Outputs) -> Ensemble:
        """Return the trees as an ensemble that reads `column_count` unnamed columns."""
        splits = build_splits(self.feature, self.threshold, self.missing_left)
        nodes = Nodes.from_local_indices(self.node_counts, self.left, self.right, splits, self.value, self.cover)
        schema = Schema(Columns(column_count), self.uses_float32)
        return Ensemble(nodes, self.tree_outputs, self.base, outputs, schema)


def _reads_plain_numbers(encoder: Encoder) -> TypeGuard[Schema]:
    """Return whether a plain `Schema` encodes a matrix of floats as `encoder` does."""
    if not isinstance(encoder, Schema) or type(encoder) not in (Schema, LightGBMSchema):
        return False
    return not encoder.labels and bool(np.isnan(encoder.missing_sentinel))
