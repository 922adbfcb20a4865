"""The overhead of each input and output interface beyond the kernel, on one thread except for the clusters."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import workloads
import xgboost
from scipy import sparse

import whyso

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
WORK_DIRECTORY = Path(TEMPORARY_DIRECTORY.name)
ROWS_PATH = WORK_DIRECTORY / "rows.parquet"
VALUES_PATH = WORK_DIRECTORY / "values.parquet"
PLOT_PATH = WORK_DIRECTORY / "plot.png"
REPORT_PATH = WORK_DIRECTORY / "report.html"

TRAINING_ROW_COUNT = 20_000
CATEGORIES = [f"label {index}" for index in range(12)]
TABLE_WORKLOADS = {
    "1 row": {"row_count": 1},
    "1,000 rows": {"row_count": 1000},
    "usual": {"row_count": 100_000},
    "10x the features": {"row_count": 100_000, "column_count": 200},
    "10x the trees": {"row_count": 30_000, "tree_count": 1000},
    "10x the rows": {"row_count": 1_000_000},
}
COMMAND_ROW_COUNTS = (300_000, 3_000_000)
RESULT_ROW_COUNTS = (1000, 100_000, 1_000_000)
MAX_SLOW_OPERATION_ROWS = 100_000  # for JSON files and shap's plots
CLUSTER_ROW_COUNT = 2_000_000
COLD_START_REPEATS = 5

# At exit, this prints the time and the peak resident memory in KiB.
EXIT_REPORT_SCRIPT = """
import atexit, time
atexit.register(lambda: print(time.time(), open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]))
"""
LOAD_MODEL_SCRIPT = """
import numpy, xgboost
rows = numpy.load('rows.npy')
model = xgboost.XGBRegressor()
model.load_model('model.json')
"""
LOAD_EXPLAINER_SCRIPT = """
import numpy, whyso
rows = numpy.load('rows.npy')
explainer = whyso.Explainer('model.json')
"""
COLD_START_SCRIPTS = {
    "loading the model alone": LOAD_MODEL_SCRIPT,
    "shap": LOAD_MODEL_SCRIPT + "import shap; shap.TreeExplainer(model)(rows)",
    "whyso": LOAD_MODEL_SCRIPT + "import whyso; whyso.Explainer(model).attribute(rows)",
    "whyso, from the file": LOAD_EXPLAINER_SCRIPT + "explainer.attribute(rows)",
}
COMPILING_SCRIPTS = {
    "attribute": LOAD_EXPLAINER_SCRIPT + "explainer.attribute(rows)",
    "interactions": LOAD_EXPLAINER_SCRIPT + "explainer.interactions(rows)",
    "reason": LOAD_EXPLAINER_SCRIPT + "explainer.reason(rows[0], interval=1)",
    "contrast": LOAD_EXPLAINER_SCRIPT + "explainer.contrast(rows[0], interval=1)",
}


def create_workload(row_count, column_count=20, tree_count=100, has_categories=True):
    """Return a fitted XGBoost model and `row_count` rows. With `has_categories`, 1 column in 4 is categorical."""
    generator = np.random.default_rng(column_count)
    matrix = generator.normal(size=(TRAINING_ROW_COUNT, column_count))
    projections = matrix @ generator.normal(size=(column_count, 4)) / column_count**0.5
    target = np.sin(2 * projections).sum(1)
    frame = pd.DataFrame(matrix).add_prefix("x")
    if has_categories:
        for name in frame.columns[: column_count // 4]:
            frame[name] = pd.qcut(frame[name], len(CATEGORIES), CATEGORIES)
    learning_rate = 10 / tree_count
    model = xgboost.XGBRegressor(
        n_estimators=tree_count, max_depth=6, learning_rate=learning_rate, enable_categorical=True
    )
    model.fit(frame, target)
    row_indices = generator.integers(len(frame), size=row_count)
    return model, frame.take(row_indices).reset_index(drop=True)


def create_table_calls(explainer, frame):
    """Return, by title, a call that explains `frame` through each type of table. The first is a float64 matrix."""
    text_frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), str))
    matrix = workloads.encode_categories(frame)
    frame.to_parquet(ROWS_PATH)
    tables = {
        "float64": matrix,
        "float32": matrix.astype(np.float32),
        "CSR": sparse.csr_matrix(matrix),
        "pandas": frame,
        "pandas, text": text_frame,
        "polars": pl.from_pandas(frame),
        "polars, text": pl.from_pandas(text_frame),
        "Arrow, text": pa.table(text_frame),
    }
    calls = {title: partial(explainer.attribute, table) for title, table in tables.items()}
    calls["Parquet in"] = lambda: sum(map(len, explainer.stream(ROWS_PATH)))
    calls["Parquet in and out"] = partial(explainer.stream_to, ROWS_PATH, VALUES_PATH)
    return calls


def report_tables():
    """Print the time for a float64 matrix, and that for every other input as a multiple of it."""
    table_rows = []
    for title, sizes in TABLE_WORKLOADS.items():
        model, frame = create_workload(**sizes)
        calls = create_table_calls(whyso.Explainer(model, threads=1, progress=False), frame)
        matrix_seconds, *other_seconds = harness.measure_interleaved(calls.values())
        matrix_cell = f"{1e3 * matrix_seconds:.3g} ms" if matrix_seconds < 1 else f"{matrix_seconds:.1f} s"
        ratios = [f"{seconds / matrix_seconds:.2f}" for seconds in other_seconds]
        table_rows.append([title, matrix_cell, *ratios])
    harness.print_table(["work", *calls], table_rows)


def measure_script(script, *arguments, **environment):
    """Run `script` in a new process, and return the seconds until its exit handler and its peak memory in MiB."""
    command = [sys.executable, "-c", EXIT_REPORT_SCRIPT + script, *arguments]
    start = time.time()
    process = subprocess.run(command, cwd=WORK_DIRECTORY, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    end, peak_kibibytes = map(float, process.stdout.split()[-2:])
    return end - start, peak_kibibytes / 1024


def report_command_line():
    model, frame = create_workload(max(COMMAND_ROW_COUNTS))
    model.save_model(WORK_DIRECTORY / "model.json")
    writers = {"parquet": pl.DataFrame.write_parquet, "csv": pl.DataFrame.write_csv}
    table_rows = []
    for suffix, write_frame in writers.items():
        arguments = ["attribute", "model.json", f"rows.{suffix}", "--out", f"values.{suffix}"]
        cells = [suffix]
        for row_count in COMMAND_ROW_COUNTS:
            write_frame(pl.from_pandas(frame[:row_count]), WORK_DIRECTORY / f"rows.{suffix}")
            seconds, peak_memory = measure_script("from whyso.cli import main; main()", *arguments)
            cells.append(f"{seconds:.1f} s, {peak_memory:.0f} MB")
        table_rows.append(cells)
    titles = [f"{row_count:,} rows" for row_count in COMMAND_ROW_COUNTS]
    harness.print_table(["whyso attribute, in and out", *titles], table_rows)


def report_cold_start():
    """Print the time from process start to the first result, with a filled and with an empty kernel cache."""
    compileall.compile_dir(Path(whyso.__file__).parent, quiet=1)  # pip has byte-compiled every other package
    model, frame = create_workload(100, has_categories=False)
    model.save_model(WORK_DIRECTORY / "model.json")
    np.save(WORK_DIRECTORY / "rows.npy", frame.to_numpy())
    table_rows = []
    for title, script in COLD_START_SCRIPTS.items():
        seconds = min(measure_script(script)[0] for _ in range(COLD_START_REPEATS))
        table_rows.append([title, f"{seconds:.2f} s"])
    for method_name, script in COMPILING_SCRIPTS.items():
        cache_directory = WORK_DIRECTORY / f"{method_name}-cache"
        seconds, _ = measure_script(script, NUMBA_CACHE_DIR=str(cache_directory))
        table_rows.append([f"the very first {method_name}, which compiles", f"{seconds:.1f} s"])
    harness.print_table(["a new process", "to its first answer"], table_rows)


def create_result_operations(explainer, frame):
    """Return, by title, a call for each operation on the attribution of `frame`. Each load follows its save."""
    import shap
    from matplotlib import pyplot

    def save_shap_plot(draw, explanation):
        draw(explanation, show=False)
        pyplot.savefig(PLOT_PATH, dpi=150)
        pyplot.close()

    attribution = explainer.attribute(frame)
    shap_explanation = attribution.to_shap()
    parquet_path = WORK_DIRECTORY / "saved.parquet"
    json_path = WORK_DIRECTORY / "saved.json"
    return {
        "to_frame": attribution.to_frame,
        "three contributors a row": partial(attribution.contributors, 3),
        "save as Parquet": partial(attribution.save, parquet_path),
        "load Parquet": partial(whyso.load, parquet_path),
        "save as JSON": partial(attribution.save, json_path),
        "load JSON": partial(whyso.load, json_path),
        "bar": partial(attribution.plot.bar, path=PLOT_PATH),
        "beeswarm": partial(attribution.plot.beeswarm, path=PLOT_PATH),
        "scatter": partial(attribution.plot.scatter, path=PLOT_PATH),
        "heatmap": partial(attribution.plot.heatmap, path=PLOT_PATH),
        "shap's bar": partial(save_shap_plot, shap.plots.bar, shap_explanation),
        "shap's beeswarm": partial(save_shap_plot, shap.plots.beeswarm, shap_explanation),
        "shap's scatter": partial(save_shap_plot, shap.plots.scatter, shap_explanation[:, 10]),
        "report": partial(explainer.report, frame, REPORT_PATH),
    }


def report_results():
    """Print the time to convert, save, load and plot an attribution, and to write a report."""
    import matplotlib

    matplotlib.use("agg")
    model, frame = create_workload(max(RESULT_ROW_COUNTS))
    explainer = whyso.Explainer(model, progress=False)
    rows_by_title = {}
    for row_count in RESULT_ROW_COUNTS:
        for title, operation in create_result_operations(explainer, frame[:row_count]).items():
            cells = rows_by_title.setdefault(title, [title])
            is_slow = "JSON" in title or "shap" in title
            if is_slow and row_count > MAX_SLOW_OPERATION_ROWS:
                cells.append("")
            else:
                cells.append(f"{harness.measure_median_time(operation):.3g} s")
    harness.print_table(["20 columns", "1,000 rows", "100,000", "1,000,000"], rows_by_title.values())
    print(f"The last report has {REPORT_PATH.stat().st_size / 1e6:.2f} MB.\n")


def measure_after_warm_up(function):
    function()
    return harness.measure_median_time(function)


def measure_dask(explainer, input_directory, output_directory):
    import dask.dataframe as dd
    from distributed import Client

    def attribute_partitions():
        values = whyso.distributed.attribute(explainer, dd.read_parquet(input_directory))
        values.to_parquet(output_directory, overwrite=True)

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        return measure_after_warm_up(attribute_partitions)


def measure_spark(explainer, input_directory, output_directory):
    from pyspark.sql import SparkSession

    def attribute_partitions(spark):
        values = whyso.distributed.attribute(explainer, spark.read.parquet(input_directory))
        values.write.parquet(output_directory, "overwrite")

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    with SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate() as spark:
        return measure_after_warm_up(partial(attribute_partitions, spark))


def report_clusters():
    """Print the time from Parquet to Parquet on two cores: with two threads, two Dask workers and Spark's local[2]."""
    import dask.dataframe as dd

    input_directory = str(WORK_DIRECTORY / "partitions")
    output_directory = str(WORK_DIRECTORY / "output")
    model, frame = create_workload(CLUSTER_ROW_COUNT)
    dd.from_pandas(frame, npartitions=16).to_parquet(input_directory, write_index=False)
    frame.to_parquet(ROWS_PATH)
    explainer = whyso.Explainer(model, threads=2, progress=False)
    durations = {
        "local": measure_after_warm_up(partial(explainer.stream_to, ROWS_PATH, VALUES_PATH)),
        "Dask": measure_dask(explainer, input_directory, output_directory),
        "Spark": measure_spark(explainer, input_directory, output_directory),
    }
    table_rows = [[title, f"{seconds:.1f} s"] for title, seconds in durations.items()]
    harness.print_table([f"{CLUSTER_ROW_COUNT:,} rows", "time"], table_rows)


# "clusters" is first, because the other parts restrict the process to one core permanently.
PARTS = {
    "clusters": report_clusters,
    "tables": report_tables,
    "command_line": report_command_line,
    "cold_start": report_cold_start,
    "results": report_results,
}


def main():
    options = harness.create_parser(__doc__, PARTS).parse_args()
    for part in options.parts:
        if part != "clusters":
            harness.limit_threads(1)
        PARTS[part]()


if __name__ == "__main__":
    main()
