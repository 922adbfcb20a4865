"""Searched reasons and contrasts on JSON documents and tables, checked by calling the model on the result."""

import copy
import itertools
import json

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import create_xgboost, discretize_target, generate_mixed_data, generate_numeric_data
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from whyso import Explainer, WhysoError, maskers
from whyso.methods import Permutation, Search

COLUMN_COUNT = 8
X, Y = generate_numeric_data(200, COLUMN_COUNT)
ORDER = {"id": 7, "buyer": {"vip": True, "full name": None}, "lines": [{"sku": "a", "n": 2}, {"sku": "b", "n": 9}, []]}
DEFAULT_GAP_FRACTION = 0.9  # of the confidence gap, which a reason must preserve
JSON_VALUES = st.recursive(
    st.integers(0, 9),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from("abc"), children),
    max_leaves=12,
)
DOCUMENTS = st.dictionaries(st.sampled_from("wxyz"), JSON_VALUES)


def list_search_methods():
    search_methods = []
    for order, by_level in itertools.product(("split", "greedy", "scores"), (False, True)):
        samples = 40 if order == "scores" else 300
        search_methods.append(Search(order, by_level=by_level, removal="random", fine_tune=True, samples=samples))
        search_methods.append(Search(order, by_level=by_level, removal="greedy", fine_tune=False, samples=samples))
    search_methods += [Search(), Search("greedy", beam=3), Search("scores", "kernel"), Search("scores", Permutation())]
    return search_methods


SEARCH_METHODS = st.sampled_from(list_search_methods())


def compute_gap(scores, label):
    """Return the score of class `label` minus the largest score of another class."""
    return scores[label] - np.delete(scores, label).max()


def list_keys(node):
    """Return the keys of an object or the indices of an array. A scalar has none."""
    if isinstance(node, dict):
        return list(node)
    if isinstance(node, list):
        return list(range(len(node)))
    return []


def list_leaves(node):
    if not isinstance(node, dict | list):
        return [node]
    children = node.values() if isinstance(node, dict) else node
    return [leaf for child in children for leaf in list_leaves(child)]


def enumerate_deletions(node):
    """Return every document that results from deleting exactly one descendant of `node`."""
    variants = []
    for key in list_keys(node):
        variant = copy.copy(node)
        del variant[key]
        variants.append(variant)
        for child_variant in enumerate_deletions(node[key]):
            variant = copy.copy(node)
            variant[key] = child_variant
            variants.append(variant)
    return variants


def predict_nonmonotonic(documents):
    """Return the probabilities of three classes, which oscillate with the leaves and the number of containers."""
    features = []
    for document in documents:
        text = json.dumps(document)
        features.append([sum(list_leaves(document)), text.count("[") + 2 * text.count("{")])
    projections = np.array(features, float) @ [[0.3, 0.2, 0.11], [0.1, -0.2, 0.3]]
    return softmax(3 * np.sin(projections), axis=1)


def predict_large_order(documents):
    """Return 0.9 for an order that has a line with n = 9, and 0.2 for any other."""

    def is_large(order):
        lines = order.get("lines") or ()
        return any(isinstance(line, dict) and line.get("n") == 9 for line in lines)

    return [0.9 if is_large(document) else 0.2 for document in documents]


@settings(max_examples=150)
@given(DOCUMENTS, SEARCH_METHODS)
def test_every_search_method_finds_irreducible_reason(document, method):
    original_document = copy.deepcopy(document)
    probabilities = predict_nonmonotonic([document])[0]

    reason = Explainer(predict_nonmonotonic).reason(document, method=method)

    def compute_document_gap(candidate):
        return compute_gap(predict_nonmonotonic([candidate])[0], reason.prediction)

    assert document == original_document
    assert reason.prediction == probabilities.argmax()
    assert reason.minimality == "irreducible"
    expected_gap = compute_gap(probabilities, reason.prediction)
    assert_allclose(reason.gap, expected_gap)
    assert_allclose(reason.threshold, DEFAULT_GAP_FRACTION * expected_gap)
    assert_allclose(reason.remaining_gap, compute_document_gap(reason.pruned))
    assert reason.remaining_gap >= reason.threshold

    reduced_documents = enumerate_deletions(reason.pruned)
    assert len(reduced_documents) == reason.n_kept == reason.n_total - reason.n_pruned
    for reduced_document in reduced_documents:
        assert compute_document_gap(reduced_document) < reason.threshold


@settings(max_examples=150)
@given(DOCUMENTS, SEARCH_METHODS)
def test_every_search_method_finds_contrast_that_changes_class(document, method):
    predicted_class, empty_document_class = predict_nonmonotonic([document, {}]).argmax(axis=1)

    contrast = Explainer(predict_nonmonotonic).contrast(document, method=method)

    assert contrast.found or predicted_class == empty_document_class
    if contrast.found:
        assert contrast.prediction == predicted_class
        assert contrast.outcome != predicted_class
        assert contrast.outcome == predict_nonmonotonic([contrast.witness]).argmax()
        assert len(enumerate_deletions(contrast.witness)) == (~contrast.changed).sum()


def test_document_players_are_paths():
    reason = Explainer(predict_large_order).reason(ORDER)
    assert reason.players[:5] == ["id", "buyer", "buyer.vip", 'buyer["full name"]', "lines"]
    assert reason.names == ["lines", "lines[1]", "lines[1].n"]
    assert reason.pruned == {"lines": [{"n": 9}]}
    assert reason.holds_for == "masked input"
    assert "lines[1].n = 9" in repr(reason)


def test_json_masker_replaces_absent_nodes_with_null():
    reason = Explainer(predict_large_order, masker=maskers.Json("null")).reason(ORDER)
    assert reason.pruned == {"id": None, "buyer": None, "lines": [None, {"sku": None, "n": 9}, None]}


def test_json_masker_keeps_nodes_below_depth_whole():
    reason = Explainer(predict_large_order, masker=maskers.Json(depth=2)).reason(ORDER)
    assert reason.pruned == {"lines": [ORDER["lines"][1]]}


def test_contrast_respects_frozen_path_pattern():
    explainer = Explainer(predict_large_order)
    assert explainer.contrast(ORDER).names == ["lines[1].n"]
    assert not explainer.contrast(ORDER, frozen=["lines[*].n"]).found


def test_model_that_mutates_its_input_leaves_document_unchanged():
    def predict_and_mutate(documents):
        outputs = predict_large_order(documents)
        for document in documents:
            document.get("buyer", {}).clear()
        return outputs

    for masker in (maskers.Json(), maskers.Json(depth=1)):
        Explainer(predict_and_mutate, masker=masker).reason(ORDER)
        assert ORDER["buyer"] == {"vip": True, "full name": None}


def test_document_attribution_equals_owen_values_of_leaves():
    document = {"a": [1, 2], "b": {"c": 3, "d": [4]}, "e": 5}

    def drop_empty_values(mapping):
        return {key: value for key, value in mapping.items() if value}

    def mask_document(coalition):
        has_a0, has_a1, has_c, has_d, has_e = coalition
        a = [1] * has_a0 + [2] * has_a1
        b = drop_empty_values({"c": 3 * has_c, "d": [4] * has_d})
        return drop_empty_values({"a": a, "b": b, "e": 5 * has_e})

    def are_siblings_adjacent(permutation):
        sibling_pairs = [(0, 1), (2, 3)]
        return all(abs(permutation.index(first) - permutation.index(second)) == 1 for first, second in sibling_pairs)

    coalitions = oracles.enumerate_coalitions(5).tolist()
    game_table = predict_nonmonotonic([mask_document(coalition) for coalition in coalitions])
    expected = oracles.average_over_permutations(game_table, are_siblings_adjacent)

    result = Explainer(predict_nonmonotonic).attribute(document)

    assert result.exact
    assert result.players == ["a[0]", "a[1]", "b.c", "b.d[0]", "e"]
    assert_allclose(result.values[0], expected, atol=1e-12)
    totals = result.totals()
    assert_allclose(totals[:, "b"].values[0, 0], result.values[0, 2:4].sum(axis=0))
    assert not totals.semantics.additive


def test_summary_aggregates_by_path_pattern():
    documents = [ORDER, {"lines": [{"n": 9}, {"n": 1}]}, {"lines": [{"n": 3}]}]
    explainer = Explainer(predict_large_order)

    reason_summary = {row.pattern: row for row in explainer.reason_each(documents).summary()}
    assert reason_summary["lines[*].n"].score == 2 / 3
    assert reason_summary["lines[*].n"].inputs == 3

    pattern, score, input_count = explainer.attribute_each(documents).summary()[0]
    assert pattern == "lines[*].n"
    assert score == pytest.approx(0.7 * 2 / 3)
    assert input_count == 3

    assert "lines[*].n" in repr(explainer.contrast_each(documents))


@pytest.mark.parametrize("cause_size", [1, 10])
def test_search_finds_known_cause_in_few_evaluations(cause_size):
    document = {"items": [{"tags": [4 * item + tag for tag in range(3)]} for item in range(400)]}
    rng = np.random.default_rng(cause_size)
    causal_leaves = set(rng.choice(list_leaves(document), cause_size, replace=False).tolist())
    evaluated_documents = []

    def predict(documents):
        evaluated_documents.extend(documents)
        return [0.05 + 0.9 * causal_leaves.issubset(list_leaves(candidate)) for candidate in documents]

    reason = Explainer(predict).reason(document)
    assert set(list_leaves(reason.pruned)) == causal_leaves
    assert reason.evaluations == len(evaluated_documents)
    assert reason.evaluations <= 150

    budgeted_reason = Explainer(predict).reason(document, budget=9)
    assert budgeted_reason.minimality == "unproven"
    assert budgeted_reason.evaluations <= 9
    assert causal_leaves.issubset(list_leaves(budgeted_reason.pruned))


@pytest.fixture
def logistic_model():
    return LogisticRegression().fit(X, discretize_target(Y, 3))


def test_reason_with_reference_masker_fills_absent_columns(logistic_model):
    reference = X.mean(axis=0)

    reason = Explainer(logistic_model, masker=maskers.Reference(reference)).reason(X[0], abs_tol=0.05)

    assert_allclose(reason.pruned, [np.where(reason.kept, X[0], reference)])
    pruned_probabilities = logistic_model.predict_proba(reason.pruned)[0]
    assert compute_gap(pruned_probabilities, reason.prediction) >= reason.gap - 0.05
    assert reason.n_kept < COLUMN_COUNT


def test_reason_with_background_averages_over_absent_columns(logistic_model):
    reason = Explainer(logistic_model, X).reason(X[0])

    mean_probabilities = logistic_model.predict_proba(np.where(reason.kept, X[0], X)).mean(axis=0)
    assert_allclose(reason.remaining_gap, compute_gap(mean_probabilities, reason.prediction))
    assert (np.isnan(reason.pruned[0]) != reason.kept).all()


def test_reason_of_sparse_row_is_sparse(logistic_model):
    is_odd_column = np.arange(COLUMN_COUNT) % 2
    row = sparse.csr_matrix(X[:1] * is_odd_column)

    reason = Explainer(logistic_model, masker=maskers.Constant()).reason(row)

    assert sparse.issparse(reason.pruned)
    assert reason.pruned.indices.tolist() == np.flatnonzero(reason.kept).tolist()


def test_search_on_categorical_frame_takes_explicit_scores_and_frozen_columns():
    frame, y = generate_mixed_data()
    preprocessor = make_column_transformer((OneHotEncoder(), ["town", "job"]), remainder=StandardScaler())
    model = make_pipeline(preprocessor, LogisticRegression()).fit(frame, np.where(y > 1, "high", "low"))
    explainer = Explainer(model, frame[:50])

    for reason in explainer.reason_each(frame[:5], method=Search("scores", [0, 3, 2, 1])):
        assert (reason.pruned.notna().to_numpy()[0] == reason.kept).all()
        assert reason.prediction in ("high", "low")

    contrast = explainer.contrast(frame[:1], frozen=["town"])
    assert not contrast.changed[frame.columns.get_loc("town")]


def test_tree_model_with_masker_is_searched_on_probabilities():
    model = create_xgboost("Classifier").fit(X, Y > 0)

    reason = Explainer(model, masker=maskers.Constant()).reason(X[1])

    assert reason.holds_for == "masked input"
    expected_gap = compute_gap(model.predict_proba(reason.pruned)[0], reason.prediction)
    assert_allclose(reason.remaining_gap, expected_gap, atol=1e-6)


def test_custom_goals_intervals_and_tolerances_select_expected_players():
    weights = np.array([0.1, 5, 0.2, 3])
    row = np.ones(4)
    background = np.zeros(4)

    regressor_explainer = Explainer(lambda rows: rows @ weights, background)
    reason = regressor_explainer.reason(row, feasible=lambda outputs: outputs[:, 0] - 7)
    assert reason.names == ["x1", "x3"]
    reason = regressor_explainer.reason(row, feasible=lambda outputs: outputs > 4, score=lambda outputs: outputs)
    assert reason.names == ["x1"]
    assert regressor_explainer.reason(row, interval=0.15).names == ["x1", "x2", "x3"]
    assert regressor_explainer.contrast(row, interval=(4, None)).names == ["x1"]

    classifier_explainer = Explainer(lambda rows: expit(rows @ weights - 6), background)
    assert classifier_explainer.reason(row, rel_tol=0.5).names == ["x1", "x3"]


def test_default_interval_width_is_half_of_prediction_standard_deviation():
    model = Ridge().fit(X, Y)
    reason = Explainer(model, X).reason(X[0])
    assert_allclose(np.ptp(reason.interval), model.predict(X).std() / 2)


@pytest.mark.parametrize(
    ("model", "options", "error_pattern"),
    [
        (predict_large_order, {"rel_tol": 0.5, "abs_tol": 0.1}, "not both"),
        (predict_large_order, {"target": 0}, "predicts 1"),
        (predict_large_order, {"target": "cat"}, "not among"),
        (predict_large_order, {"rel_tol": 1.2}, "from 0 to 1"),
        (predict_large_order, {"abs_tol": 0.9}, "confidence gap, 0.8"),
        (predict_large_order, {"feasible": lambda outputs: outputs - 1}, "whole input fails"),
        (predict_large_order, {"smallest": True}, "for a proof"),
        (predict_large_order, {"exclude": ["lines"]}, "without the excluded"),
        (predict_large_order, {"method": Search("scores", [1, 2])}, "one per player"),
        (predict_large_order, {"method": Search("scores", "gradient")}, "soft masks"),
        (lambda documents: [[2.0, -1.0]] * len(documents), {}, "not probabilities"),
        (lambda documents: [[0.2, 0.3]] * len(documents), {}, "not probabilities"),
    ],
)
def test_invalid_request_raises(model, options, error_pattern):
    with pytest.raises(WhysoError, match=error_pattern):
        Explainer(model).reason(ORDER, **options)


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_without_probabilities_uses_margin_gap(class_count):
    model = LinearSVC(C=1e-3).fit(X, discretize_target(Y, class_count))
    background = X[5:10]

    def compute_margin_gap(rows, label):
        margins = model.decision_function(rows).mean(axis=0)
        if class_count == 2:
            margins = np.array([0, margins])
        return compute_gap(margins, label)

    for row in X[:5]:
        reason = Explainer(model, background).reason(row)
        masked_rows = np.where(reason.kept, row, background)
        assert reason.prediction == model.predict([row])[0]
        assert_allclose(reason.gap, compute_margin_gap([row], reason.prediction))
        assert_allclose(reason.remaining_gap, compute_margin_gap(masked_rows, reason.prediction))
        assert reason.remaining_gap >= DEFAULT_GAP_FRACTION * reason.gap


def test_witness_takes_changed_cells_from_one_background_row(logistic_model):
    background = X[100:130]

    contrasts = Explainer(logistic_model, background).contrast_each(X[:40])

    assert sum(contrast.minimality == "irreducible" for contrast in contrasts) > 20
    for contrast, row in zip(contrasts, X):
        if not contrast.found:
            continue
        witness = contrast.witness
        assert logistic_model.predict(witness)[0] == contrast.outcome
        assert contrast.outcome != contrast.prediction
        candidate_witnesses = np.where(contrast.changed, background, row)
        assert (candidate_witnesses == witness).all(axis=1).any()
        if contrast.minimality == "irreducible":
            single_column_masks = np.eye(COLUMN_COUNT, dtype=bool)[contrast.changed]
            reverted_rows = np.where(single_column_masks, row, witness)
            assert (logistic_model.predict(reverted_rows) == contrast.prediction).all()


def test_contrast_by_level_starts_from_outermost_nodes():
    explainer = Explainer(predict_large_order)
    method = Search("split", by_level=True, removal=None)
    assert explainer.contrast(ORDER, method=method).found
    contrast = explainer.contrast(ORDER, method=method, frozen=["lines[0].n"])
    assert contrast.witness["lines"] == [{"sku": "a", "n": 2}, []]


def test_nondeterministic_model_raises():
    evaluated_texts = set()

    def predict_with_state(documents):
        texts = [json.dumps(document) for document in documents]
        outputs = [0.1 if text in evaluated_texts else 0.9 for text in texts]
        evaluated_texts.update(texts)
        return outputs

    with pytest.raises(WhysoError, match="deterministic"):
        Explainer(predict_with_state).reason(ORDER)


def test_empty_document_has_no_players():
    explainer = Explainer(predict_large_order)
    result = explainer.attribute({})
    assert result.values.shape == (1, 0, 1)
    assert "0 players" in repr(result)
    assert explainer.reason({}).fraction_kept == 1
    assert not explainer.contrast({}).found


def test_document_depth_and_size_limits():
    explainer = Explainer(lambda documents: [0.9] * len(documents))
    innermost_node = {}
    document = innermost_node
    for _ in range(190):
        document = {"a": document}

    assert explainer.reason(document).pruned == {}
    assert len(explainer.attribute(document).players) == 1

    innermost_node["a"] = document  # a cycle has unbounded depth
    with pytest.raises(WhysoError, match="200 levels"):
        explainer.reason(document)
    with pytest.raises(WhysoError, match="pass a budget"):
        explainer.attribute({"many": list(range(100_000))})
