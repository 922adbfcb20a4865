"""Tree values on one GPU, beside XGBoost's GPU `pred_contribs` and whyso on every CPU core.

It needs the `cuda` extra, CuPy, and an XGBoost that was built with CUDA.
"""

import math
import os
import statistics
import sys
import time

import numpy as np
from harness import print_table

import whyso
from whyso.trees.cuda import require_cuda

COLUMN_COUNT = 37
TRAINING_ROWS = 200_000
# Trees, depth and explained rows.
WORKLOADS = ((100, 4, 1_000_000), (300, 6, 1_000_000), (100, 8, 1_000_000), (100, 12, 200_000))


def measure_seconds(work, repeats=3):
    """Return the median time after one warm-up. whyso and XGBoost both wait for the device before they return."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def generate_rows(row_count, seed):
    return np.random.default_rng(seed).standard_normal((row_count, COLUMN_COUNT), np.float32)


def train_booster(tree_count, depth):
    import xgboost

    rows = generate_rows(TRAINING_ROWS, seed=0)
    target = rows @ np.arange(1, COLUMN_COUNT + 1) ** -0.7 + np.sin(rows[:, :10] * rows[:, 10:20]).sum(1) / 2
    target += np.random.default_rng(1).normal(size=len(rows)) / 2
    options = {"max_depth": depth, "learning_rate": 0.1, "device": "cuda"}
    return xgboost.train(options, xgboost.DMatrix(rows, target), tree_count)


def compare_with_xgboost(booster, rows):
    import cupy
    import xgboost

    device_rows = cupy.asarray(rows)
    matrix = xgboost.DMatrix(device_rows)  # outside XGBoost's time
    on_gpu, on_cpu = (whyso.Explainer(booster, device=device) for device in ("cuda", "cpu"))
    expected = booster.predict(matrix, pred_contribs=True)[:, :-1]
    error = np.abs(on_gpu.attribute(device_rows).values[..., 0] - expected).max()
    assert error < 1e-4, error  # XGBoost adds in float32
    xgboost_time = measure_seconds(lambda: booster.predict(matrix, pred_contribs=True), repeats=1)
    cpu_time = measure_seconds(lambda: on_cpu.attribute(rows), repeats=1)
    gpu_times = [
        measure_seconds(lambda: on_gpu.attribute(rows)),
        measure_seconds(lambda: on_gpu.attribute(device_rows)),
        measure_seconds(lambda: whyso.Explainer(booster, device="cuda").attribute(rows)),
    ]
    ratios = [f"{seconds:.3g} ({xgboost_time / seconds:.1f}x)" for seconds in gpu_times]
    return f"{xgboost_time:.3g}", f"{cpu_time:.3g}", *ratios


def compare_with_cpu(booster, verb, background, rows):
    """Return the times on the CPU and on the GPU, host to host, and their ratio."""
    verbs = [getattr(whyso.Explainer(booster, background, device=device), verb) for device in ("cpu", "cuda")]
    cpu_time, gpu_time = (measure_seconds(lambda verb=verb: verb(rows), repeats=1) for verb in verbs)
    return f"{cpu_time:.3g}, {gpu_time:.3g} ({cpu_time / gpu_time:.1f}x)"


def main():
    try:
        require_cuda()
    except whyso.WhysoError as error:
        sys.exit(f"This benchmark needs a GPU. {error}")
    import xgboost
    from numba import cuda

    core_count = len(os.sched_getaffinity(0))
    print(f"{cuda.get_current_device().name}, {core_count} CPU cores, XGBoost {xgboost.__version__}. Seconds.\n")
    against_xgboost, against_cpu = [], []
    for tree_count, depth, row_count in WORKLOADS:
        booster = train_booster(tree_count, depth)
        rows = generate_rows(row_count, seed=2)
        title = f"{tree_count} of depth {depth}"
        against_xgboost.append((title, f"{row_count:,}", *compare_with_xgboost(booster, rows)))
        row_count = math.ceil(row_count / 10)
        times = [
            compare_with_cpu(booster, "attribute", generate_rows(100, seed=3), rows[:row_count]),
            compare_with_cpu(booster, "interactions", None, rows[:row_count]),
        ]
        against_cpu.append((title, f"{row_count:,}", *times))
    columns = ("XGBoost", "whyso on the CPU", "Host to host", "On the device", "Host to host, new explainer")
    print_table(("Trees", "Rows", *columns), against_xgboost)
    print_table(("Trees", "Rows", "Background of 100: CPU, GPU", "Interactions: CPU, GPU"), against_cpu)


if __name__ == "__main__":
    main()
