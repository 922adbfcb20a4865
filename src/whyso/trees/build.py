"""Builds an ensemble from nested splits and leaves, which are written by hand or come from a nested dump."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from whyso.core.arrays import Array, Floats
from whyso.core.errors import WhysoError, require_choice, require_count, require_names
from whyso.data.columns import Columns
from whyso.models.outputs import Outputs
from whyso.trees.ensemble import Ensemble
from whyso.trees.nodes import AT_MOST_NONZERO, Nodes, build_splits
from whyso.trees.schema import Schema


@dataclass(frozen=True)
class Leaf:
    """A leaf of a tree for `build`.

    Parameters
    ----------
    value : float or sequence of float
        The leaf's prediction: a number, or one number per output.
    cover : float, default 1.0
        The training weight that reached the leaf. Values without a background weight the leaves by it.

    Examples
    --------
    >>> from whyso.trees import Leaf
    >>> Leaf(5.0, cover=6)
    Leaf(value=5.0, cover=6)
    """

    value: float | Sequence[float]
    cover: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """An internal node of a tree for `build`. It takes either `threshold` or `categories`.

    Parameters
    ----------
    feature : int
        The index of the feature that is tested.
    threshold : float, optional
        A row goes left if `x[feature] <= threshold`.
    left, right : Split or Leaf
        The children.
    missing : {"left", "right"}, default "left"
        The child that receives NaN.
    strict : bool, default False
        Whether the test is `x[feature] < threshold` instead.
    zero_missing : bool, default False
        Whether zero is treated as missing.
    categories : collection of int, optional
        A row goes left if `x[feature]` is one of these category codes.

    Examples
    --------
    >>> from whyso.trees import Leaf, Split, build
    >>> tree = Split(0, left=Leaf(1.0), right=Leaf(5.0), categories={0, 2})
    >>> build([tree], features=1).predict([[0], [1], [2]]).tolist()
    [[1.0], [5.0], [1.0]]
    """

    feature: int
    threshold: float | None = None
    left: Any = None  # a reader stores its library's own node here, and converts it in `flatten_trees`
    right: Any = None
    missing: Literal["left", "right"] = "left"
    strict: bool = False
    zero_missing: bool = False
    categories: Collection[int] | None = None


_LEAF_PLACEHOLDER = Split(0, 0.0)


def build(
    trees: Sequence[Split | Leaf],
    features: int | Sequence[str],
    base: float | Sequence[float] = 0.0,
    weights: Sequence[float] | None = None,
    tree_outputs: Sequence[int] | None = None,
) -> Ensemble:
    """Return the model `base + sum(weight * tree)`.

    Parameters
    ----------
    trees : sequence of Split or Leaf
        The root of each tree.
    features : int or sequence of str
        The number of features, or their names.
    base : float or sequence of float, default 0.0
        The intercept: a number, or one number per output.
    weights : sequence of float of length n_trees, optional
        The weight of each tree. Defaults to 1.
    tree_outputs : sequence of int of length n_trees, optional
        The output that each tree adds to; every leaf must then have one value. By default every leaf has one value
        per output.

    Returns
    -------
    Ensemble
        A model that `Explainer` accepts.

    Raises
    ------
    WhysoError
        If a node is invalid, or the trees do not match `features`, `base`, `weights` or `tree_outputs`.

    Examples
    --------
    >>> from whyso.trees import Leaf, Split, build
    >>> model = build([Split(0, 30.0, Leaf(1.0, cover=4), Leaf(5.0, cover=6))], features=["age"])
    >>> model.predict([[42.0]]).tolist()
    [[5.0]]
    """
    nodes = flatten_trees(trees).scale_trees(1.0 if weights is None else weights)
    leaf_size = nodes.value.shape[1]
    if tree_outputs is None:
        output_indices = np.full(nodes.tree_count, 0 if leaf_size == 1 else -1)
        output_count = max(leaf_size, 1)
    else:
        output_indices = np.asarray(tree_outputs)
        output_count = max(leaf_size, int(output_indices.max(initial=0)) + 1, np.size(base))
    if isinstance(features, Iterable):
        names = require_names("features", features)
        columns = Columns(len(names), names)
    else:
        columns = Columns(require_count("features", features))
    outputs = Outputs.from_count(output_count)
    return Ensemble(nodes, output_indices, np.asarray(base, np.float64), outputs, Schema(columns), exact_unit=1.0)


def flatten_trees(trees: Iterable[object], convert_node: Callable[[Any], Split | Leaf] = lambda node: node) -> Nodes:
    """Return the flat nodes of nested trees. `convert_node` converts one node of the caller's own type."""
    nodes: list[Split | Leaf] = []
    tree_sizes = []
    left_children = []
    for root in trees:
        queue = [root]
        for raw_node in queue:  # breadth first: the queue grows during the loop
            node = convert_node(raw_node)
            _validate_node(node)
            nodes.append(node)
            if isinstance(node, Split):
                left_children.append(len(queue))
                queue += [node.left, node.right]
            else:
                left_children.append(-1)
        tree_sizes.append(len(queue))

    splits = [node if isinstance(node, Split) else _LEAF_PLACEHOLDER for node in nodes]
    split_records = _build_split_records(splits)
    values, covers = _collect_leaves(nodes)
    left = np.array(left_children, np.int64)
    flat_nodes = Nodes.from_local_indices(tree_sizes, left, left + 1, split_records, values, covers)

    categories = {index: split.categories for index, split in enumerate(splits) if split.categories is not None}
    member_pairs = [(index, code) for index, codes in categories.items() for code in codes]
    members = np.array(member_pairs, np.int64).reshape(-1, 2)
    return flat_nodes.add_category_sets(np.array(list(categories), np.int64), members[:, 0], members[:, 1])


def _validate_node(node: object) -> None:
    if isinstance(node, Split):
        require_choice("missing", node.missing, ("left", "right"))
        if (node.threshold is None) == (node.categories is None):
            raise WhysoError(
                "A split needs either a threshold or categories; "
                f"got threshold={node.threshold!r} and categories={node.categories!r}."
            )
    elif not isinstance(node, Leaf):
        raise WhysoError(f"A tree must consist of Split and Leaf nodes; got {node!r}.")


def _build_split_records(splits: Sequence[Split]) -> Array:
    is_strict = np.array([split.strict for split in splits], bool)
    thresholds = np.array([split.threshold or 0.0 for split in splits], np.float64)
    thresholds = np.where(is_strict, np.nextafter(thresholds, -np.inf), thresholds)
    features = [require_count("A split's feature", split.feature, 0) for split in splits]
    records = build_splits(features, thresholds, [split.missing == "left" for split in splits])
    records["strict"] = is_strict
    records["rule"] = [AT_MOST_NONZERO * split.zero_missing for split in splits]
    return records


def _collect_leaves(nodes: Sequence[Split | Leaf]) -> tuple[Floats, Floats]:
    """Return the value and the cover of each node, with zeros at splits."""
    leaves = {index: node for index, node in enumerate(nodes) if isinstance(node, Leaf)}
    leaf_sizes = {np.size(leaf.value) for leaf in leaves.values()} or {1}
    if len(leaf_sizes) > 1:
        raise WhysoError(f"Every leaf needs the same number of values; got {sorted(leaf_sizes)}.")
    values = np.zeros((len(nodes), leaf_sizes.pop()))
    covers = np.zeros(len(nodes))
    for index, leaf in leaves.items():
        values[index] = leaf.value
        covers[index] = leaf.cover
    return values, covers
