"""Tree values: one row on a prepared explainer, two threads against one, working memory, and the import time."""

import itertools
import subprocess
import sys
from functools import partial

import harness
import numpy as np
import tree_peers
import workloads

BACKGROUND_SIZES = (0, 100)  # 0 selects path-dependent values
SINGLE_ROW_COUNT = 20


def measure_thread_speedup(dataset_name, model_name, background_size):
    """Yield the time on one thread divided by the time on two."""
    model, table = workloads.load_model(dataset_name, model_name)
    background = workloads.sample_background(table, background_size)
    row_count = 20_000 if model_name == "forest" else 200_000
    rows = workloads.sample_rows(table, row_count, seed=2)
    explain_serially = tree_peers.prepare_whyso(model, background, thread_count=1)
    explain_in_parallel = tree_peers.prepare_whyso(model, background, thread_count=2)
    assert np.array_equal(explain_serially(rows), explain_in_parallel(rows))
    serial_seconds = harness.measure_median_time(partial(explain_serially, rows), min_total_seconds=1)
    parallel_seconds = harness.measure_median_time(partial(explain_in_parallel, rows), min_total_seconds=1)
    yield serial_seconds / parallel_seconds


def report_thread_speedups(dataset_names):
    print("## Two threads against one\n")
    dataset_names = [name for name in dataset_names if name != "nhanes"]
    table_rows = []
    for dataset_name, model_name in itertools.product(dataset_names, ("xgboost-6", "lightgbm", "forest")):
        cells = [dataset_name, model_name]
        for background_size in BACKGROUND_SIZES:
            (speedup,) = harness.collect_isolated(measure_thread_speedup, dataset_name, model_name, background_size)
            cells.append(f"{speedup:.2f}x")
        table_rows.append(cells)
    harness.print_table(["data", "model", "path-dependent", "background of 100"], table_rows)


def measure_latency(explain, rows):
    """Return the median seconds per call, cycling through `rows`, after one warm-up call."""
    explain(rows[0])
    row_cycle = itertools.cycle(rows)
    return harness.measure_median_time(lambda: explain(next(row_cycle)))


def measure_single_rows(dataset_name, model_name):
    """Yield the latencies of whyso and shap for each background size, first for pandas rows and then for NumPy rows."""
    model, table = workloads.load_model(dataset_name, model_name)
    for background_size in BACKGROUND_SIZES:
        background = workloads.sample_background(table, background_size)
        frames = [table[index : index + 1].copy() for index in range(SINGLE_ROW_COUNT)]
        matrices = [frame.to_numpy() for frame in frames]
        for rows in (frames, matrices):
            whyso_seconds = measure_latency(tree_peers.prepare_whyso(model, background, thread_count=1), rows)
            shap_seconds = measure_latency(tree_peers.prepare_shap(model, background, thread_count=1), rows)
            yield whyso_seconds, shap_seconds


def report_latencies(dataset_names):
    print("## One row: whyso's time, and shap's as a multiple of it\n")
    table_rows = []
    ratios = []
    for dataset_name, model_name in itertools.product(dataset_names, workloads.MODEL_NAMES):
        cells = [dataset_name, model_name]
        for whyso_seconds, shap_seconds in harness.collect_isolated(measure_single_rows, dataset_name, model_name):
            ratio = shap_seconds / whyso_seconds
            ratios.append(ratio)
            cells.append(f"{whyso_seconds * 1e6:,.0f} µs, {ratio:.1f}x")
        table_rows.append(cells)
    header = ["data", "model", "pandas", "NumPy", "pandas, background of 100", "NumPy, background of 100"]
    harness.print_table(header, table_rows)
    print(f"Ratios: {harness.summarize_ratios(ratios)}.\n")


def measure_working_memory(model_name, background_size, row_count):
    """Yield the growth of the peak memory minus the size of the result, in MB."""
    model, table = workloads.load_model("wide", model_name)
    # Filling the batch in place avoids a temporary copy, which would raise the initial peak.
    batch = np.empty((row_count, table.shape[1]))
    for block in batch.reshape(-1, *table.shape):
        block[:] = table
    background = table[:background_size] if background_size else None
    explain = tree_peers.prepare_whyso(model, background, thread_count=1)
    explain(batch[:100])
    initial_peak = harness.get_peak_memory()
    values = explain(batch)
    yield (harness.get_peak_memory() - initial_peak - values.nbytes) / 1e6


def report_working_memory():
    print("## Memory beyond the values, in MB, for 200 columns\n")
    table_rows = []
    for model_name, background_size in itertools.product(("xgboost-6", "lightgbm"), BACKGROUND_SIZES):
        cells = [model_name, background_size]
        for row_count in (50_000, 500_000):
            (megabytes,) = harness.collect_isolated(measure_working_memory, model_name, background_size, row_count)
            cells.append(f"{megabytes:.0f}")
        table_rows.append(cells)
    harness.print_table(["model", "background", "50,000 rows", "500,000 rows"], table_rows)


def measure_import_time(module_name):
    """Return the median seconds of a Python process that only imports the module."""
    command = [sys.executable, "-c", f"import {module_name}"]
    return harness.measure_median_time(partial(subprocess.run, command, check=True), min_total_seconds=3)


def report_import_times():
    whyso_seconds = measure_import_time("whyso")
    shap_seconds = measure_import_time("shap")
    print("## Import\n")
    print(f"whyso {whyso_seconds:.2f} s, shap {shap_seconds:.2f} s: {whyso_seconds / shap_seconds:.2f} of its time.")


def main():
    dataset_names = workloads.select_available(workloads.DATASET_NAMES)
    for dataset_name, model_name in itertools.product(dataset_names, workloads.MODEL_NAMES):
        workloads.load_model(dataset_name, model_name)  # fits it outside the timeout
    report_thread_speedups(dataset_names)
    harness.limit_threads(1)
    report_latencies(dataset_names)
    report_working_memory()
    report_import_times()


if __name__ == "__main__":
    main()
