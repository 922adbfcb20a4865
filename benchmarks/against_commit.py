"""Times the working tree against a commit: import, first call, one row and a batch.

    python against_commit.py COMMIT [--workloads NAME ...] [--rounds 5] [--threads 1]

The two versions alternate, each in a fresh process for every round, and the minimum over the rounds is reported.
An untimed first round fills the kernel cache, so "first call" excludes compilation. The workloads also run on the
older version, so they may use only the documented interface.
"""

import argparse
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import harness

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
WORKLOAD_NAMES = (
    "tree array",
    "tree frame",
    "tree dict",
    "tree background",
    "linear",
    "function",
    "conditional",
    "proof reason",
    "proof contrast",
    "search reason",
)
IMPORT_TIMER = "import time; start = time.perf_counter(); import whyso; print(time.perf_counter() - start)"


def predict_score(rows):
    return rows[:, 0] * rows[:, 1] + abs(rows).sum(1) ** 0.5


def write_inputs(path):
    """Fit the models once, so that both versions explain the same ones."""
    import numpy as np
    import pandas as pd
    import xgboost
    from sklearn.linear_model import LogisticRegression

    matrix = np.random.default_rng(0).normal(size=(20_000, 20))
    frame = pd.DataFrame(matrix).add_prefix("column ")
    labels = predict_score(matrix) + matrix[:, 2] > 4
    booster = xgboost.XGBClassifier(n_estimators=100, max_depth=4, n_jobs=1).fit(frame, labels)
    linear_model = LogisticRegression().fit(matrix, labels)
    path.write_bytes(pickle.dumps((matrix, frame, booster, linear_model)))


def build_workload(name, inputs):
    """Return a function that creates the explainer, the method's name, one row and a batch."""
    from whyso import Explainer, maskers

    matrix, frame, booster, linear_model = inputs
    records = frame[:2000].to_dict("records")
    narrow_matrix = matrix[:2000, :6]
    workloads = {
        "tree array": (partial(Explainer, booster), "attribute", matrix[:1], matrix),
        "tree frame": (partial(Explainer, booster), "attribute", frame[:1], frame),
        "tree dict": (partial(Explainer, booster), "attribute", records[0], records),
        "tree background": (partial(Explainer, booster, frame[:100]), "attribute", frame[:1], frame),
        "linear": (partial(Explainer, linear_model, matrix[:100]), "attribute", matrix[:1], matrix),
        "function": (partial(Explainer, predict_score, matrix[-10:]), "attribute", matrix[:1], matrix[:50]),
        "conditional": (
            partial(Explainer, predict_score, masker=maskers.Gaussian.fit(narrow_matrix)),
            "attribute",
            narrow_matrix[:1],
            narrow_matrix[:20],
        ),
        "proof reason": (partial(Explainer, booster, frame[:100]), "reason_each", frame[:1], frame[:50]),
        "proof contrast": (partial(Explainer, booster, frame[:100]), "contrast_each", frame[:1], frame[:50]),
        "search reason": (partial(Explainer, linear_model, matrix[-10:]), "reason_each", matrix[:1], matrix[:20]),
    }
    return workloads[name]


def measure_workload(name, inputs_path, thread_count):
    """Return the seconds for each stage. This runs in a child process, with one version on its import path."""
    harness.limit_threads(thread_count)
    inputs = pickle.loads(inputs_path.read_bytes())
    create_explainer, method_name, row, batch = build_workload(name, inputs)
    start = time.perf_counter()
    explainer = create_explainer(threads=thread_count, progress=False)
    explain = getattr(explainer, method_name)
    explain(row)
    first_call_seconds = time.perf_counter() - start
    row_seconds = harness.measure_median_time(partial(explain, row))
    explain(batch)
    batch_seconds = harness.measure_median_time(partial(explain, batch))
    return {"first call": first_call_seconds, "one row": row_seconds, "batch": batch_seconds}


def run_python(source_directory, *arguments):
    """Run Python with `source_directory` on its import path, and return its output, parsed as JSON."""
    environment = {**os.environ, "PYTHONPATH": str(source_directory)}
    process = subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(process.stdout)


def measure_version(source_directory, name, inputs_path, thread_count):
    """Return the seconds for each stage of a workload, measured in a new process."""
    if name == "import":
        return {"import whyso": run_python(source_directory, "-c", IMPORT_TIMER)}
    options = ["--workloads", name, "--inputs", inputs_path, "--threads", str(thread_count)]
    return run_python(source_directory, __file__, "HEAD", *options)


def extract_source(commit, output_directory):
    """Extract the commit's `src` directory into `output_directory`, and return its path."""
    command = ["git", "archive", commit, "src"]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, check=True, stdout=subprocess.PIPE)
    with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory / "src"


def compare_versions(options, temporary_directory):
    commit_source = extract_source(options.commit, temporary_directory)
    working_source = REPOSITORY_ROOT / "src"
    inputs_path = temporary_directory / "inputs.pickle"
    write_inputs(inputs_path)
    table_rows = []
    for name in ("import", *options.workloads):
        commit_rounds = []
        working_rounds = []
        for _ in range(1 + options.rounds):
            commit_rounds.append(measure_version(commit_source, name, inputs_path, options.threads))
            working_rounds.append(measure_version(working_source, name, inputs_path, options.threads))
        for stage in commit_rounds[0]:
            commit_seconds = min(timings[stage] for timings in commit_rounds[1:])
            working_seconds = min(timings[stage] for timings in working_rounds[1:])
            time_cells = [f"{1000 * commit_seconds:.4g}", f"{1000 * working_seconds:.4g}"]
            table_rows.append([name, stage, *time_cells, f"{working_seconds / commit_seconds:.2f}"])
    harness.print_table(["Workload", "Stage", f"{options.commit}, ms", "Working tree, ms", "Ratio"], table_rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOAD_NAMES, default=WORKLOAD_NAMES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--inputs", type=Path, help=argparse.SUPPRESS)  # set for a child process
    options = parser.parse_args()
    if options.inputs:
        print(json.dumps(measure_workload(options.workloads[0], options.inputs, options.threads)))
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_versions(options, Path(temporary_directory))


if __name__ == "__main__":
    main()
