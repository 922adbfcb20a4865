"""The single type into which every tree model is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Array, Bools, Floats, Ints, split_range
from whyso.core.errors import WhysoError
from whyso.data.tables import Table, align_rows, as_table
from whyso.models.decision import DecisionRule, Target
from whyso.models.outputs import Outputs
from whyso.models.overrides import changes_outputs
from whyso.trees.encoders import PipelineEncoder
from whyso.trees.nodes import Nodes
from whyso.trees.schema import Encoder

if TYPE_CHECKING:
    from whyso.trees.kernels.blocks import Blocks

CHECKED_ROWS = 32
_CANDIDATES_PER_CHECKED_ROW = 8
_CHUNK_CELLS = 1 << 20
_MIN_CHUNK_ROWS = 64
_STAGE_CELLS = 1 << 23
_MIN_STAGE_ROWS = 1024
_MAX_FULLY_ENCODED_FEATURES = 256  # skipping unused features is faster only for wider tables
_FLOAT64_TOLERANCE = 1e-9  # relative to the largest possible sum


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The model `base + sum of trees`. Create one with `read`, `read_xgboost_dump` or `build`.

    Attributes
    ----------
    tree_outputs : ndarray of shape (n_trees,)
        The output that each tree adds to, or -1 if its leaves have a value for every output.
    base : ndarray of shape (n_outputs,)
        The intercept of each output.
    notes : tuple of str
        Remarks on how the model was read.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from whyso.trees import read
    >>> ensemble = read(DecisionTreeRegressor().fit([[0.0], [1.0]], [2.0, 4.0]))
    >>> ensemble.tree_outputs.tolist()
    [0]
    """

    nodes: Nodes
    tree_outputs: Ints
    base: Floats
    outputs: Outputs
    encoder: Encoder
    # The imported model's own raw output, and the dtype in which it sums its trees.
    original_output: Callable[[Table], Any] | None = field(default=None, repr=False)
    sum_dtype: type[np.float32] | type[np.float64] = np.float64
    notes: tuple[str, ...] = ()
    # The model sums binary fractions of this number exactly, as a forest does the probabilities of its pure leaves.
    exact_unit: float | None = None
    # For a pipeline: the same trees, for tables that its other steps have preprocessed.
    last_step: "Ensemble | None" = field(default=None, repr=False)
    # `rule` converts the outputs to the result of `original_predict`, the imported model's `predict`.
    rule: DecisionRule | None = field(default=None, repr=False)
    original_predict: Callable[[Table], Any] | None = field(default=None, repr=False)
    # Whether `original_predict` costs several times as much as `original_output` for one row.
    has_slow_predict: bool = False
    # The prediction methods that a user has overridden, as "Class.method".
    overrides: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        output_count = len(self.outputs.names)
        if np.size(self.base) not in (1, output_count) or not np.isfinite(self.base).all():
            raise WhysoError(f"The base must be one finite number, or {output_count}; got {self.base}.")
        object.__setattr__(self, "base", np.full(output_count, np.ravel(self.base), np.float64))
        object.__setattr__(self, "tree_outputs", np.asarray(self.tree_outputs, np.int32))

        leaf_size = self.nodes.value.shape[1]
        if leaf_size == 1:
            is_valid = (self.tree_outputs >= 0) & (self.tree_outputs < output_count)
        else:
            is_valid = (self.tree_outputs == -1) & (leaf_size == output_count)
        if self.tree_outputs.shape != (self.nodes.tree_count,) or not is_valid.all():
            raise WhysoError(
                f"The model's trees do not fit its {output_count} outputs. tree_outputs must have a valid output index "
                f"for each of the {self.nodes.tree_count} trees, or each leaf must have one value per output."
            )
        features = self.nodes.splits["feature"][self.nodes.is_split]
        feature_count = len(self.encoder.source_columns)
        invalid_features = features[(features < 0) | (features >= feature_count)]
        if len(invalid_features):
            raise WhysoError(
                f"A split reads a feature outside the model's {feature_count}; got feature index {invalid_features[0]}."
            )

    def __repr__(self) -> str:
        return (
            f"Ensemble({self.nodes.tree_count} trees, {self.encoder.columns.width} columns, "
            f"{len(self.base)} outputs, {self.outputs.scale})"
        )

    def predict(self, X: object, base_margin: object = None) -> Floats:
        """Return the raw output, before any link function.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict.
        base_margin : array-like of shape (n_rows, n_outputs), optional
            A separate intercept for each row, which replaces `base`. For one output it may have shape (n_rows,).

        Returns
        -------
        ndarray of shape (n_rows, n_outputs)
            The intercept plus the sum of the trees.

        Raises
        ------
        WhysoError
            If `X` does not match the model's columns, or `base_margin` has another shape or is not finite.

        Examples
        --------
        >>> from whyso.trees import Leaf, Split, build
        >>> ensemble = build([Split(0, 30.0, Leaf(1.0), Leaf(5.0))], features=1, base=0.5)
        >>> ensemble.predict([[20.0], [42.0]]).tolist()
        [[1.5], [5.5]]
        """
        table = self.encoder.columns.select_from_table(as_table(X))
        return self.sum_trees(table) + self.resolve_intercepts(
            align_rows(base_margin, table, "base_margin"), len(table)
        )

    @cached_property
    def decision_rule(self) -> DecisionRule:
        """The rule that converts the outputs to predictions."""
        return self.rule or DecisionRule.from_outputs(self.outputs)

    @cached_property
    def has_overridden_outputs(self) -> bool:
        """Whether the model's own outputs may differ from the sum of these trees."""
        return bool(self.overrides) and changes_outputs(self.overrides, self.decision_rule.is_classification)

    @cached_property
    def encoded_features(self) -> Ints | None:
        """The indices of the features that are encoded for the kernels, or None for all."""
        if len(self.encoder.source_columns) <= _MAX_FULLY_ENCODED_FEATURES:
            return None
        return np.union1d(self.nodes.splits["feature"], [0])

    @cached_property
    def encoded_is_float32(self) -> Bools:
        """Whether the model rounds each encoded feature to float32."""
        return (
            self.encoder.is_float32 if self.encoded_features is None else self.encoder.is_float32[self.encoded_features]
        )

    @cached_property
    def encoded_splits(self) -> Array:
        """The splits, with feature indices that refer to the encoded features."""
        if self.encoded_features is None:
            return self.nodes.splits
        splits = self.nodes.splits.copy()
        splits["feature"] = np.searchsorted(self.encoded_features, splits["feature"])
        return splits

    @cached_property
    def tolerance(self) -> float:
        """The largest difference from the original model's output that its rounding can explain."""
        nodes = self.nodes
        max_base = float(np.abs(self.base).max())
        node_bounds = np.abs(nodes.value).max(axis=1)
        tree_bounds = np.maximum.reduceat(node_bounds, nodes.roots[:-1]) if nodes.tree_count else np.zeros(0)
        max_sum = max_base + np.bincount(np.maximum(self.tree_outputs, 0), tree_bounds, 1).max()
        if self.sum_dtype is np.float64:
            return float(_FLOAT64_TOLERANCE * max_sum)
        trees_per_output = nodes.tree_count // len(self.base) if nodes.value.shape[1] == 1 else nodes.tree_count
        error_scale = 1 + trees_per_output * max_base / 2 + (4 + 2 * trees_per_output**0.5) * max_sum
        return float(np.finfo(np.float32).eps * error_scale)

    def select_target(self, target: Target) -> "Ensemble":
        """Return the trees that add to the outputs of one target, with that target's rule."""
        if target.column is None:
            return replace(self, outputs=target.rule.outputs, rule=target.rule)
        nodes = self.nodes
        output_indices = target.output_indices
        if nodes.value.shape[1] == 1:
            is_selected = (output_indices.start <= self.tree_outputs) & (self.tree_outputs < output_indices.stop)
            tree_outputs = self.tree_outputs - output_indices.start
        else:
            nodes = replace(nodes, value=nodes.value[:, output_indices])
            is_selected = np.logical_or.reduceat(nodes.value.any(axis=1), nodes.roots[:-1])
            is_selected[0] |= not is_selected.any()
            tree_outputs = np.full_like(self.tree_outputs, 0 if nodes.value.shape[1] == 1 else -1)
        return replace(
            self,
            nodes=nodes.select_trees(is_selected),
            tree_outputs=tree_outputs[is_selected],
            base=self.base[output_indices],
            outputs=target.rule.outputs,
            rule=target.rule,
            original_output=self.original_output and partial(_select_outputs, self.original_output, output_indices),
            last_step=None,
        )

    def resolve_intercepts(self, base_margin: Any, row_count: int) -> Floats:
        """Return the intercepts: `base_margin` with shape (row_count, n_outputs), or `base` if it is None."""
        if base_margin is None:
            return self.base
        margins = as_table(np.reshape(base_margin, (-1, 1)), "base_margin").to_matrix().astype(np.float64)
        shape = (row_count, len(self.base))
        accepted_shapes = (shape, (row_count,)) if len(self.base) == 1 else (shape,)
        if np.shape(base_margin) not in accepted_shapes or not np.isfinite(margins).all():
            raise WhysoError(f"base_margin must be finite numbers of shape {shape}; got {np.shape(base_margin)}.")
        return margins.reshape(shape)

    def encode_blocks(self, table: Table) -> "Blocks":
        """Return the encoded features in the kernels' layout. `table` must have exactly the model's columns."""
        from whyso.trees.kernels.blocks import Blocks

        return Blocks.from_matrix(self.encoder.encode(table, self.encoded_features), self.encoded_is_float32)

    def iterate_stages(self, table: Table) -> Iterator[tuple[int, "Ensemble", Table]]:
        """Yield, for each large part of `table`, its first row, an ensemble, and the part as that ensemble's input.

        A pipeline's steps have a high cost per call, so they run here: once per part, on the caller's thread.
        """
        if self.last_step is None or not isinstance(self.encoder, PipelineEncoder):
            yield 0, self, table
            return
        for rows in split_range(len(table), max(_MIN_STAGE_ROWS, _STAGE_CELLS // len(self.encoder.source_columns))):
            yield rows.start, self.last_step, self.encoder.preprocess_table(table.select_rows(rows))

    def sum_trees(self, table: Table) -> Floats:
        """Return the sums of the trees without the intercept, of shape (n_rows, n_outputs)."""
        from whyso.trees.kernels.predict import compute_tree_sums

        sums = np.zeros((len(table), len(self.base)))
        for first_row, ensemble, part in self.iterate_stages(table):
            for rows in split_range(len(part), max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // len(self.encoded_is_float32))):
                sums[first_row:][rows] = compute_tree_sums(ensemble, ensemble.encode_blocks(part.select_rows(rows)))
        return sums

    def verify_outputs(self, table: Table) -> None:
        """Raise unless the trees reproduce the original model on a sample of `table`, which has the model's columns."""
        if self.original_output is None or not len(table):
            return
        row_indices: Ints = np.arange(len(table))
        if len(table) > CHECKED_ROWS and not self.has_overridden_outputs:
            row_indices = self._sample_rows(table)
            table = table.select_rows(row_indices)
        actual = self.sum_trees(table) + self.base
        try:
            expected = np.asarray(self.original_output(table), np.float64).reshape(len(table), -1)
        except Exception as error:
            raise WhysoError(f"The model's own predict refuses this data: {error}") from error
        if expected.shape != actual.shape:
            raise WhysoError(f"The model gives {expected.shape[1]} outputs, but its trees give {actual.shape[1]}.")
        is_close = (np.abs(actual - expected) <= self.tolerance).all(axis=1)
        if not is_close.all():
            index = np.argmin(is_close)
            raise WhysoError(
                f"The model's own predict gives {expected[index]} for row {row_indices[index]}, but its trees add up "
                f"to {actual[index]}. Either it changed after the explainer was created, or it does more than add up "
                "its trees; then pass its predict function with a background."
            )

    def _sample_rows(self, table: Table) -> Ints:
        """Return at most `CHECKED_ROWS` row indices: half evenly spaced, and half with the most missing values.

        Libraries differ most in their rules for missing values.
        """
        candidates = np.linspace(0, len(table) - 1, _CANDIDATES_PER_CHECKED_ROW * CHECKED_ROWS).astype(np.intp)
        missing_counts = np.isnan(self.encoder.encode(table.select_rows(candidates), self.encoded_features)).sum(axis=1)
        spaced_rows = candidates[:: 2 * _CANDIDATES_PER_CHECKED_ROW]
        incomplete_rows = candidates[np.argsort(missing_counts)[-CHECKED_ROWS // 2 :]]
        return np.union1d(spaced_rows, incomplete_rows)


def _select_outputs(predict: Callable[[Table], ArrayLike], output_indices: slice, table: Table) -> Floats:
    return np.reshape(predict(table), (len(table), -1))[:, output_indices]
