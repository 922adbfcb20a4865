"""Interactions against the fastest peer, a pipeline against its bare model, and the memory of sparse interactions."""

import itertools

import harness
import numpy as np
import pandas as pd
import tree_batches
import tree_peers
import workloads

import whyso

BACKGROUND_SIZES = (0, 100)  # 0 selects path-dependent values
INTERACTION_BATCH_SIZES = (1_000, 10_000)
PIPELINE_BATCH_SIZES = (1_000, 30_000)
MIN_PIPELINE_REPEATS = 5
MIN_PIPELINE_SECONDS = 3
WIDE_ROW_COUNT = 10_000
WIDE_COLUMN_COUNT = 1_000


def format_background(background_size):
    return f"background of {background_size}" if background_size else "path-dependent"


def report_interactions():
    # "wide" is excluded: a peer's dense result for 10,000 rows would take 3 GB, and allocation would dominate its time.
    dataset_names = workloads.select_available(("adult", "nhanes"))
    for background_size in BACKGROUND_SIZES:
        print(f"## Interactions, {format_background(background_size)}\n")
        tree_batches.report_comparison(
            dataset_names, workloads.MODEL_NAMES, background_size, INTERACTION_BATCH_SIZES, interactions=True
        )


def measure_pipeline_overhead(pipeline, background, rows):
    """Return the time to explain `pipeline`, minus that of its transform, as a multiple of its final model's time.

    The final model is also timed directly after a transform, so that both runs start with similar CPU caches.
    """
    preprocessor = pipeline[0]
    transformed_background = None if background is None else preprocessor.transform(background)
    explain_pipeline = tree_peers.prepare_whyso(pipeline, background, thread_count=1)
    explain_model = tree_peers.prepare_whyso(pipeline[-1], transformed_background, thread_count=1)
    timings = []
    while len(timings) < MIN_PIPELINE_REPEATS or np.sum(timings) < MIN_PIPELINE_SECONDS:
        matrix, transform_seconds = harness.time_call(preprocessor.transform, rows)
        _, model_seconds = harness.time_call(explain_model, matrix)
        _, pipeline_seconds = harness.time_call(explain_pipeline, rows)
        timings.append((transform_seconds, model_seconds, pipeline_seconds))
    transform_seconds, model_seconds, pipeline_seconds = np.median(timings, axis=0)
    return (pipeline_seconds - transform_seconds) / model_seconds


def create_pipeline(model_name):
    """Return an unfitted classifier that one-hot encodes categorical columns and standardizes the others."""
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    encoder = OneHotEncoder(sparse_output=False)
    categorical_columns = make_column_selector(dtype_exclude="number")
    preprocessor = make_column_transformer((encoder, categorical_columns), remainder=StandardScaler())
    return make_pipeline(preprocessor, workloads.create_model(model_name, is_classifier=True))


def report_pipelines():
    print("## A pipeline's time, less its own transform, as a multiple of its bare model's\n")
    table = pd.read_csv(workloads.DATA_DIRECTORY / "adult.csv")
    labels = table.pop("income") == ">50K"
    sizes = list(itertools.product(BACKGROUND_SIZES, PIPELINE_BATCH_SIZES))
    table_rows = []
    for model_name in ("xgboost-6", "lightgbm", "forest"):
        pipeline = create_pipeline(model_name).fit(table, labels)
        cells = [model_name]
        for background_size, batch_size in sizes:
            background = table[-background_size:] if background_size else None
            overhead = measure_pipeline_overhead(pipeline, background, table[:batch_size])
            cells.append(f"{overhead:.2f}x")
        table_rows.append(cells)
    titles = [f"{format_background(background_size)}, {batch_size:,} rows" for background_size, batch_size in sizes]
    harness.print_table(["model", *titles], table_rows)


def measure_wide_interactions():
    """Yield the number of interacting pairs, and the growth of the peak memory in bytes."""
    from xgboost import XGBRegressor

    matrix = np.random.default_rng(0).normal(size=(WIDE_ROW_COUNT, WIDE_COLUMN_COUNT))
    target = matrix[:, :50].sum(1) + (matrix[:, :20] * matrix[:, 20:40]).sum(1)
    explainer = whyso.Explainer(XGBRegressor().fit(matrix, target), progress=False)
    explainer.interactions(matrix[:100])
    initial_peak = harness.get_peak_memory()
    interactions = explainer.interactions(matrix)
    yield len(interactions.pairs), harness.get_peak_memory() - initial_peak


def report_memory():
    ((pair_count, memory_growth),) = harness.collect_isolated(measure_wide_interactions)
    bytes_per_pair = WIDE_ROW_COUNT * np.dtype(float).itemsize
    sparse_bytes = pair_count * bytes_per_pair
    dense_bytes = WIDE_COLUMN_COUNT**2 * bytes_per_pair
    print(f"## Interactions of {WIDE_ROW_COUNT:,} rows with {WIDE_COLUMN_COUNT:,} features\n")
    print(
        f"{pair_count:,} pairs occur, which take {sparse_bytes / 1e6:,.0f} MB. "
        f"Peak memory grows by {memory_growth / 1e6:,.0f} MB; dense, it would be {dense_bytes / 1e6:,.0f} MB.\n"
    )


PARTS = {"interactions": report_interactions, "pipelines": report_pipelines, "memory": report_memory}


def main():
    options = harness.create_parser(__doc__, PARTS).parse_args()
    harness.limit_threads(1)
    for part in options.parts:
        if part == "memory" or workloads.select_available(["adult"]):
            PARTS[part]()


if __name__ == "__main__":
    main()
