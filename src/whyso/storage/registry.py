"""The only classes that a saved file can name, and the fields that it stores for each.

The tags and field names here are the file format. To move or rename a class, change its `location`. To rename an
attribute, add it to `renamed`. A field that is added needs a default, because earlier files lack it.
"""

from whyso.core.registry import Registry, SavedClass

_SELECTION_FIELDS = "parts mask minimality holds_for prediction interval evaluations notes"
_MASKER_FIELDS = "coding draws seed"
_PROXY_FIELDS = "coding learned outputs fidelity held_out"
_MASKER_RENAMES = {"coding": "encoding"}
_PROXY_RENAMES = {"coding": "encoding", "learned": "regressor", "held_out": "held_out_count"}

RESULT_FILE = Registry(
    {
        "Attribution": SavedClass(
            "results.attribution:Attribution",
            "values base prediction stderr players outputs exact semantics evaluations data precise parts ids",
        ),
        "Semantics": SavedClass("results.semantics:Semantics", "index absence scale method additive notes is_binary"),
        "Interactions": SavedClass("results.interactions:Interactions", "attribution pairs values stderr"),
        "Reason": SavedClass(
            "results.reasons:Reason",
            f"{_SELECTION_FIELDS} pruned conditions details coverage gap threshold remaining_gap "
            "literals original pruned_with_nulls unstored_count",
        ),
        "Contrast": SavedClass(
            "results.reasons:Contrast",
            f"{_SELECTION_FIELDS} witness outcome conditions details found impossible literals",
        ),
        "Reasons": SavedClass("results.reasons:Reasons", "results necessary relevant complete"),
        "Verdict": SavedClass("results.reasons:Verdict", "holds prediction interval counterexample outcome"),
        "Interval": SavedClass("results.conditions:Interval", "low high"),
        "Condition": SavedClass(
            "results.conditions:Condition", "feature name operator threshold sign weight or_missing negates"
        ),
        "Many": SavedClass("results.many:Many", "results ids rows"),
        "Cohorts": SavedClass("results.cohorts:Cohorts", "results"),
        "Players": SavedClass(
            "games.players:Players",
            "names nesting patterns values hierarchy whole ids segments picture roles message_indices",
            {"whole": "nested_players"},
        ),
        "Picture": SavedClass("data.images:Picture", "pixels labels"),
        "Outputs": SavedClass(
            "models.outputs:Outputs",
            "names scale classes squash gain boundary graded spread",
            {"squash": "activation", "gain": "multiplier", "graded": "is_answer_score", "spread": "target_std"},
        ),
        "Columns": SavedClass(
            "data.columns:Columns",
            "width names underscores partial numbered",
            {"underscores": "uses_underscores", "partial": "is_partial", "numbered": "has_default_labels"},
        ),
        "Coding": SavedClass("data.encoding:TableEncoding", "columns kinds", {"kinds": "column_encodings"}),
        "Number": SavedClass("data.encoding:NumericEncoding", "grid center scale gaps", {"gaps": "has_missing"}),
        "Category": SavedClass(
            "data.encoding:CategoricalEncoding", "labels shares", {"labels": "categories", "shares": "frequencies"}
        ),
        "Correlations": SavedClass("results.correlations:Correlations", "matrix names"),
        "Nearest": SavedClass("maskers.conditional.nearest:Nearest", f"{_MASKER_FIELDS} cells", _MASKER_RENAMES),
        "Gaussian": SavedClass(
            "maskers.conditional.gaussian:Gaussian", f"{_MASKER_FIELDS} mean covariance", _MASKER_RENAMES
        ),
        "Gibbs": SavedClass(
            "maskers.conditional.gibbs:Gibbs",
            f"{_MASKER_FIELDS} sweeps bends models starts",
            {**_MASKER_RENAMES, "bends": "knots", "starts": "initial_rows"},
        ),
        "ColumnModel": SavedClass(
            "maskers.conditional.additive:ColumnModel",
            "logits line edges residuals",
            {"logits": "class_weights", "line": "score_weights", "edges": "bin_edges"},
        ),
        "GAN": SavedClass("maskers.conditional.gan:GAN", f"{_MASKER_FIELDS} noise layers generator", _MASKER_RENAMES),
        "TreeProxy": SavedClass("surrogates.proxies:TreeProxy", _PROXY_FIELDS, _PROXY_RENAMES),
        "MissingProxy": SavedClass(
            "surrogates.proxies:MissingProxy", f"{_PROXY_FIELDS} uses_model_parameters", _PROXY_RENAMES
        ),
        "Forest": SavedClass(
            "surrogates.forest:Forest",
            "sizes left right feature threshold missing_left value cover tree_outputs base float32",
            {"sizes": "node_counts", "float32": "uses_float32"},
        ),
        "Neighbours": SavedClass(
            "surrogates.neighbours:Neighbours",
            "coding cells scores outputs share",
            {"coding": "encoding", "cells": "training_rows"},
        ),
        "Recipe": SavedClass(
            "storage.configuration:FittedConfiguration", "settings learned correlations sample scores"
        ),
    }
)
