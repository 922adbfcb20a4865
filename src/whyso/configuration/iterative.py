"""The "iterative" option of a "tree_shap" configuration."""

from dataclasses import replace

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError
from whyso.dispatch.inputs import TableInput, prepare_input
from whyso.explainer import Explainer
from whyso.games.layout import Layout
from whyso.results.attribution import Attribution
from whyso.results.correlations import Correlations
from whyso.storage.configuration import FittedConfiguration
from whyso.trees.iterative import IterativeValues

_ITERATIVE_NOTE = "Each player's value is conditional on the players selected before it, so the values do not add up."
_CORRELATION_NOTE = "It includes a share of the values of the remaining players that it correlates with."


def compute_iterative_attribution(explainer: Explainer, X: object, configuration: FittedConfiguration) -> Attribution:
    """Return the attribution of the rows of `X`, with the values of `IterativeValues`."""
    context, data = prepare_input(explainer.context, X)
    if context.trees is None or context.background is not None or not context.explains_tree_sum:
        raise WhysoError("iterative uses the trees' node covers, so it takes no background, output or fixed columns.")
    assert isinstance(data, TableInput)
    attribution = explainer.attribute(X)  # also verifies the trees against the model

    notes = (*attribution.notes, _ITERATIVE_NOTE)
    correlations = None
    if configuration.correlations:
        correlations = _select_model_correlations(configuration.correlations, data.layout)
        notes = (*notes, _CORRELATION_NOTE)
    player_count = len(data.layout.players)
    iterative_values = IterativeValues(
        context.trees.ensemble,
        data.layout.column_to_player,
        player_count,
        max_iterations=configuration.get_setting("iteration_cnt") or player_count,
        correlations=correlations,
        uses_max_correlation=bool(configuration.get_setting("use_max_cov")),
    )
    values = iterative_values.compute_values(data.model_table, context.workers)
    semantics = replace(attribution.semantics, index="iterative shapley", additive=False, notes=notes)
    return replace(attribution, values=values, semantics=semantics)


def _select_model_correlations(correlations: Correlations, layout: Layout) -> Floats:
    """Return the correlations between the model's columns, in the model's order."""
    columns = np.arange(len(layout.column_names)) if layout.column_indices is None else layout.column_indices
    if correlations.names:
        return correlations.select_features([layout.column_names[column] for column in columns.tolist()])
    matrix = correlations.select_features(layout.column_names)
    return np.asarray(matrix[np.ix_(columns, columns)])
