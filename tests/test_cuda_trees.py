"""The CUDA tree backend, on a device or in Numba's simulator. Without a device, test_cuda.py runs the simulator."""

import os
import pickle
import sys

import numpy as np
import oracles
import pytest
import simulated_cupy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from random_forests import COLUMN_TO_PLAYER_MAPS, FEATURE_COUNT, VALUE_INDICES, build_groups, forests
from samples import (
    create_catboost,
    create_lightgbm,
    create_xgboost,
    discretize_target,
    generate_mixed_data,
    generate_numeric_data,
    get_raw_output_function,
)
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import whyso
from whyso.trees import Leaf, Split, build
from whyso.trees.kernels import leaf_histograms, lookup

cuda = pytest.importorskip("numba.cuda")
if not cuda.is_available():
    pytest.skip("there is no CUDA device; test_cuda.py runs these in the simulator", allow_module_level=True)

from whyso.trees.cuda import backend, background, jit, routines, workspace  # noqa: E402

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
ROW_COUNT = 3 if IS_SIMULATED else 300
TABLE_CAPS = (lookup.MAX_CELLS, 0)  # with 0, every tree is walked


@pytest.fixture(params=["cupy"] if IS_SIMULATED else ["cupy", "torch"])
def to_device(request, monkeypatch):
    if request.param == "torch":
        return lambda array: pytest.importorskip("torch").as_tensor(array, device="cuda")
    if not IS_SIMULATED:
        return pytest.importorskip("cupy").asarray
    monkeypatch.setitem(sys.modules, "cupy", simulated_cupy)
    monkeypatch.setattr(cuda, "as_cuda_array", lambda array, sync: FakeCUDAArray(array.cells), raising=False)
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

    return simulated_cupy.asarray


def assert_equal_results(actual, expected):
    assert isinstance(actual.values, np.ndarray)
    assert_allclose(actual.values, expected.values, rtol=0, atol=1e-12)
    assert_allclose(actual.prediction, expected.prediction, rtol=0, atol=1e-12)
    assert_array_equal(actual.base, expected.base)


@settings(max_examples=30)
@given(forests(), VALUE_INDICES, COLUMN_TO_PLAYER_MAPS, st.sampled_from(TABLE_CAPS))
def test_path_dependent_values_and_interactions_match_enumeration(forest, index, owner, table_cap):
    trees, rows, _ = forest
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookup, "MAX_CELLS", table_cap)
        why = whyso.Explainer(build(trees, FEATURE_COUNT), groups=build_groups(owner), device="cuda")
        result = why.attribute(rows[:2], index=index)
        dense = why.interactions(rows[:2], index=index).to_dense()
    for row in range(len(result)):
        table = oracles.compute_path_dependent_table(trees, rows[row], owner)
        assert_allclose(result.values[row], oracles.compute_values(table, index), atol=1e-12)
        assert_allclose(dense[row], oracles.compute_interactions(table, index), atol=1e-12)
        assert_allclose([result.base[row], result.prediction[row]], table[[0, -1]], atol=1e-12)


@settings(max_examples=30)
@given(
    forests(),
    VALUE_INDICES,
    COLUMN_TO_PLAYER_MAPS,
    st.sampled_from(TABLE_CAPS),
    st.sampled_from((None, [1, 0, 2.5, 4])),
)
def test_background_values_and_interactions_match_enumeration(forest, index, owner, table_cap, weights):
    trees, rows, background_rows = forest
    masker = whyso.maskers.Background(background_rows, weights)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookup, "MAX_CELLS", table_cap)
        why = whyso.Explainer(build(trees, FEATURE_COUNT), masker, groups=build_groups(owner), device="cuda")
        result = why.attribute(rows[:2], index=index)
        dense = why.interactions(rows[:2], index=index).to_dense()

    def predict(mixed_rows):
        return oracles.predict_forest(trees, mixed_rows)

    for row in range(len(result)):
        table = oracles.compute_interventional_table(predict, rows, row, background_rows, owner, weights)
        assert_allclose(result.values[row], oracles.compute_values(table, index), atol=1e-12)
        assert_allclose(dense[row], oracles.compute_interactions(table, index), atol=1e-12)
        assert_allclose([result.base[row], result.prediction[row]], table[[0, -1]], atol=1e-12)


@pytest.mark.parametrize("depth", [20, 40] if IS_SIMULATED else [20, 40, 300])
def test_a_path_longer_than_one_pass_has_its_closed_form(depth):
    """The tree is 1 only if every feature is 1, so against zeros it is the unanimity game."""
    tree = Leaf(1.0)
    for feature in range(depth):
        tree = Split(feature, 0.5, Leaf(0.0), tree)
    model = build([tree], depth)
    rows = np.ones((2, depth))
    result = whyso.Explainer(model, np.zeros((3, depth)), device="cuda").interactions(rows)
    assert_allclose(result.total, 1 / depth, rtol=1e-12)
    assert_allclose(result.values, 0.5 / (depth - 1), rtol=1e-12)
    rows[1, depth // 2] = 0
    expected = whyso.Explainer(model).interactions(rows)
    assert_equal_results(whyso.Explainer(model, device="cuda").interactions(rows), expected)


def fit_model(name):
    x, y = generate_numeric_data(400, 6, missing_value=np.nan)
    frame, target = generate_mixed_data()
    models = {
        "xgboost multiclass": lambda: (create_xgboost("Classifier", n_estimators=2).fit(x, discretize_target(y, 3)), x),
        "xgboost categories": lambda: (create_xgboost(enable_categorical=True).fit(frame, target), frame),
        "lightgbm categories": lambda: (create_lightgbm().fit(frame, target), frame),
        "lightgbm zero as missing": lambda: (create_lightgbm(zero_as_missing=True).fit(x.round(), y), x.round()),
        "catboost": lambda: (create_catboost().fit(x, y), x),
        "binary forest": lambda: (RandomForestClassifier(2, max_depth=5, random_state=0).fit(x, y > 0), x),
        "pipeline": lambda: (make_pipeline(StandardScaler(), create_xgboost()).fit(x, y), x),
        "wide": lambda: (create_xgboost().fit(np.tile(x, 50), y), np.tile(x, 50)),
    }
    return models[name]()


@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "xgboost multiclass",
        "xgboost categories",
        "lightgbm categories",
        "lightgbm zero as missing",
        "catboost",
        "binary forest",
        "pipeline",
    ],
)
def test_fitted_models_get_the_results_of_the_cpu(name, has_background):
    model, x = fit_model(name)
    rows = x[:ROW_COUNT]
    background_rows = x[-20:] if has_background else None
    on_cpu, on_device = (whyso.Explainer(model, background_rows, device=device) for device in ("cpu", "cuda"))
    result = on_device.attribute(rows)
    assert_equal_results(result, on_cpu.attribute(rows))
    assert_allclose(result.prediction, get_raw_output_function(model)(rows).reshape(len(rows), -1), atol=1e-5)
    assert result.device_values is None
    assert_equal_results(on_device.interactions(rows), on_cpu.interactions(rows))
    assert_equal_results(on_device.attribute(rows, "saabas"), on_cpu.attribute(rows, "saabas"))


@pytest.mark.parametrize("magnitude", [1e-200, 1e200])
def test_outputs_of_very_different_magnitudes_keep_their_precision(magnitude):
    x, y = generate_numeric_data()
    y = np.column_stack([y, y])
    ensemble = whyso.trees.read(RandomForestRegressor(2, max_depth=4, random_state=0).fit(x, y))
    ensemble.nodes.value[:, 1] *= magnitude
    object.__setattr__(ensemble, "original_output", None)
    values = whyso.Explainer(ensemble, device="cuda").attribute(x[:3]).values
    assert_allclose(values[..., 1] / magnitude, values[..., 0], rtol=0, atol=1e-14)


@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize("table_cap", TABLE_CAPS)
def test_a_row_gets_the_same_bits_in_any_chunk_and_group_of_trees(has_background, table_cap, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_CELLS", table_cap)
    x, y = generate_numeric_data(70 if IS_SIMULATED else 5000)
    model = create_xgboost(n_estimators=3, max_depth=3).fit(x, y)
    why = whyso.Explainer(model, x[:5] if has_background else None, device="cuda")
    expected = why.attribute(x[62:66]).values
    monkeypatch.setattr(jit, "_TARGET_THREAD_COUNT", 1)
    monkeypatch.setattr(backend, "_MAX_CHUNK_STEPS", 1)
    monkeypatch.setattr(jit, "THREADS_PER_BLOCK", 8)
    monkeypatch.setattr(jit, "_BLOCKS_PER_BAND", 3)
    result = why.attribute(x)
    assert_array_equal(result.values[62:66], expected)
    assert_equal_results(result, whyso.Explainer(model, x[:5] if has_background else None).attribute(x))


def test_device_memory_is_bounded_by_the_pooled_workspaces(monkeypatch):
    x, y = generate_numeric_data(130)
    why = whyso.Explainer(create_xgboost(n_estimators=1, max_depth=3).fit(x, y), device="cuda", threads=2)
    pooled_size = workspace.WorkspaceSize(64 * 5, 64 * 5, 64 * 5)
    sizes, pool = [], []
    create_workspace = workspace.Workspace
    monkeypatch.setattr(jit, "_TARGET_THREAD_COUNT", 1)
    monkeypatch.setattr(workspace, "Workspace", lambda size: sizes.append(size) or create_workspace(size))
    monkeypatch.setattr(workspace, "get_pool", lambda device_index: pool)
    monkeypatch.setattr(workspace, "POOLED_SIZE", pooled_size)
    monkeypatch.setattr(backend, "POOLED_SIZE", pooled_size)
    why.attribute(x).check_additivity()
    assert sizes in ([pooled_size], [pooled_size] * 2)
    # One block of these rows is larger than a pooled workspace.
    assert_equal_results(why.interactions(x[:2]), why.replace_workers(1, False, "cpu").interactions(x[:2]))
    assert len(pool) == sizes.count(pooled_size) < len(sizes)


def test_histograms_too_large_to_keep_are_copied_in_segments(monkeypatch):
    monkeypatch.setattr(lookup, "MAX_CELLS", 0)
    monkeypatch.setattr(leaf_histograms, "_SEGMENT_BYTES", 0)
    monkeypatch.setattr(background, "MAX_RESIDENT_BYTES", 0)
    monkeypatch.setattr(whyso.trees.values, "_BACKGROUND_CELLS", 1)  # parts of 64 rows
    x, y = generate_numeric_data(600, 16)
    model = RandomForestRegressor(1, random_state=0).fit(x, y)
    expected = whyso.Explainer(model, x[:70]).attribute(x[-1:])
    assert_equal_results(whyso.Explainer(model, x[:70], device="cuda").attribute(x[-1:]), expected)


@pytest.mark.parametrize("name", ["xgboost multiclass", "pipeline", "wide"])
def test_rows_on_the_device_give_values_on_the_device(name, to_device):
    model, x = fit_model(name)
    rows = x[: ROW_COUNT if name != "wide" else 1]
    why = whyso.Explainer(model, to_device(x[-5:]))
    for verb in (why.attribute, why.interactions):
        result = verb(to_device(rows))
        assert type(result.device_values) is type(to_device(rows))
        assert tuple(result.device_values.shape) == result.values.shape
        assert_equal_results(result, verb(rows))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint8", "bool"])
def test_rows_on_the_device_may_have_any_dtype_and_strides(dtype, to_device):
    x, y = generate_numeric_data()
    x = np.abs(x * 3).astype(dtype)
    why = whyso.Explainer(create_xgboost(missing=1.0).fit(x.astype(float), y))
    for select in (lambda rows: rows[:6:2], lambda rows: rows[0]):
        assert_equal_results(why.attribute(select(to_device(np.asfortranarray(x)))), why.attribute(select(x)))


def test_lightgbm_rounds_an_integer_array_on_the_device_as_on_the_host(to_device):
    x = 2**24 + np.arange(300)[:, None] % 4
    model = create_lightgbm().fit(x.astype(float), x[:, 0] % 4)
    result = whyso.Explainer(model).attribute(to_device(x[:4]))
    assert_allclose(result.prediction[:, 0], model.predict(x[:4]), atol=1e-12)


@pytest.mark.skipif(not IS_SIMULATED, reason="the simulated CuPy counts the copies")
def test_only_samples_and_predictions_are_copied_to_the_host(to_device, monkeypatch):
    monkeypatch.setattr(jit, "_TARGET_THREAD_COUNT", 1)
    monkeypatch.setattr(whyso.trees.ensemble, "CHECKED_ROWS", 2)
    x, y = generate_numeric_data(100)
    why = whyso.Explainer(create_xgboost(n_estimators=1, max_depth=2).fit(x, y))
    simulated_cupy.copied_sizes.clear()
    result = why.attribute(to_device(x))
    assert (len(result), result.shape) == (100, (100, 4, 1))
    assert max(simulated_cupy.copied_sizes) == result.prediction.size
    result.check_additivity()
    result.check_additivity()
    assert simulated_cupy.copied_sizes.count(x.size) == 1


@pytest.mark.parametrize(("cell", "message"), [(np.nan, "a missing value"), (np.inf, "an infinite value")])
def test_a_cell_that_the_model_refuses_is_an_error_on_the_device(cell, message, to_device):
    x, y = generate_numeric_data()
    why = whyso.Explainer(GradientBoostingRegressor(n_estimators=2).fit(x, y))
    for _ in range(2):  # the third call is not compared with the model
        why.attribute(to_device(x[:4]))
    x[2, 1] = cell
    with pytest.raises(whyso.WhysoError, match=f"Column 1 has {message}"):
        why.attribute(to_device(x[:4]))


def test_a_result_on_the_device_saves_plots_and_pickles(to_device, tmp_path):
    x, y = generate_numeric_data()
    model = create_xgboost().fit(x, y)
    why = whyso.Explainer(model)
    result, expected = why.attribute(to_device(x[:3])), why.attribute(x[:3])
    result.save(tmp_path / "values.json")
    for copy in (whyso.load(tmp_path / "values.json"), pickle.loads(pickle.dumps(result)), result[::-1][::-1]):
        assert_equal_results(copy, expected)
        assert_array_equal(copy.data.to_matrix(), x[:3])
        assert copy.device_values is None
    assert repr(result[0]) == repr(expected[0])
    assert result.plot.beeswarm() is not None
    assert str(why.reason(to_device(x[:1]))) == str(why.reason(x[:1]))
    on_cpu = whyso.Explainer(model, device="cpu").attribute(to_device(x[:3]))
    assert on_cpu.device_values is None
    assert_array_equal(on_cpu.values, expected.values)


def test_an_explainer_pickles_after_it_has_used_the_device():
    x, y = generate_numeric_data()
    why = whyso.Explainer(create_xgboost().fit(x, y), device="cuda")
    expected = why.attribute(x[:3])
    pickled = pickle.dumps(why)
    assert b"CudaKernel" not in pickled
    assert_array_equal(pickle.loads(pickled).attribute(x[:3]).values, expected.values)
    assert why.attribute(x[:0]).shape == (0, 4, 1)


def test_the_first_call_refuses_a_device_that_disagrees_with_the_cpu(monkeypatch):
    x, y = generate_numeric_data()
    prepare_routines = routines.prepare_routines
    monkeypatch.setattr(backend, "prepare_routines", lambda job, scales: prepare_routines(job, scales * 1.000001))
    why = whyso.Explainer(create_xgboost().fit(x, y), device="cuda")
    for _ in range(2):
        with pytest.raises(whyso.WhysoError, match="from the CUDA device differ from the CPU's"):
            why.attribute(x[:3])


def test_a_request_that_the_tree_kernels_cannot_serve_is_refused():
    x, y = generate_numeric_data()
    why = whyso.Explainer(create_xgboost("Classifier").fit(x, y > 0), x[:5], output="probability", device="cuda")
    with pytest.raises(whyso.WhysoError, match="device='cuda' is for exact values"):
        why.attribute(x[:1])


def test_dask_workers_use_the_device_that_the_call_names(monkeypatch):
    dataframe = pytest.importorskip("dask.dataframe")
    frame, target = generate_mixed_data(100)
    why = whyso.Explainer(create_lightgbm().fit(frame, target))
    row_counts = []
    write_results = backend.CudaKernel.write_results

    def count_rows(kernel, ensemble, table, *arguments):
        row_counts.append(len(table))
        write_results(kernel, ensemble, table, *arguments)

    monkeypatch.setattr(backend.CudaKernel, "write_results", count_rows)
    lazy_values = whyso.distributed.attribute(why, dataframe.from_pandas(frame[:6], 2), device="cuda")
    assert not row_counts
    assert_allclose(lazy_values.compute(), why.attribute(frame[:6]).to_frame(), atol=1e-12)
    assert row_counts == [3, 3]
