"""Explaining a CSV file with a trivial model, beside `pandas.read_csv` with the options that the file needs.

whyso is given no options. Its times include the values, and for the command line the output file too. The target is
3 times pandas' time plus 0.3 s. Both are timed after their imports. `--cpu` measures CPU time instead of wall time.
"""

import io
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import xgboost

import whyso
from whyso import cli

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
LARGE_ROW_COUNT = 1_000_000
SAMPLE_ROW_COUNT = 2000
TARGET_RATIO = 3
TARGET_OFFSET_SECONDS = 0.3
get_time = time.process_time if "--cpu" in sys.argv else time.perf_counter


def generate_frame(column_count, missing_fraction=0.0):
    random = np.random.default_rng(0)
    cells = random.normal(size=(SAMPLE_ROW_COUNT, column_count)).round(4)
    cells[random.random(cells.shape) < missing_fraction] = np.nan
    return pd.DataFrame(cells).add_prefix("x")


def iterate_cases():
    """Yield a name, a frame, its row counts, and the options of `to_csv`."""
    yield "adult.csv", pd.read_csv(DATA_DIRECTORY / "adult.csv"), (50, LARGE_ROW_COUNT), {}
    yield "nhanes_X.csv", pd.read_csv(DATA_DIRECTORY / "nhanes_X.csv", index_col=0), (50, LARGE_ROW_COUNT), {}
    yield "decimal commas", generate_frame(12), (50, LARGE_ROW_COUNT), {"sep": ";", "decimal": ","}
    yield "fractions with NA", generate_frame(200, 0.1), (50, 50_000), {"na_rep": "NA"}
    yield "fractions", generate_frame(2000), (50, 2000), {}


def write_tiled_csv(path, frame, row_count, options):
    header, *lines = frame[:row_count].to_csv(index=False, **options).splitlines(keepends=True)
    repeat_count, remainder = divmod(row_count, len(lines))
    path.write_text(header + "".join(lines) * repeat_count + "".join(lines[:remainder]), "utf-8")


def save_stump(path, frame):
    """Save a booster with one split, which knows the frame's column names and categories."""
    text_columns = frame.select_dtypes(exclude="number").columns
    features = frame.astype(dict.fromkeys(text_columns, "category"))[:SAMPLE_ROW_COUNT]
    model = xgboost.XGBRegressor(n_estimators=1, max_depth=1, enable_categorical=True, n_jobs=1)
    model.fit(features, features.iloc[:, 0].fillna(0)).save_model(path)


def run_stream(explainer, path, row_count):
    assert sum(map(len, explainer.stream(path))) == row_count


def run_command(model_path, path):
    arguments = ["attribute", str(model_path), str(path), f"--out={path.with_suffix('.parquet')}", "--no-progress"]
    with redirect_stdout(io.StringIO()):
        cli.app(arguments, standalone_mode=False)


def measure_seconds(run, repeat_count):
    """Return the shortest of `repeat_count` times."""
    durations = []
    for _ in range(repeat_count):
        start = get_time()
        run()
        durations.append(get_time() - start)
    return min(durations)


def main():
    harness.limit_threads(1)
    table_rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        model_path = Path(directory, "model.json")
        for name, frame, row_counts, options in iterate_cases():
            save_stump(model_path, frame)
            explainer = whyso.Explainer(model_path, progress=False)
            read_options = {option: value for option, value in options.items() if option != "na_rep"}
            for row_count in row_counts:
                write_tiled_csv(path, frame, row_count, options)
                repeat_count = 2 if row_count <= SAMPLE_ROW_COUNT else 1
                pandas_seconds = measure_seconds(partial(pd.read_csv, path, **read_options), 2)
                stream_seconds = measure_seconds(partial(run_stream, explainer, path, row_count), repeat_count)
                command_seconds = measure_seconds(partial(run_command, model_path, path), repeat_count)
                target_seconds = TARGET_RATIO * pandas_seconds + TARGET_OFFSET_SECONDS
                durations = (pandas_seconds, target_seconds, stream_seconds, command_seconds)
                shape = f"{row_count:,} by {frame.shape[1]:,}"
                table_rows.append((name, shape, *(f"{seconds:.2g}" for seconds in durations)))
    header = ("Seconds", "Rows by columns", "`read_csv`", "Target", "`stream`", "`whyso attribute`")
    harness.print_table(header, table_rows)


if __name__ == "__main__":
    main()
