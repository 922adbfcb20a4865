"""A reason's original input, its document with nulls, and its counts for a sparse row."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

import whyso
from whyso import Explainer, maskers

DOCUMENT = {"id": 7, "lines": [{"n": 1}, {"n": 9, "unit": "kg"}], "meta": {"tags": ["a"]}}


def predict_without_nulls(documents):
    assert "null" not in json.dumps(documents)
    return [0.9 if any(line.get("n", 0) > 5 for line in item.get("lines", ())) else 0.2 for item in documents]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"id": None, "lines": [None, {"n": 9, "unit": None}], "meta": None}),
        ({"masker": maskers.Json(depth=2)}, {"id": None, "lines": [None, {"n": 9, "unit": "kg"}], "meta": None}),
        ({"fixed": ["id"]}, {"id": 7, "lines": [None, {"n": 9, "unit": None}], "meta": None}),
    ],
)
def test_pruned_with_nulls_keeps_indices_and_sends_no_null_to_the_model(options, expected):
    reason = Explainer(predict_without_nulls, **options).reason(DOCUMENT)
    assert reason.pruned_with_nulls == expected
    assert len(reason.pruned["lines"]) == 1


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_original_document_is_a_copy_and_is_saved(suffix, tmp_path):
    document = json.loads(json.dumps(DOCUMENT))
    reason = Explainer(predict_without_nulls).reason(document)
    document["lines"].clear()
    assert reason.original == DOCUMENT
    reason.save(tmp_path / f"reason.{suffix}")
    loaded = whyso.load(tmp_path / f"reason.{suffix}")
    assert (loaded.original, loaded.pruned_with_nulls) == (DOCUMENT, reason.pruned_with_nulls)


def test_original_text_keeps_its_white_space():
    text = " claim\n\nyour  prize "
    reason = Explainer(lambda texts: [0.9 if "prize" in item else 0.1 for item in texts]).reason(text)
    assert (reason.original, reason.pruned_with_nulls) == (text, None)


@pytest.mark.parametrize("masker", [None, maskers.Constant(0)], ids=["proof", "search"])
def test_original_row_is_a_copy_with_the_index_of_the_caller(masker):
    rows = np.array([[0.0, 3.0], [1.0, 4.0], [0.0, 4.0]])
    frame = pd.DataFrame(rows, columns=["a", "b"], index=[10, 20, 30])
    labels = [0, 1, 0]
    reasons = Explainer(DecisionTreeClassifier().fit(frame, labels), masker=masker).reason_each(frame)
    pd.testing.assert_frame_equal(pd.concat([reason.original for reason in reasons]), frame)

    reason = Explainer(DecisionTreeClassifier().fit(rows, labels), masker=masker).reason(rows[1:2])
    rows[:] = -1
    assert_array_equal(reason.original, [[1.0, 4.0]])


@pytest.mark.parametrize("masker", [None, maskers.Constant(0)], ids=["proof", "search"])
def test_sparse_counts_are_over_stored_values(masker, tmp_path):
    rows = np.zeros((2, 500))
    rows[:, [3, 40, 77]] = 1
    rows[1, 200] = 1
    model = DecisionTreeClassifier().fit(sparse.csr_matrix(rows), [0, 1])
    reason = Explainer(model, masker=masker).reason(sparse.csr_matrix(rows[1:]))
    reason.save(tmp_path / "reason.json")
    for result in (reason, whyso.load(tmp_path / "reason.json")):
        assert (result.n_total, result.n_kept, result.n_pruned, result.fraction_pruned) == (4, 1, 3, 0.75)
        assert_array_equal(result.original.toarray(), rows[1:])
    assert len(reason.kept) == 500


def test_sparse_counts_include_a_kept_zero_and_count_a_group_once():
    def predict_proba(rows):
        return np.where(rows[:, [5]].toarray() == 0, 0.9, 0.1)

    row = sparse.csr_matrix([[1.0, 1.0, 1.0, 0, 0, 0, 0]])
    background = sparse.csr_matrix([[0, 0, 0, 0, 1.0, 1.0, 0]])
    reason = Explainer(predict_proba, background, groups={"pair": [0, 1]}).reason(row)
    assert (reason.names, reason.n_total, reason.n_pruned) == (["x5"], 3, 2)
    assert "1 of 3 parts" in repr(reason)
