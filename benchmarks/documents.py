"""Networks on JSON: their accuracy, and reasons against ExplainMillX's default strategy on the same masked model."""

import itertools
import json
from functools import partial
from typing import NamedTuple

import harness
import mill_baseline
import numpy as np
import workloads

import whyso
from whyso import hmil

# The file name, the label's key and the number of training documents.
DATASETS = {"mutagenesis": ("mutagenesis.json", "mutagenic", 100), "recipes": ("recipes.jsonl", "cuisine", 2000)}
ACCURACY_SEED_COUNT = 5
REASON_SEED_COUNT = 3
EXPLAINED_DOCUMENT_COUNT = 88
PLANTED_SEED_COUNT = 20
FIELDS_PER_ITEM = 4


class Dataset(NamedTuple):
    """Documents and labels, split for training and testing."""

    training_documents: list
    training_labels: np.ndarray
    test_documents: list
    test_labels: np.ndarray

    def fit_model(self, seed):
        return hmil.fit(self.training_documents, self.training_labels, seed)

    def select_explained_documents(self, seed):
        """Return the test documents for the model with this `seed`. The selections of different seeds are disjoint."""
        return self.test_documents[seed:EXPLAINED_DOCUMENT_COUNT:REASON_SEED_COUNT]


def read_documents(path):
    text = path.read_text()
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in text.splitlines()]
    return json.loads(text)


def load_dataset(name):
    file_name, label_key, training_size = DATASETS[name]
    documents = read_documents(workloads.DATA_DIRECTORY / file_name)
    labels = np.array([document.pop(label_key) for document in documents])
    return Dataset(documents[:training_size], labels[:training_size], documents[training_size:], labels[training_size:])


def report_accuracy():
    for name in workloads.select_available(DATASETS):
        dataset = load_dataset(name)
        accuracies = []
        for seed in range(ACCURACY_SEED_COUNT):
            predictions = dataset.fit_model(seed).predict(dataset.test_documents)
            accuracies.append((predictions == dataset.test_labels).mean())
        accuracy_list = ", ".join(f"{accuracy:.3f}" for accuracy in accuracies)
        print(f"{name}: test accuracy {np.mean(accuracies):.3f} ({accuracy_list}).\n")


def find_baseline_reason(model, document, nesting, seed):
    return mill_baseline.find_reason(model.masked(document), nesting, seed)


def measure_reasons(dataset):
    """Yield, for each document, the seconds of whyso and of the baseline, and the sizes of their reasons."""
    for seed in range(REASON_SEED_COUNT):
        model = dataset.fit_model(seed)
        explainer = whyso.Explainer(model, progress=False)
        explainer.reason(dataset.training_documents[0])
        for document in dataset.select_explained_documents(seed):
            reason, whyso_seconds = harness.time_call(explainer.reason, document)
            nesting = reason.parts.nesting
            baseline_mask, baseline_seconds = harness.time_call(find_baseline_reason, model, document, nesting, seed)
            yield whyso_seconds, baseline_seconds, reason.n_kept, baseline_mask.sum()


def report_reasons():
    table_rows = []
    for name in workloads.select_available(DATASETS):
        measurements = list(measure_reasons(load_dataset(name)))
        whyso_seconds, baseline_seconds, whyso_size, baseline_size = np.mean(measurements, axis=0)
        table_rows.append(
            [
                name,
                f"{whyso_seconds * 1e3:.1f} ms",
                f"{baseline_seconds * 1e3:.0f} ms",
                f"{baseline_seconds / whyso_seconds:.1f}x",
                f"{whyso_size:.2f}",
                f"{baseline_size:.2f}",
                f"{whyso_size / baseline_size:.2f}x",
            ]
        )
    header = ["data", "whyso", "baseline", "ratio", "whyso's parts", "baseline's parts", "ratio"]
    harness.print_table(header, table_rows)


def find_minimum_reason_size(model, document, reason):
    """Return the size of the smallest sufficient set of parts, by enumerating all sets smaller than `reason`."""
    predict_masks = model.masked(document)
    class_index = model.classes_.tolist().index(reason.prediction)
    parts = np.arange(reason.n_total)
    for size in range(reason.n_kept):
        subsets = np.array(list(itertools.combinations(parts, size)), int)
        masks = (subsets[:, :, None] == parts).any(1)
        probabilities = predict_masks(masks)
        gaps = probabilities[:, class_index] - np.delete(probabilities, class_index, axis=1).max(1)
        if (gaps >= reason.threshold).any():
            return size
    return reason.n_kept


def report_optimum():
    """Print the mean size of whyso's reasons for the recipes, and the mean of the minimum sizes."""
    if not workloads.select_available(["recipes"]):
        return
    dataset = load_dataset("recipes")
    whyso_sizes = []
    minimum_sizes = []
    for seed in range(REASON_SEED_COUNT):
        model = dataset.fit_model(seed)
        for document in dataset.select_explained_documents(seed):
            reason = whyso.Explainer(model).reason(document)
            whyso_sizes.append(reason.n_kept)
            minimum_sizes.append(find_minimum_reason_size(model, document, reason))
    whyso_size = np.mean(whyso_sizes)
    minimum_size = np.mean(minimum_sizes)
    print(f"recipes: whyso keeps {whyso_size:.2f} parts, and the fewest possible is {minimum_size:.2f}.\n")


def build_flat_document(field_count):
    return {f"k{field}": str(field) for field in range(field_count)}


def build_nested_document(item_count):
    items = [{f"k{field}": f"{item} {field}" for field in range(FIELDS_PER_ITEM)} for item in range(item_count)]
    return {"items": items}


def list_leaves(document):
    """Return the leaf values of a flat or a nested document. They are unique."""
    items = document.get("items", [document])
    return [value for item in items for value in item.values()]


def sample_cause(document, leaf_count, seed):
    """Return a random set of `leaf_count` leaf values."""
    generator = np.random.default_rng(seed)
    return set(generator.choice(list_leaves(document), leaf_count, replace=False).tolist())


def contains_cause(document, cause):
    return cause <= set(list_leaves(document))


def predict_cause(cause, documents):
    """Return a high probability for each document that has all leaves of `cause`."""
    return [0.9 if contains_cause(document, cause) else 0.1 for document in documents]


def count_evaluations(document, leaf_count, seed):
    """Return the number of model inputs that the search needs to recover a planted cause exactly."""
    cause = sample_cause(document, leaf_count, seed)
    reason = whyso.Explainer(partial(predict_cause, cause)).reason(document)
    assert contains_cause(reason.pruned, cause)
    assert len(reason.parts.format_lines(reason.kept)) == leaf_count
    return reason.evaluations


def report_planted_causes():
    documents = {"flat": build_flat_document(2000), "400 objects of 4 fields": build_nested_document(400)}
    table_rows = []
    for title, document in documents.items():
        for leaf_count in (1, 5, 10):
            counts = [count_evaluations(document, leaf_count, seed) for seed in range(PLANTED_SEED_COUNT)]
            table_rows.append([title, leaf_count, f"{np.mean(counts):.0f}", max(counts)])
    harness.print_table(["2,000 parts", "planted leaves", "mean model inputs", "most"], table_rows)


def measure_large_document(item_count):
    """Yield the seconds for one reason, and the growth of the peak memory in MiB."""
    document = build_nested_document(item_count)
    predict = partial(predict_cause, sample_cause(document, leaf_count=5, seed=0))

    def find_reason(model_input):
        return whyso.Explainer(predict).reason(model_input)

    find_reason(document["items"][0])
    initial_peak = harness.get_peak_memory()
    _, seconds = harness.time_call(find_reason, document)
    yield seconds, (harness.get_peak_memory() - initial_peak) / harness.MEBIBYTE


def report_scaling():
    table_rows = []
    for item_count in (2_000, 20_000, 200_000):
        ((seconds, memory_growth),) = harness.collect_isolated(measure_large_document, item_count)
        part_count = item_count * (1 + FIELDS_PER_ITEM)
        table_rows.append([f"{part_count:,}", f"{seconds:.2f} s", f"{memory_growth:.0f} MB"])
    harness.print_table(["parts", "time of a reason", "growth of peak memory"], table_rows)


PARTS = {
    "accuracy": report_accuracy,
    "reasons": report_reasons,
    "optimum": report_optimum,
    "causes": report_planted_causes,
    "sizes": report_scaling,
}


def main():
    options = harness.create_parser(__doc__, PARTS).parse_args()
    harness.limit_threads(1)
    for part in options.parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
