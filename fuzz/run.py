"""Fuzzes a file reader with atheris: `python fuzz/run.py models|results SECONDS`.

Every input must raise a WhysoError or give a usable object. The fuzzer's bytes select a valid file and a mutation.
"""

import json
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

INSTRUMENTED_MODULES = ["whyso.trees.readers", "whyso.trees.nodes", "whyso.trees.build", "whyso.storage"]

with atheris.instrument_imports(include=INSTRUMENTED_MODULES):
    import whyso
    import whyso.storage
    import whyso.trees.readers

LIBFUZZER_FLAGS = ["-timeout=30", "-max_len=40", "-len_control=0", "-rss_limit_mb=3000"]
REPLACEMENT_VALUES = [
    *(None, True),
    *(-1, 0, 1, 7, 2**31, 2**63, 10**30),
    *(0.5, 1e308, float("nan")),
    *("", "x", "-1", "9" * 12),
    *([], {}, [[]], [0], [None]),
]
MAX_MUTATED_BYTES = 8
MAX_EXPLAINED_COLUMNS = 999
MATRIX = np.random.default_rng(0).integers(0, 4, (200, 3)).astype(float)
LABELS = MATRIX.sum(1) % 3


def build_categorical_frame():
    import pandas as pd

    frame = pd.DataFrame(MATRIX, columns=list("abc"))
    frame["c"] = frame["c"].astype(int).astype("category")
    return frame


def write_xgboost_models(directory):
    import xgboost

    sizes = {"n_estimators": 2, "max_depth": 2}
    dart_model = xgboost.XGBClassifier(booster="dart", **sizes).fit(MATRIX, LABELS)
    categorical_model = xgboost.XGBClassifier(enable_categorical=True, **sizes).fit(build_categorical_frame(), LABELS)
    for index, model in enumerate([dart_model, categorical_model]):
        model.save_model(directory / f"xgboost{index}.json")
        model.save_model(directory / f"xgboost{index}.ubj")
    categorical_model.get_booster().dump_model(directory / "dump.json", with_stats=True, dump_format="json")


def write_lightgbm_models(directory):
    import lightgbm

    target = MATRIX[:, 2] % 2 + LABELS
    model = lightgbm.LGBMRegressor(n_estimators=2, num_leaves=4, verbose=-1).fit(build_categorical_frame(), target)
    model.booster_.save_model(directory / "lightgbm.txt")
    (directory / "lightgbm.json").write_text(json.dumps(model.booster_.dump_model()))


def write_catboost_models(directory):
    import catboost
    import pandas as pd

    options = {"iterations": 2, "verbose": 0, "allow_writing_files": False}
    for policy in ("SymmetricTree", "Depthwise"):
        model = catboost.CatBoostRegressor(grow_policy=policy, depth=2, **options).fit(MATRIX, LABELS)
        for file_format in ("json", "cbm"):
            model.save_model(directory / f"{policy}.{file_format}", file_format)

    # The columns become a one-hot feature, a target statistic and a numeric feature.
    frame = pd.DataFrame(MATRIX.astype(int) % [2, 4, 4])
    model = catboost.CatBoostRegressor(cat_features=[0, 1], max_ctr_complexity=1, depth=4, **options)
    model.fit(frame, frame @ [4, 2, 1])
    model.save_model(directory / "labels.json", "json")


def write_models(directory):
    """Write a small model in each format of XGBoost, LightGBM and CatBoost."""
    write_xgboost_models(directory)
    write_lightgbm_models(directory)
    write_catboost_models(directory)


def explain_model_file(path):
    ensemble = whyso.trees.read(path)
    explainer = whyso.Explainer(ensemble, threads=1)
    column_count = ensemble.encoder.columns.width
    if column_count <= MAX_EXPLAINED_COLUMNS:
        explainer.attribute(np.resize(MATRIX, (2, column_count)))


def predict_letter(inputs):
    return [0.1 + 0.8 * ("a" in str(item)) for item in inputs]


def write_results(directory):
    """Write results, fitted maskers, a surrogate and a configuration."""
    import pandas as pd
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    frame = pd.DataFrame(MATRIX, columns=list("abc")).assign(kind=list("uv") * 100)
    tree = DecisionTreeClassifier(max_depth=2).fit(MATRIX, MATRIX[:, 0] > 1)
    tree_explainer = whyso.Explainer(tree)
    letter_explainer = whyso.Explainer(predict_letter)
    grouped_explainer = whyso.Explainer(lambda rows: rows["a"], frame[:2], groups=[["a", "b"]])
    attribution = grouped_explainer.attribute(frame[:2]).with_ids([1, 2])
    saveables = [
        attribution,
        tree_explainer.interactions(MATRIX[:2]),
        tree_explainer.reason_each(MATRIX[:2]),
        tree_explainer.contrast(MATRIX[0]),
        letter_explainer.attribute({"a": [1, {"b": 2}]}),
        letter_explainer.reason("a b"),
        whyso.maskers.Gaussian.fit(frame, 2),
        whyso.maskers.Gibbs.fit(frame[:9], 2),
        whyso.surrogates.TreeProxy.fit(tree, MATRIX, estimator=DecisionTreeRegressor(max_depth=2)),
        whyso.configure(tree, {"type": "knn", "processing": {"learn_cov_matrix": 1}}, MATRIX[:9]),
    ]
    for index, saveable in enumerate(saveables):
        saveable.save(directory / f"{index}.json")
    attribution.save(directory / "values.parquet")


def render_result_file(path):
    loaded = whyso.load(path)
    for method_name in ("_repr_html_", "to_columns"):
        if hasattr(loaded, method_name):
            getattr(loaded, method_name)()


def draw_rare_event(provider):
    """Return True for one in eight values of the fuzzer's next byte."""
    return provider.ConsumeIntInRange(0, 7) == 0


def mutate_json(content, provider):
    """Return the JSON document with one value replaced or deleted."""
    document = json.loads(content)
    container = document
    while True:
        keys = list(container) if isinstance(container, dict) else range(len(container))
        key = keys[provider.ConsumeIntInRange(0, len(keys) - 1)]
        child = container[key]
        has_children = isinstance(child, dict | list) and len(child) > 0
        if not has_children or draw_rare_event(provider):
            break
        container = child
    container[key] = provider.PickValueInList(REPLACEMENT_VALUES)
    if draw_rare_event(provider):
        del container[key]
    return json.dumps(document).encode()


def mutate_bytes(content, provider, preserves_offsets):
    """Return `content` with a short range of bytes replaced."""
    offset = provider.ConsumeIntInRange(0, len(content))
    inserted_bytes = provider.ConsumeBytes(provider.ConsumeIntInRange(0, MAX_MUTATED_BYTES))
    removed_count = len(inserted_bytes) if preserves_offsets else provider.ConsumeIntInRange(0, MAX_MUTATED_BYTES)
    return content[:offset] + inserted_bytes + content[offset + removed_count :]


def mutate_file(content, suffix, provider):
    if suffix == ".json" and not draw_rare_event(provider):
        return mutate_json(content, provider)
    # A CBM file is a FlatBuffer, in which a shift would invalidate all later offsets.
    return mutate_bytes(content, provider, preserves_offsets=suffix == ".cbm")


# For each target, the function that writes valid files and the function that uses a mutated one.
TARGETS = {"models": (write_models, explain_model_file), "results": (write_results, render_result_file)}


def run_fuzzer(target, directory, flags):
    write_valid_files, use_file = TARGETS[target]
    write_valid_files(directory)
    valid_files = [(path.suffix, path.read_bytes()) for path in sorted(directory.iterdir())]

    def test_input(data):
        provider = atheris.FuzzedDataProvider(data)
        suffix, content = provider.PickValueInList(valid_files)
        path = directory / f"mutated{suffix}"
        path.write_bytes(mutate_file(content, suffix, provider))
        try:
            use_file(path)
        except whyso.WhysoError as error:
            assert str(error)

    atheris.Setup([sys.argv[0], *flags], test_input)
    atheris.Fuzz()


def main(target, seconds, *extra_flags):
    flags = [f"-max_total_time={seconds}", *LIBFUZZER_FLAGS, *extra_flags]
    with tempfile.TemporaryDirectory() as directory:
        run_fuzzer(target, Path(directory), flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
