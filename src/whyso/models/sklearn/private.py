"""Every read of a private scikit-learn attribute. None of them has a public equivalent.

tests/test_private_attributes.py compares each function with the estimator's public behaviour, so that a release of
scikit-learn that changes one of these attributes fails there.
"""

from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Array, Floats
from whyso.models.libraries import get_class_name


class HistogramTree(NamedTuple):
    """One tree of a histogram gradient boosting model.

    `nodes` is a structured array. `left_bitsets` has a row of 32-bit words for each categorical split, whose set bits
    are the categories that go left.
    """

    nodes: Array
    left_bitsets: Array


def has_log_link(model: object) -> bool:
    """Return whether a generalized linear model or a gradient boosting predicts the exponential of its raw output."""
    loss = getattr(model, "_base_loss", getattr(model, "_loss", None))
    return get_class_name(getattr(loss, "link", None)) == "LogLink"


def get_label_binarizer(model: object) -> object | None:
    """Return the `LabelBinarizer` of a classifier, or None. It is private in a ridge classifier and a perceptron."""
    return getattr(model, "label_binarizer_", None) or getattr(model, "_label_binarizer", None)


def get_tuned_positive_class(classifier: Any) -> object:
    """Return the class whose score a `TunedThresholdClassifierCV` tests, or None for the default, the second class."""
    return classifier._curve_scorer._get_pos_label()


def get_one_hot_widths(encoder: Any) -> list[int]:
    """Return the number of outputs of a `OneHotEncoder` for each input, after dropping and grouping categories."""
    return list(encoder._n_features_outs)


def get_branch_columns(column_transformer: Any, branch_name: str) -> list[int]:
    """Return the indices of the columns that a `ColumnTransformer` passes to the transformer `branch_name`."""
    return list(column_transformer._transformer_to_input_indices[branch_name])


def get_tree_nodes(tree: Any) -> Array:
    """Return the structured array of a decision tree's nodes, which alone has the fields of categorical splits."""
    nodes: Array = tree.tree_.__getstate__()["nodes"]
    return nodes


def get_max_category_count(tree: Any) -> int:
    """Return the largest number of categories among the features of a decision tree with categorical splits."""
    return int(tree.tree_._n_categories.max())


def get_categories(model: object) -> dict[int, Array]:
    """Return the categories of each categorical column of a tree model, in the order of their codes."""
    preprocessor = getattr(model, "_preprocessor", None)
    if preprocessor is None:
        return {}
    _, encoder, is_categorical = preprocessor.transformers_[0]
    return dict(zip(np.flatnonzero(is_categorical).tolist(), encoder.categories_))


def compute_initial_margins(model: Any, batch: object) -> Floats:
    """Return the raw outputs of the `init` estimator of a gradient boosting, with shape (rows, outputs)."""
    margins: Floats = model._raw_predict_init(batch)
    return margins


def get_histogram_trees(model: Any) -> list[HistogramTree]:
    """Return the trees of a histogram gradient boosting, ordered by iteration and then by output."""
    return [
        HistogramTree(predictor.nodes, predictor.raw_left_cat_bitsets)
        for iteration in model._predictors
        for predictor in iteration
    ]


def get_histogram_baseline(model: Any) -> Floats:
    """Return the raw outputs to which a histogram gradient boosting adds its trees, with shape (outputs,)."""
    baseline: Floats = model._baseline_prediction
    return baseline.ravel()
