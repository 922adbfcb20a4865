"""Hypothesis strategies for small forests of `Split` and `Leaf` nodes, with every type of split."""

import numpy as np
from hypothesis import strategies as st

from whyso.trees import Leaf, Split

FEATURE_COUNT = 5
BACKGROUND_SIZE = 4
CATEGORIES = (0, 1, 2, 3, 70)
CELL_VALUES = (0.0, 1.0, 2.0, 3.0, -1.0, 70.0, np.nan)
LEAF_COVERS = (0, 1, 2, 50)
EARLY_LEAF_PROBABILITY = 0.15
CATEGORICAL_SPLIT_PROBABILITY = 0.2
SPLIT_FLAG_PROBABILITY = 0.3

VALUE_INDICES = st.sampled_from(("shapley", "banzhaf"))
# The player of each column, without and with groups.
COLUMN_TO_PLAYER_MAPS = st.sampled_from(([0, 1, 2, 3, 4], [0, 1, 0, 2, 1]))


def generate_tree(rng, max_depth, output_count):
    if max_depth == 0 or rng.random() < EARLY_LEAF_PROBABILITY:
        leaf_values = rng.integers(-9, 9, output_count) / 4
        return Leaf(leaf_values, rng.choice(LEAF_COVERS))
    left = generate_tree(rng, max_depth - 1, output_count)
    right = generate_tree(rng, max_depth - 1, output_count)
    feature = int(rng.integers(FEATURE_COUNT))
    missing_branch = str(rng.choice(["left", "right"]))
    if rng.random() < CATEGORICAL_SPLIT_PROBABILITY:
        categories = set(rng.choice(CATEGORIES, 2).tolist())
        return Split(feature, None, left, right, missing_branch, categories=categories)
    threshold = float(rng.integers(3))
    strict = rng.random() < SPLIT_FLAG_PROBABILITY
    zero_missing = rng.random() < SPLIT_FLAG_PROBABILITY
    return Split(feature, threshold, left, right, missing_branch, strict=strict, zero_missing=zero_missing)


@st.composite
def forests(draw):
    """Draw a tuple (trees, rows, background)."""
    rng = np.random.default_rng(draw(st.integers(0, 1 << 30)))
    max_depth = draw(st.integers(0, 7))
    output_count = draw(st.integers(1, 2))
    tree_count = draw(st.integers(1, 3))
    row_count = draw(st.sampled_from((1, 3, 10)))
    trees = [generate_tree(rng, max_depth, output_count) for _ in range(tree_count)]
    rows = rng.choice(CELL_VALUES, (row_count, FEATURE_COUNT))
    background = rng.choice(CELL_VALUES, (BACKGROUND_SIZE, FEATURE_COUNT))
    return trees, rows, background


def build_groups(column_to_player):
    """Return the column indices of each player. `column_to_player` has the player of each column."""
    return [np.flatnonzero(np.equal(column_to_player, player)) for player in range(max(column_to_player) + 1)]
