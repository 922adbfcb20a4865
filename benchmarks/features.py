"""Every feature that takes a table, for each type of table and at ten times each size, on one thread."""

import io
import json
import tempfile
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import harness
import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import workloads
from feature_workloads import (
    BACKGROUND_SIZE,
    COLUMN_COUNT,
    TREE_COUNT,
    create_workloads,
    generate_table,
    get_training_data,
)
from scipy import sparse

from whyso import cli, surrogates

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
WORK_DIRECTORY = Path(TEMPORARY_DIRECTORY.name)
TEST_SEED = 1
COMMAND_FLAGS = {"reason": ["--all", "--no-widen"], "contrast": ["--all"]}


def format_ratios(durations, baseline_seconds):
    return [f"{seconds / baseline_seconds:.2f}" for seconds in durations]


def consume_stream(workload, explainer, path):
    return list(explainer.stream(path, workload.command_name, **workload.method_options))


def measure_table_types(workload, explainer, row_count):
    """Return the seconds for a NumPy matrix, a CSR matrix, pandas, polars, Arrow and a Parquet stream."""
    frame = generate_table(row_count, COLUMN_COUNT, TEST_SEED)
    path = WORK_DIRECTORY / "rows.parquet"
    frame.to_parquet(path)
    matrix = np.ascontiguousarray(frame)
    tables = [matrix, sparse.csr_array(frame), frame, pl.from_pandas(frame), pa.table(frame)]
    explain = workload.bind_method(explainer)
    calls = [partial(explain, table) for table in tables]
    calls.append(partial(consume_stream, workload, explainer, path))
    explain(matrix)
    return harness.measure_interleaved(calls, min_total_seconds=0.12)


def report_table_types(feature_names):
    """Print the time for a NumPy matrix, and that for every other type of table as a multiple of it."""
    table_rows = []
    for name in feature_names:
        workload = create_workloads()[name]
        explainer = workload.create_explainer(workload.create_model())
        for row_count in (1, workload.row_count):
            numpy_seconds, *other_seconds = measure_table_types(workload, explainer, row_count)
            ratios = format_ratios(other_seconds, numpy_seconds)
            table_rows.append([name, f"{row_count:,}", f"{1e3 * numpy_seconds:,.3g} ms", *ratios])
    harness.print_table(["feature", "rows", "NumPy", "CSR", "pandas", "polars", "Arrow", "Parquet stream"], table_rows)


def discretize_columns(frame):
    """Return `frame` with every fourth column binned into four categories."""
    bin_edges = [-99, -1, 0, 1, 99]
    categorical_columns = {name: pd.cut(frame[name], bin_edges, labels=list("abcd")) for name in frame.columns[::4]}
    return frame.assign(**categorical_columns)


def report_categories(feature_names):
    """Print the tree features' times for tables with categorical columns, relative to a matrix of their codes."""
    numeric_table, labels = get_training_data(COLUMN_COUNT)
    training_table = discretize_columns(numeric_table)
    model = lightgbm.LGBMClassifier(n_estimators=TREE_COUNT, verbose=-1).fit(training_table, labels)
    table_rows = []
    for name in feature_names:
        if not name.startswith("tree"):
            continue
        workload = create_workloads()[name]
        if "background" in workload.explainer_options:
            explainer_options = workload.explainer_options | {"background": training_table[:BACKGROUND_SIZE]}
            workload = workload._replace(explainer_options=explainer_options)
        explain = workload.bind_method(workload.create_explainer(model))
        frame = discretize_columns(generate_table(workload.row_count, COLUMN_COUNT, TEST_SEED))
        tables = [workloads.encode_categories(frame), frame, pl.from_pandas(frame), pa.table(frame)]
        numpy_seconds, *other_seconds = harness.measure_interleaved([partial(explain, table) for table in tables])
        ratios = format_ratios(other_seconds, numpy_seconds)
        table_rows.append([name, f"{len(frame):,}", f"{1e3 * numpy_seconds:.0f} ms", *ratios])
    harness.print_table(["with categories", "rows", "NumPy", "pandas", "polars", "Arrow"], table_rows)


def save_model(model):
    """Save `model` in a format that the command line reads, and return the path."""
    if isinstance(model, surrogates.MissingProxy | surrogates.Neighbours):
        path = WORK_DIRECTORY / "model.json"
        model.save(path)
    else:
        path = WORK_DIRECTORY / "model.pkl"
        joblib.dump(model, path)
    return path


def prepare_command(workload, model):
    """Write the files that the workload's command needs, and return its arguments, except for the input and output."""
    options = workload.explainer_options | workload.method_options
    if "masker" in options:
        config_path = WORK_DIRECTORY / "config.json"
        config_path.write_text(json.dumps({"type": "shapley", "masker": "gaussian", **workload.method_options}))
        training_table, _ = get_training_data(COLUMN_COUNT)
        options = {"config": config_path, "background": training_table}
    if "background" in options:
        background_path = WORK_DIRECTORY / "background.parquet"
        options["background"].to_parquet(background_path)
        options["background"] = background_path
    model_path = save_model(model)
    flags = COMMAND_FLAGS.get(workload.command_name, [])
    option_arguments = [f"--{name}={value}" for name, value in options.items()]
    return [workload.command_name, str(model_path), "--trust-pickle", *flags, *option_arguments]


def run_command(arguments, suffix):
    """Run a command in this process, between files with this `suffix`, and discard what it prints."""
    file_arguments = [f"{WORK_DIRECTORY}/rows.{suffix}", f"--out={WORK_DIRECTORY}/out.{suffix}"]
    with redirect_stdout(io.StringIO()):
        cli.app([*arguments, *file_arguments], standalone_mode=False)


def measure_command(workload, model, arguments, row_count):
    """Return the seconds of a new explainer for a NumPy matrix, and of the command for Parquet and for CSV."""
    frame = generate_table(row_count, COLUMN_COUNT, TEST_SEED)
    frame.to_parquet(WORK_DIRECTORY / "rows.parquet")
    pl.from_pandas(frame).write_csv(WORK_DIRECTORY / "rows.csv")
    matrix = np.ascontiguousarray(frame)

    def explain_matrix():
        explain = workload.bind_method(workload.create_explainer(model))
        explain(matrix)

    calls = [explain_matrix, partial(run_command, arguments, "parquet"), partial(run_command, arguments, "csv")]
    return harness.measure_interleaved(calls, min_total_seconds=0.1)


def report_command_line(feature_names):
    """Print each command's time from file to file, excluding process start-up, beside that of the Python call."""
    table_rows = []
    for name in feature_names:
        workload = create_workloads()[name]
        model = workload.create_model()
        arguments = prepare_command(workload, model)

        numpy_seconds, *command_seconds = measure_command(workload, model, arguments, row_count=1)
        cells = [name, f"{1e3 * numpy_seconds:,.0f} ms"]
        cells += [f"{1e3 * seconds:.0f} ms" for seconds in command_seconds]

        row_count = 10 * workload.row_count
        numpy_seconds, *command_seconds = measure_command(workload, model, arguments, row_count)
        cells += [f"{row_count:,}", f"{1e3 * numpy_seconds:,.0f} ms"]
        cells += format_ratios(command_seconds, numpy_seconds)
        table_rows.append(cells)
    harness.print_table(["feature", "one row, NumPy", "Parquet", "CSV", "rows", "NumPy", "Parquet", "CSV"], table_rows)


def measure_scaled_workload(name, row_factor=1, column_factor=1, tree_factor=1):
    """Return the seconds for a feature, with its usual numbers of rows, columns and trees multiplied by the factors."""
    column_count = COLUMN_COUNT * column_factor
    workload = create_workloads(column_count, TREE_COUNT * tree_factor)[name]
    explain = workload.bind_method(workload.create_explainer(workload.create_model()))
    frame = generate_table(workload.row_count * row_factor, column_count, TEST_SEED)
    explain(frame[:1])
    return harness.measure_median_time(partial(explain, frame))


def report_scaling(feature_names):
    """Print the time at the usual size, and its multiples at ten times the rows, the columns and the trees."""
    table_rows = []
    for name in feature_names:
        usual_seconds = measure_scaled_workload(name)
        row_ratio = measure_scaled_workload(name, row_factor=10) / usual_seconds
        column_ratio = measure_scaled_workload(name, column_factor=10) / usual_seconds
        cells = [name, f"{1e3 * usual_seconds:,.0f} ms", f"{row_ratio:.1f}x", f"{column_ratio:.1f}x"]
        if name.startswith("tree"):
            tree_ratio = measure_scaled_workload(name, tree_factor=10) / usual_seconds
            cells.append(f"{tree_ratio:.1f}x")
        else:
            cells.append("")
        table_rows.append(cells)
    harness.print_table(["feature", "usual", "10x the rows", "10x the columns", "10x the trees"], table_rows)


PARTS = {
    "table_types": report_table_types,
    "categories": report_categories,
    "command_line": report_command_line,
    "growth": report_scaling,
}


def main():
    feature_names = list(create_workloads())
    parser = harness.create_parser(__doc__, PARTS)
    parser.add_argument("--features", nargs="+", choices=feature_names, default=feature_names)
    options = parser.parse_args()
    harness.limit_threads(1)
    warnings.simplefilter("ignore")
    for part in options.parts:
        PARTS[part](options.features)


if __name__ == "__main__":
    main()
