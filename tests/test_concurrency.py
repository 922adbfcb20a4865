"""Explainers in threads, in forked processes, and in a process that cannot write a cache."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import threadpoolctl
from batch_samples import CLASSIFIER, FEATURES, Y
from samples import create_lightgbm

import whyso
from whyso import Explainer, maskers
from whyso.core.blas import limit_blas_threads

FORK_SCRIPT = """
import multiprocessing, lightgbm, numpy, whyso, xgboost
from sklearn.ensemble import HistGradientBoostingRegressor

def explain_rows():
    return explainer.attribute(x).values.sum(), explainer.contrast(x[0]).names

x = numpy.random.default_rng(0).normal(size=(5000, 4))
models = [xgboost.XGBRegressor(n_jobs=2), lightgbm.LGBMRegressor(n_jobs=2, verbose=-1), HistGradientBoostingRegressor()]
for model in models:
    explainer = whyso.Explainer(model.fit(x, x[:, 0] > x[:, 1]), threads=2)
    expected = explain_rows()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(explain_rows).get(timeout=30) == expected
"""
COMPILATION_SCRIPT = """
import gc, whyso
from whyso.trees import Leaf, Split, build

trees = build([Split(0, 1.0, Leaf(0.0, cover=1), Leaf(4.0, cover=3))], features=["x"])
value = whyso.Explainer(trees).attribute([[2.0]]).values.item()
print(whyso.__file__, value, gc.isenabled())
"""


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


def generate_explainer_cases():
    """Yield an explainer and its rows: path-dependent, interventional, model-agnostic and conditional."""
    yield Explainer(CLASSIFIER), FEATURES
    regressor = create_lightgbm().fit(FEATURES, Y)
    yield Explainer(regressor, FEATURES[:20], groups={"place": ["town", "job"]}), FEATURES
    yield Explainer(CLASSIFIER.predict_proba, FEATURES[:5], cache=100), FEATURES[:6]
    yield Explainer(CLASSIFIER, masker=maskers.Nearest.fit(FEATURES, 3)), FEATURES[:6]


def explain_rows(explainer, rows):
    values = explainer.attribute(rows).values.tolist()
    reason_names = explainer.reason(rows[:1]).names
    contrast_names = explainer.contrast(rows[:1]).names
    return values, reason_names, contrast_names


def test_blas_thread_limit_lasts_until_last_context_exits():
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        main_context = limit_blas_threads()
        worker_context = limit_blas_threads()
        pool.submit(worker_context.__enter__).result()
        assert get_blas_thread_counts() == {1}
        with main_context:
            pool.submit(worker_context.__exit__, None, None, None).result()
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}


def test_explainer_is_thread_safe_and_picklable_after_use():
    for explainer, rows in generate_explainer_cases():
        batches = [rows[start:] for start in range(4)]
        with ThreadPoolExecutor(4) as pool:
            concurrent_results = list(pool.map(partial(explain_rows, explainer), batches * 2))

        restored_explainer = pickle.loads(pickle.dumps(explainer))
        sequential_results = [explain_rows(restored_explainer, batch) for batch in batches]
        assert concurrent_results == sequential_results * 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_explainer_works_in_fork_of_process_that_used_openmp():
    pytest.importorskip("sklearn", "1.8")  # earlier wheels bundle an OpenMP that cannot be paused
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], env=environment, check=True)


def test_kernels_compile_without_writable_cache_directory(tmp_path):
    package_directory = tmp_path / "whyso"
    shutil.copytree(Path(whyso.__file__).parent, package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    # Unlike permissions, a regular file at the path of a cache directory also blocks root.
    subdirectories = [path for path in package_directory.rglob("*") if path.is_dir()]
    for directory in [package_directory, *subdirectories]:
        (directory / "__pycache__").touch()
    blocked_path = str(package_directory / "__pycache__")
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), blocked_path)

    process = subprocess.run(
        [sys.executable, "-c", COMPILATION_SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert process.stdout.split() == [str(package_directory / "__init__.py"), "1.0", "True"]
    assert "is compiling" in process.stderr
