"""Merges the members of a scikit-learn pipeline or meta-estimator into one ensemble."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier

from whyso.core.arrays import Floats, Ints
from whyso.core.errors import UnsupportedStructureError
from whyso.data.columns import Columns
from whyso.data.tables import Table
from whyso.models.sklearn.calling import call_model_method
from whyso.models.sklearn.columns import require_columns
from whyso.models.sklearn.introspection import describe_method_outputs
from whyso.models.sklearn.pipelines import Preprocessor
from whyso.models.sklearn.rules import build_estimator_rule
from whyso.trees.encoders import ConcatenatedEncoder, PipelineEncoder
from whyso.trees.ensemble import Ensemble
from whyso.trees.nodes import Nodes
from whyso.trees.readers import read
from whyso.trees.readers.meta_estimators import Term, decompose_estimator
from whyso.trees.readers.tree_outputs import assign_tree_outputs
from whyso.trees.schema import Encoder, Schema

_TableFunction = Callable[[Table], object]
# An encoder and the columns that it receives, which are None for all.
_EncoderPart = tuple[Encoder, Ints | None]


def build_ensemble(model: BaseEstimator, nodes: Nodes, base: Floats, encoder: Encoder) -> Ensemble:
    """Return the trees of a scikit-learn model with its outputs, its decision rule and its own methods.

    Trees with scalar leaves add to the entries of `base` in rotation.
    """
    output_count = max(nodes.value.shape[1], len(base))
    method_name, outputs = describe_method_outputs(model, output_count)
    return Ensemble(
        nodes,
        assign_tree_outputs(nodes, output_count),
        base,
        outputs,
        encoder,
        original_output=partial(call_model_method, model, method_name),
        rule=build_estimator_rule(model, outputs),
        original_predict=partial(call_model_method, model, "predict"),
    )


def read_pipeline(preprocessor: Preprocessor, estimator: BaseEstimator) -> Ensemble:
    """Read a pipeline's final `estimator` as an ensemble over the input columns of its `preprocessor`."""
    ensemble = read(estimator)
    if len(preprocessor.source_columns) != ensemble.encoder.columns.width or preprocessor.columns is None:
        raise UnsupportedStructureError("The pipeline's steps do not produce the columns that its last step reads.")
    encoder = PipelineEncoder(preprocessor.columns, preprocessor, ensemble.encoder)
    return replace(
        ensemble,
        encoder=encoder,
        original_output=_prepend_preprocessing(encoder, ensemble.original_output),
        original_predict=_prepend_preprocessing(encoder, ensemble.original_predict),
        last_step=ensemble,
    )


def read_composite(model: BaseEstimator) -> Ensemble:
    """Read a meta-estimator whose raw output is linear in the outputs of tree models."""
    terms, intercept = decompose_estimator(model)
    nodes, encoder = _merge_terms(terms, require_columns(model))
    base = intercept + np.asarray(sum(term.member.base @ term.weights for term in terms))

    members = [term.member for term in terms]
    is_float64 = all(member.sum_dtype is np.float64 for member in members)
    notes = [note for member in members for note in member.notes]
    has_exact_leaves = isinstance(model, BaggingClassifier) and all(member.exact_unit == 1 for member in members)
    return replace(
        build_ensemble(model, nodes, base, encoder),
        sum_dtype=np.float64 if is_float64 else np.float32,
        notes=tuple(dict.fromkeys(notes)),
        exact_unit=1 / len(members) if has_exact_leaves else None,
    )


def _prepend_preprocessing(encoder: PipelineEncoder, function: _TableFunction | None) -> _TableFunction | None:
    return None if function is None else partial(_call_after_preprocessing, encoder, function)


def _call_after_preprocessing(encoder: PipelineEncoder, function: _TableFunction, table: Table) -> object:
    return function(encoder.preprocess_table(table))


def _merge_terms(terms: list[Term], columns: Columns) -> tuple[Nodes, Encoder]:
    """Return the weighted trees of all `terms`, and the encoder of their features for a table with `columns`."""
    parts: list[_EncoderPart] = []
    term_nodes = []
    for term in terms:
        encoder = term.member.encoder
        column_indices = term.column_indices
        splits = term.member.nodes.splits.copy()
        # Members that read only numbers, and read them alike, share one copy of the columns.
        if type(encoder) is Schema and not encoder.labels and not encoder.code_only_columns:
            encoder = replace(encoder, columns=columns)
            if column_indices is not None:
                splits["feature"] = column_indices[splits["feature"]]
            column_indices = None
        splits["feature"] += _add_encoder_part(parts, encoder, column_indices)
        term_nodes.append(replace(term.member.nodes, splits=splits, value=_compute_weighted_values(term)))

    first_encoder, first_indices = parts[0]
    is_single_part = len(parts) == 1 and first_indices is None
    return Nodes.concatenate_trees(term_nodes), first_encoder if is_single_part else ConcatenatedEncoder(columns, parts)


def _add_encoder_part(parts: list[_EncoderPart], encoder: Encoder, column_indices: Ints | None) -> int:
    """Append a part to `parts` unless an equal one is there, and return the index of its first feature."""
    feature_offset = 0
    for part_encoder, part_indices in parts:
        if part_indices is column_indices and part_encoder == encoder:
            return feature_offset
        feature_offset += len(part_encoder.source_columns)
    parts.append((encoder, column_indices))
    return feature_offset


def _compute_weighted_values(term: Term) -> Floats:
    """Return what each node of a term's member adds to the meta-estimator's outputs, with shape (nodes, outputs)."""
    nodes = term.member.nodes
    if nodes.value.shape[1] > 1:
        return nodes.value @ term.weights
    node_outputs = nodes.repeat_per_node(term.member.tree_outputs)
    return np.asarray(nodes.value * term.weights[node_outputs])
