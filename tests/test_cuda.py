"""CUDA tests that need no device: the `device` option, the kernels in Numba's simulator, and compilation to PTX."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import create_xgboost, generate_numeric_data
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from whyso import Explainer, WhysoError, trees
from whyso.data.background import Background
from whyso.trees.kernels import lookup
from whyso.trees.values import TreeBackground, TreeValues

X, Y = generate_numeric_data()
COLUMN_COUNT = X.shape[1]
COMPUTE_CAPABILITY = (8, 0)

CUDA_EXPLAINER_SCRIPT = """
from whyso import Explainer
from whyso.trees import Leaf, build

Explainer(build([Leaf(1.0)], 1), device="cuda")
"""

CPU_EXPLAINER_SCRIPT = """
import sys
from whyso import Explainer
from whyso.trees import Leaf, Split, build

model = build([Split(0, 0.0, Leaf(0.0), Leaf(1.0))], 1)
Explainer(model).attribute([[1.0]])
print("numba.cuda" in sys.modules)
"""


def run_python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def ptx_programs(monkeypatch):
    """The PTX of each launched kernel. A launch only compiles the kernel for the types of its arguments."""
    pytest.importorskip("numba_cuda")
    from numba.cuda import compile_ptx, dispatcher
    from numba.cuda.typing.typeof import typeof

    from whyso.trees.cuda import jit

    programs = []

    def configure_launch(kernel, configuration):
        def compile_kernel(*arguments):
            argument_types = tuple(typeof(argument) for argument in arguments)
            ptx, _ = compile_ptx(kernel.py_func, argument_types, cc=COMPUTE_CAPABILITY, device=False)
            programs.append(ptx)

        return compile_kernel

    mock_device = SimpleNamespace(compute_capability=COMPUTE_CAPABILITY)
    monkeypatch.setattr(jit, "to_device", np.asarray)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: mock_device)
    monkeypatch.setattr(dispatcher.CUDADispatcher, "__getitem__", configure_launch)
    return programs


@pytest.fixture
def chunk():
    """A chunk of host arrays. Compilation uses only the types of its fields."""
    pytest.importorskip("numba_cuda")
    from whyso.trees.cuda.blocks import Chunk

    return Chunk(features=np.zeros(1), sums=np.zeros(1, np.int64), row_count=1, feature_count=1, target_count=1)


def test_kernel_tests_pass_in_the_simulator():
    pytest.importorskip("numba_cuda")
    test_path = Path(__file__).with_name("test_cuda_trees.py")

    # Numba reads NUMBA_ENABLE_CUDASIM on import, so the simulator needs a separate process.
    process = run_python("-m", "pytest", test_path, "-p", "no:cacheprovider", NUMBA_ENABLE_CUDASIM="1")

    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize("interactions", [False, True])
@pytest.mark.parametrize("has_background", [False, True])
def test_tree_kernels_compile_to_ptx(has_background, interactions, ptx_programs, chunk, monkeypatch):
    from whyso.trees.cuda.routines import compute_scales, prepare_routines

    monkeypatch.setattr(lookup, "MAX_CELLS", 3)  # only the first tree is tabulated, so the second is traversed
    model = RandomForestRegressor(2, max_depth=4, random_state=0).fit(X, Y)
    ensemble = trees.read(model)
    background = TreeBackground(ensemble, Background(X[:5])) if has_background else None
    column_to_player = np.arange(COLUMN_COUNT)
    job = TreeValues(ensemble, background, column_to_player, COLUMN_COUNT, "shapley", interactions).job
    traversal_kernel_name = "add_leaf_values" if has_background else "add_path_values"
    expected_kernel_names = ["add_table_rows", "trace_rows", traversal_kernel_name]

    for routine in prepare_routines(job, compute_scales(job)):
        routine.add_targets(chunk, stream=None)

    for kernel_name, ptx in zip(expected_kernel_names, ptx_programs, strict=True):
        assert kernel_name in ptx
        assert "atom.global.add.u64" in ptx
        assert "call.uni" not in ptx  # a helper that is not inlined would move its arrays out of registers


def test_transfer_kernels_compile_to_ptx(ptx_programs, chunk):
    from whyso.trees.cuda import blocks
    from whyso.trees.cuda.jit import launch_kernel

    stream = None
    row_count = 1
    unit_count = 1
    offset = 0
    indices = np.arange(COLUMN_COUNT)
    is_float32 = np.ones(COLUMN_COUNT, bool)
    reader = blocks.FeatureReader.create(indices, is_float32, np.nan)
    float32_matrix = X.astype(np.float32)
    fortran_matrix = X.T
    strided_boolean_matrix = (X > 0)[::2]
    factors = np.ones(COLUMN_COUNT)
    results = np.ones(COLUMN_COUNT)

    for matrix in (float32_matrix, fortran_matrix, strided_boolean_matrix):
        launch_kernel(blocks.load_features, stream, row_count, unit_count, reader, matrix, offset, chunk)
    launch_kernel(blocks.clear_sums, stream, row_count, unit_count, chunk)
    launch_kernel(blocks.store_results, stream, row_count, unit_count, indices, factors, results, offset, chunk)

    assert len(ptx_programs) == 5
    for ptx in ptx_programs:
        assert "st.global" in ptx


def test_cuda_without_a_device_raises():
    pytest.importorskip("numba_cuda")

    process = run_python("-c", CUDA_EXPLAINER_SCRIPT, CUDA_VISIBLE_DEVICES="")

    assert "WhysoError: No CUDA device is available" in process.stderr


def test_cuda_without_the_extra_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    model = create_xgboost().fit(X, Y)

    with pytest.raises(WhysoError, match=r"need the numba-cuda package.*`cuda` extra"):
        Explainer(model, device="cuda")


def test_cpu_backend_does_not_import_cuda():
    process = run_python("-c", CPU_EXPLAINER_SCRIPT)

    assert process.stdout == "False\n", process.stderr


def test_unknown_device_is_rejected():
    model = create_xgboost().fit(X, Y)

    with pytest.raises(WhysoError, match="device='gpu' is not known"):
        Explainer(model, device="gpu")


def test_cuda_is_rejected_for_a_linear_model():
    model = LinearRegression().fit(X, Y)

    with pytest.raises(WhysoError, match="device='cuda' is for exact values"):
        Explainer(model, X[:5], device="cuda")


def test_cuda_is_rejected_for_a_network_on_the_cpu():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(COLUMN_COUNT, 1).eval()

    with pytest.raises(WhysoError, match="parameters are on cpu"):
        Explainer(network, X[:5], device="cuda")


@pytest.mark.parametrize("dtype_name", ["float32", "bfloat16"])
def test_tree_model_accepts_a_cpu_tensor(dtype_name):
    torch = pytest.importorskip("torch")
    tensor_rows = torch.tensor(X[:5], requires_grad=True).to(getattr(torch, dtype_name))
    array_rows = tensor_rows.detach().float().numpy()
    explainer = Explainer(create_xgboost().fit(X, Y))

    actual = explainer.attribute(tensor_rows)
    expected = explainer.attribute(array_rows)

    assert_array_equal(actual.values, expected.values)
