"""Proved reasons and contrasts against PyXAI: median times on prepared explainers, sizes, and soundness."""

import itertools
import os
import sys
from typing import NamedTuple

import harness
import numpy as np
import proof_workloads
import workloads

import whyso

ROW_COUNT = 15
PEER_ROW_TIMEOUT = 60  # seconds
PEER_TOTAL_SECONDS = 20  # after this, PyXAI starts no further row
REFUTATION_SAMPLE_SIZE = 2000
TITLES = {"reason": "subset-minimal reason", "contrast": "smallest contrast"}


class Measurement(NamedTuple):
    """The time and the quality of one row's explanation."""

    seconds: float
    feature_count: int
    is_wrong: bool
    is_minimal: bool


def is_refuted(model, row, kept, training_matrix):
    """Return whether any sampled input that agrees with `row` on the `kept` features has a different prediction.

    The sample consists of training rows and random corners of their bounding box.
    """
    uses_minimum = np.random.default_rng(0).random((REFUTATION_SAMPLE_SIZE, len(row))) < 0.5
    corners = np.where(uses_minimum, training_matrix.min(0), training_matrix.max(0))
    samples = np.vstack([training_matrix[:REFUTATION_SAMPLE_SIZE], corners])
    predictions = model.predict(np.where(kept, row, samples))
    return bool((predictions != model.predict(row[None])).any())


def measure_whyso(dataset_name, model_name, method_name):
    """Yield a `Measurement` for each test row. `method_name` is "reason" or "contrast"."""
    model, training_table, _, test_rows = proof_workloads.load_model(dataset_name, model_name)
    explain = getattr(whyso.Explainer(model, threads=1), method_name)
    options = {"missing": False} if method_name == "reason" else {}
    explain(test_rows[-1], timeout=1, **options)
    for row in test_rows[:ROW_COUNT]:
        result, seconds = harness.time_call(explain, row, **options)
        if method_name == "reason":
            feature_count = result.kept.sum()
            is_wrong = is_refuted(model, row, result.kept, training_table.to_numpy())
        else:
            feature_count = result.changed.sum()
            is_wrong = np.array_equal(model.predict(result.witness), model.predict(row[None]))
        yield Measurement(seconds, feature_count, is_wrong, is_minimal=result.minimality != "unproven")


def create_pyxai_explainer(model, training_table, training_labels):
    sys.argv = sys.argv[:1]  # PyXAI parses the command line on import
    os.chdir(workloads.CACHE_DIRECTORY)  # its solvers write files to the working directory
    from pyxai import Explaining, Learning

    frame = training_table.assign(label=training_labels).sort_values("label")
    _, imported_model = Learning.ModelIO.import_models(model, frame, instances_type="tabular", labels_type="classes")
    return Explaining.initialize(imported_model, features_type={"numerical": Learning.DEFAULT})


def select_pyxai_method(explainer, model_name, method_name):
    """Return PyXAI's minimal contrast, or its fastest reason for the model."""
    if method_name == "contrast":
        return explainer.minimal_contrastive_reason
    if model_name.startswith("xgboost"):
        return explainer.tree_specific_reason
    return explainer.majoritary_reason


def measure_pyxai(dataset_name, model_name, method_name):
    """Yield a `Measurement` for each test row, until the total time exceeds `PEER_TOTAL_SECONDS`."""
    model, training_table, training_labels, test_rows = proof_workloads.load_model(dataset_name, model_name)
    explainer = create_pyxai_explainer(model, training_table, training_labels)
    find_literals = select_pyxai_method(explainer, model_name, method_name)

    def explain_row(row):
        explainer.set_instance(row)
        return find_literals()

    total_seconds = 0
    for row in test_rows[:ROW_COUNT]:
        literals, seconds = harness.time_call(explain_row, row)
        conditions_by_feature = explainer.to_features(literals, details=True, contrastive=method_name == "contrast")
        feature_ids = [conditions[0]["id"] for conditions in conditions_by_feature.values()]
        feature_mask = np.isin(np.arange(1, len(row) + 1), feature_ids)  # the ids start at 1
        is_wrong = method_name == "reason" and is_refuted(model, row, feature_mask, training_table.to_numpy())
        yield Measurement(seconds, feature_mask.sum(), is_wrong, is_minimal=False)
        total_seconds += seconds
        if total_seconds > PEER_TOTAL_SECONDS:
            return


def compute_medians(measurements):
    """Return the median seconds and the median feature count."""
    seconds = np.median([measurement.seconds for measurement in measurements])
    feature_count = np.median([measurement.feature_count for measurement in measurements])
    return seconds, feature_count


def count_wrong_results(measurements):
    return sum(measurement.is_wrong for measurement in measurements)


def compare_workload(dataset_name, model_name, method_name, runs_peer):
    """Return the workload's table row, and PyXAI's time as a multiple of whyso's, or None if it explained no row."""
    workload = (dataset_name, model_name, method_name)
    whyso_measurements = harness.collect_isolated(measure_whyso, *workload)
    whyso_seconds, whyso_size = compute_medians(whyso_measurements)
    minimal_count = sum(measurement.is_minimal for measurement in whyso_measurements)
    cells = [
        dataset_name,
        model_name,
        f"{whyso_seconds * 1e3:.3g} ms",
        f"{minimal_count}/{len(whyso_measurements)}",
        count_wrong_results(whyso_measurements),
    ]
    if not runs_peer:
        return [*cells, "not run", "", f"{whyso_size:g}"], None
    peer_measurements, failure = harness.run_isolated(measure_pyxai, *workload, timeout=PEER_ROW_TIMEOUT)
    if not peer_measurements:
        failure_type = failure.partition(":")[0]
        return [*cells, failure_type, "", f"{whyso_size:g}"], None

    # The comparison covers only the rows that both libraries explained.
    row_count = len(peer_measurements)
    whyso_seconds, whyso_size = compute_medians(whyso_measurements[:row_count])
    peer_seconds, peer_size = compute_medians(peer_measurements)
    ratio = peer_seconds / whyso_seconds
    cells += [
        f"{peer_seconds * 1e3:,.0f} ms ({row_count} rows, {count_wrong_results(peer_measurements)} refuted)",
        f"{ratio:.0f}x",
        f"{whyso_size:g} against {peer_size:g}",
    ]
    return cells, ratio


def report_comparison(dataset_names, model_names, method_name, runs_peer):
    print(f"## The {TITLES[method_name]}: medians\n")
    table_rows = []
    ratios = []
    for dataset_name, model_name in itertools.product(dataset_names, model_names):
        cells, ratio = compare_workload(dataset_name, model_name, method_name, runs_peer)
        table_rows.append(cells)
        if ratio is not None:
            ratios.append(ratio)
    harness.print_table(["data", "model", "whyso", "minimal", "wrong", "PyXAI", "ratio", "features"], table_rows)
    print(f"Ratios: {harness.summarize_ratios(ratios)}.\n" if ratios else "")


def report_timeouts():
    """Print the elapsed time and the quality of the result under several timeouts, for a large model."""
    from xgboost import XGBClassifier

    table, target = workloads.generate_wide_dataset()
    matrix = table.to_numpy()
    model = XGBClassifier(n_estimators=500, n_jobs=1).fit(matrix[:3000], target[:3000] > 0)
    explainer = whyso.Explainer(model)
    warm_up_row = matrix[-1]
    row = matrix[-2]
    table_rows = []
    for method_name, timeout in itertools.product(("reason", "contrast"), (0.1, 1, 5)):
        explain = getattr(explainer, method_name)
        explain(warm_up_row, timeout=0.1)
        result, seconds = harness.time_call(explain, row, timeout=timeout)
        if method_name == "reason":
            feature_count = result.kept.sum()
            is_wrong = is_refuted(model, row, result.kept, matrix)
        else:
            feature_count = result.changed.sum()
            is_wrong = result.outcome == result.prediction
        refuted_cell = "yes" if is_wrong else "no"
        table_rows.append([method_name, timeout, f"{seconds:.3f}", feature_count, result.minimality, refuted_cell])
    print("## 500 trees on 200 features\n")
    harness.print_table(["", "timeout, s", "time, s", "features", "minimality", "refuted"], table_rows)


def main():
    parser = harness.create_parser(__doc__, ("reason", "contrast", "timeouts"))
    parser.add_argument("--data", nargs="+", default=proof_workloads.DATASET_NAMES)
    parser.add_argument("--models", nargs="+", default=proof_workloads.MODEL_NAMES)
    parser.add_argument("--no-peer", action="store_true", help="do not run PyXAI")
    options = parser.parse_args()
    harness.limit_threads(1)
    dataset_names = [name for name in options.data if name != "adult" or workloads.select_available([name])]
    for part in options.parts:
        if part == "timeouts":
            report_timeouts()
        else:
            report_comparison(dataset_names, options.models, part, runs_peer=not options.no_peer)


if __name__ == "__main__":
    main()
