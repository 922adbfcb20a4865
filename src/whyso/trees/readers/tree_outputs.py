"""Assigns the trees of a model to its outputs."""

import numpy as np

from whyso.core.arrays import Ints
from whyso.trees.nodes import Nodes

_ALL_OUTPUTS = -1


def assign_tree_outputs(nodes: Nodes, output_count: int = 1) -> Ints:
    """Return `Ensemble.tree_outputs`: trees with scalar leaves take the outputs in rotation, and others add to all."""
    if nodes.value.shape[1] > 1:
        return np.full(nodes.tree_count, _ALL_OUTPUTS)
    return np.arange(nodes.tree_count) % output_count
