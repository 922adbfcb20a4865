"""The data sets and fitted models that the benchmarks share."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
CACHE_DIRECTORY = Path(__file__).resolve().parent / ".cache"

DATASET_NAMES = ("adult", "nhanes", "wide")
MODEL_NAMES = ("xgboost-4", "xgboost-6", "xgboost-10", "lightgbm", "catboost", "forest")
RESAMPLED_CELL_FRACTION = 0.1


def select_available(dataset_names):
    """Return the names of the data sets that can be loaded, and print the others. "wide" is synthetic."""
    if DATA_DIRECTORY.exists():
        return list(dataset_names)
    missing_names = [name for name in dataset_names if name != "wide"]
    if missing_names:
        print(f"Skipping {', '.join(missing_names)}: ../shared/data is absent.")
    return [name for name in dataset_names if name not in missing_names]


def load_or_compute(cache_key, compute):
    """Return the result of `compute()`, which is pickled in the cache directory on first use."""
    path = CACHE_DIRECTORY / f"{cache_key}.pickle"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def load_adult():
    """Return the Adult table and its labels. Categories become codes, which every peer accepts."""
    table = pd.read_csv(DATA_DIRECTORY / "adult.csv")
    labels = (table.pop("income") == ">50K").to_numpy(int)
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].astype("category").cat.codes
    return table.astype(float), labels


def load_nhanes():
    """Return the NHANES table, with medians for its missing values, and its target."""
    table = pd.read_csv(DATA_DIRECTORY / "nhanes_X.csv", index_col=0)
    table.columns = table.columns.str.replace(" ", "_")
    target = pd.read_csv(DATA_DIRECTORY / "nhanes_y.csv")["y"].to_numpy()
    return table.fillna(table.median()), target


def generate_wide_dataset():
    """Return a table of 200 normal columns, and a target with decaying linear terms and 20 pairwise interactions."""
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(10_000, 200))
    weights = 1 / np.arange(1, 201) ** 0.7
    interaction_terms = np.sin(matrix[:, :20] * matrix[:, 20:40]).sum(1) / 2
    noise = generator.normal(size=len(matrix)) / 2
    return pd.DataFrame(matrix).add_prefix("x"), matrix @ weights + interaction_terms + noise


def load_dataset(dataset_name):
    """Return a table of floats and its target."""
    loaders = {"adult": load_adult, "nhanes": load_nhanes, "wide": generate_wide_dataset}
    return loaders[dataset_name]()


def create_model(model_name, is_classifier):
    """Return an unfitted model.

    The deep models have few trees, so that the peers finish. Every library's time is linear in the number of trees.
    """
    import catboost
    import lightgbm
    import xgboost
    from sklearn import ensemble

    if model_name.startswith("xgboost"):
        depth = int(model_name.removeprefix("xgboost-"))
        tree_count = 100 if depth < 10 else 25
        model_class = xgboost.XGBClassifier if is_classifier else xgboost.XGBRegressor
        return model_class(n_estimators=tree_count, max_depth=depth, learning_rate=0.1)
    if model_name == "lightgbm":
        model_class = lightgbm.LGBMClassifier if is_classifier else lightgbm.LGBMRegressor
        return model_class(verbose=-1)
    if model_name == "catboost":
        model_class = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
        return model_class(iterations=300, verbose=0, allow_writing_files=False)
    model_class = ensemble.RandomForestClassifier if is_classifier else ensemble.RandomForestRegressor
    return model_class(n_estimators=4, random_state=0)


def fit_model(dataset_name, model_name):
    """Return a fitted model and its training table."""
    table, target = load_dataset(dataset_name)
    model = create_model(model_name, is_classifier=dataset_name == "adult")
    return model.fit(table, target), table


def load_model(dataset_name, model_name):
    """Return the cached result of `fit_model`."""
    return load_or_compute(f"{dataset_name}-{model_name}", partial(fit_model, dataset_name, model_name))


def sample_rows(table, row_count, seed):
    """Return `row_count` random rows. If the table has fewer, some cells are resampled so that rows do not repeat."""
    generator = np.random.default_rng(seed)
    matrix = table.to_numpy()
    if row_count <= len(table):
        row_indices = generator.choice(len(table), row_count, replace=False)
        return pd.DataFrame(matrix[row_indices], columns=table.columns)
    sample = matrix[generator.integers(len(table), size=row_count)]
    for column in range(sample.shape[1]):
        is_resampled = generator.random(row_count) < RESAMPLED_CELL_FRACTION
        sample[is_resampled, column] = generator.choice(matrix[:, column], is_resampled.sum())
    return pd.DataFrame(sample, columns=table.columns)


def sample_background(table, row_count):
    """Return a background of `row_count` rows, or None, which selects path-dependent values, if `row_count` is 0."""
    return sample_rows(table, row_count, seed=1) if row_count else None


def encode_categories(frame):
    """Return `frame` as a C-contiguous float matrix, with codes for its categorical columns."""
    encoded_frame = frame.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    return np.ascontiguousarray(encoded_frame, float)
