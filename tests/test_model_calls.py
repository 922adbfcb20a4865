"""Calls to a black-box model are deduplicated, cached and serialized, and their batching does not affect results."""

import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import RecordingModel, generate_numeric_data, predict_nonlinear

from whyso import Explainer
from whyso.core.caches import SizeBoundedCache
from whyso.estimators import shared_process

X, _ = generate_numeric_data()
WIDE_X, _ = generate_numeric_data(row_count=40, column_count=20)


def test_inputs_are_deduplicated_and_columns_equal_to_background_are_skipped():
    differing_column_count = 6
    background = WIDE_X[:1].copy()
    background[0, :differing_column_count] += 1
    model = RecordingModel(predict_nonlinear)

    result = Explainer(model, background, batch_size=10).attribute(WIDE_X[:1], "permutation", budget=100_000)

    inputs = np.vstack(model.batches)
    assert result.evaluations == len(inputs) == 2**differing_column_count
    assert len(np.unique(inputs, axis=0)) == len(inputs)
    assert max(len(batch) for batch in model.batches) <= 10


def test_cache_is_shared_across_rows_and_bounded():
    rows = np.array([[1.0, 1, 1], [1, 1, 2], [1, 1, 1]])

    def attribute_rows(cache_size):
        return Explainer(predict_nonlinear, np.zeros((1, 3)), cache=cache_size, threads=1).attribute(rows)

    uncached = attribute_rows(cache_size=0)
    partly_cached = attribute_rows(cache_size=2)
    fully_cached = attribute_rows(cache_size=100)

    # The background, and 7 non-empty coalitions for each of the 3 rows.
    assert uncached.evaluations == 1 + 3 * 7
    # The 8 coalitions of the first row, and the 4 of the second row that contain its last column.
    assert fully_cached.evaluations == 8 + 4
    assert fully_cached.evaluations < partly_cached.evaluations
    assert_array_equal(uncached.values, fully_cached.values)


@pytest.mark.parametrize("method", ["kernel", "permutation", "neyman"])
def test_estimate_depends_on_seed_but_not_on_threads_batch_size_or_other_rows(method):
    def estimate_values(rows, **options):
        explainer = Explainer(predict_nonlinear, WIDE_X[30:], **options)
        return explainer.attribute(rows, method, budget=3000).values

    expected = estimate_values(WIDE_X[:6], threads=1)

    assert_array_equal(estimate_values(WIDE_X[:6], threads=3, batch_size=77), expected)
    assert_array_equal(estimate_values(WIDE_X[[4, 1]]), expected[[4, 1]])
    assert not np.array_equal(estimate_values(WIDE_X[:6], seed=1), expected)


@pytest.mark.parametrize("budget", [None, 600])
@pytest.mark.parametrize("background_size", [1, 3])
def test_default_method_gives_same_values_for_batch_stream_and_single_row(background_size, budget, monkeypatch):
    def predict(rows):
        return np.tanh(rows[:, :8].sum(axis=1)) * rows[:, 8:].max(axis=1)

    x = np.random.default_rng(0).normal(size=(13, 16)).round()
    explainer = Explainer(predict, x[-background_size:])
    batch_result = explainer.attribute(x[:10], budget=budget)
    # The later calls must recompute the sampling designs.
    monkeypatch.setattr(shared_process, "_designs", SizeBoundedCache(0))

    (streamed_result,) = explainer.stream([x[3:5]], budget=budget)
    single_row_result = explainer.attribute(x[3], budget=budget)

    assert_array_equal(single_row_result.values, batch_result.values[3:4])
    assert_array_equal(streamed_result.values, batch_result.values[3:5])


def test_model_is_called_from_one_thread_at_a_time():
    lock = threading.Lock()

    def predict_exclusively(rows):
        is_acquired = lock.acquire(blocking=False)
        assert is_acquired
        time.sleep(0.001)
        lock.release()
        return predict_nonlinear(rows)

    result = Explainer(predict_exclusively, X[:5], threads=4).attribute(X[:20])

    result.check_additivity()


def test_keyboard_interrupt_cancels_other_threads():
    call_count = 0

    def predict_or_interrupt(batch):
        nonlocal call_count
        if batch.max() > 50:
            raise KeyboardInterrupt
        time.sleep(0.002)
        call_count += 1
        return predict_nonlinear(batch)

    interrupting_row = WIDE_X[1] + 99
    rows = np.vstack([WIDE_X[0], interrupting_row, WIDE_X[2]])
    explainer = Explainer(predict_or_interrupt, WIDE_X[:1], threads=2, batch_size=1)

    with pytest.raises(KeyboardInterrupt):
        explainer.attribute(rows, "permutation", budget=5000)
    assert call_count < 1000
