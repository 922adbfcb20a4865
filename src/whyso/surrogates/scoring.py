"""Evaluates a model on the rows that a surrogate is fitted to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from whyso.adapters import select_adapter
from whyso.core.arrays import Floats, split_range
from whyso.core.errors import UnsupportedStructureError, WhysoError
from whyso.data.tables import Table, as_table
from whyso.models.output_transform import compute_probabilities
from whyso.models.outputs import Outputs
from whyso.models.overrides import describe_overrides
from whyso.models.predictor import Predictor
from whyso.trees import read
from whyso.trees.ensemble import Ensemble

_BATCH_ROWS = 1 << 14


class ScoredTable(NamedTuple):
    """A table with exactly the model's columns, and the model's `scores` for it, with shape (rows, outputs).

    `outputs` describes the scores, and `compute_scores` evaluates another table on the same scale.
    """

    table: Table
    scores: Floats
    outputs: Outputs
    compute_scores: Callable[[Table], Floats]


def score_table(model: object, X: object, prefers_probabilities: bool) -> ScoredTable:
    """Return the model's raw outputs for `X`, or with `prefers_probabilities` its probabilities if it has any."""
    predictor, ensemble = _create_predictor(model, prefers_probabilities)
    table = as_table(X, "The training data")
    if predictor.columns:
        table = predictor.columns.select_from_table(table, "The training data")
    if not len(table):
        raise WhysoError("The training data is empty.")
    if ensemble:
        ensemble.verify_outputs(table)

    raw_scores = _compute_raw_scores(predictor, table)
    outputs = predictor.outputs
    if not prefers_probabilities or not _has_probabilities(outputs, raw_scores):
        return ScoredTable(table, raw_scores, outputs, partial(_compute_raw_scores, predictor))
    return ScoredTable(
        table,
        compute_probabilities(outputs, raw_scores),
        Outputs(outputs.names, "probability", outputs.classes, "identity"),
        lambda rows: compute_probabilities(outputs, _compute_raw_scores(predictor, rows)),
    )


def _create_predictor(model: object, prefers_probabilities: bool) -> tuple[Predictor, Ensemble | None]:
    """Return the model's predictor, and its ensemble if it is a sum of trees."""
    try:
        ensemble = read(model)
        if ensemble.has_overridden_outputs:
            raise UnsupportedStructureError(describe_overrides(ensemble.overrides))
    except UnsupportedStructureError:
        return select_adapter(model).get_predictor(prefers_probabilities), None
    if prefers_probabilities and not ensemble.outputs.activation and hasattr(model, "predict_proba"):
        return select_adapter(model).get_predictor(True), ensemble
    return Predictor(ensemble.predict, lambda _: ensemble.outputs, ensemble.encoder.columns), ensemble


def _compute_raw_scores(predictor: Predictor, table: Table) -> Floats:
    batch_scores = []
    for rows in split_range(len(table), _BATCH_ROWS):
        scores, _ = predictor(table.select_rows(rows), rows.stop - rows.start)
        batch_scores.append(scores)
    return np.vstack(batch_scores)


def _has_probabilities(outputs: Outputs, raw_scores: Floats) -> bool:
    """Return whether the model declares probabilities, or is a function whose scores all lie in [0, 1]."""
    if outputs.activation:
        return True
    return outputs.scale == "output" and bool(raw_scores.min() >= 0 and raw_scores.max() <= 1)
