"""A model, explainer options and a usual batch size for every feature of whyso that takes a table."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from torch import nn

import whyso
from whyso import maskers, surrogates

COLUMN_COUNT = 12
TREE_COUNT = 60
FACTOR_COUNT = 3
TRAINING_ROW_COUNT = 3000
BACKGROUND_SIZE = 50
BUDGET_PER_COLUMN = 500


class Workload(NamedTuple):
    """A call of an `Explainer` method, and the usual number of rows for it."""

    create_model: Callable
    explainer_options: dict
    method_name: str
    method_options: dict
    row_count: int

    @property
    def command_name(self):
        """The method's name on the command line and in `Explainer.stream`."""
        return self.method_name.removesuffix("_each")

    def create_explainer(self, model):
        return whyso.Explainer(model, threads=1, progress=False, **self.explainer_options)

    def bind_method(self, explainer):
        """Return the explainer's method as a function of the rows."""
        return partial(getattr(explainer, self.method_name), **self.method_options)


def generate_table(row_count, column_count, seed):
    """Return a table of normal columns that are correlated through common factors."""
    loadings = np.random.default_rng(column_count).normal(size=(FACTOR_COUNT, column_count))
    generator = np.random.default_rng(seed)
    noise = generator.normal(size=(row_count, column_count))
    factors = generator.normal(size=(row_count, FACTOR_COUNT))
    return pd.DataFrame(noise + factors @ loadings / 2).add_prefix("x")


@cache
def get_training_data(column_count):
    """Return the training table and its binary labels."""
    table = generate_table(TRAINING_ROW_COUNT, column_count, seed=0)
    weights = 1 / np.arange(1, column_count + 1)
    scores = np.sin(table["x0"] * table["x1"]) + table.to_numpy() @ weights
    return table, scores > 0


def fit_booster(column_count, tree_count):
    model = lightgbm.LGBMClassifier(n_estimators=tree_count, learning_rate=6 / tree_count, verbose=-1)
    return model.fit(*get_training_data(column_count))


def fit_linear_model(column_count):
    return LogisticRegression().fit(*get_training_data(column_count))


def fit_mlp(column_count):
    return MLPClassifier(32, max_iter=30, random_state=0).fit(*get_training_data(column_count))


def fit_missing_proxy(column_count):
    table, _ = get_training_data(column_count)
    return surrogates.MissingProxy.fit(fit_mlp(column_count), table, min_fidelity=0)


def fit_neighbours(column_count):
    table, _ = get_training_data(column_count)
    return surrogates.Neighbours.fit(fit_mlp(column_count), table)


def create_network(column_count):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(column_count, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
    return network.eval()


def create_workloads(column_count=COLUMN_COUNT, tree_count=TREE_COUNT):
    """Return the `Workload` of each feature, by name. The names of the tree features start with "tree"."""
    table, _ = get_training_data(column_count)
    booster = partial(fit_booster, column_count, tree_count)
    linear_model = partial(fit_linear_model, column_count)
    mlp = partial(fit_mlp, column_count)
    missing_proxy = partial(fit_missing_proxy, column_count)
    neighbours = partial(fit_neighbours, column_count)
    network = partial(create_network, column_count)
    background = {"background": table[:BACKGROUND_SIZE]}
    budget = {"budget": BUDGET_PER_COLUMN * column_count}
    return {
        "tree values": Workload(booster, {}, "attribute", {}, 30_000),
        "tree values, background": Workload(booster, background, "attribute", {}, 30_000),
        "tree interactions": Workload(booster, {}, "interactions", {}, 3000),
        "tree probabilities": Workload(booster, background | {"output": "probability"}, "attribute", budget, 30),
        "tree reasons": Workload(booster, {}, "reason_each", {}, 100),
        "tree contrasts": Workload(booster, {}, "contrast_each", {}, 100),
        "linear values": Workload(linear_model, background, "attribute", {}, 300_000),
        "estimated values": Workload(mlp, background, "attribute", budget, 30),
        "conditional values": Workload(mlp, {"masker": maskers.Gaussian.fit(table)}, "attribute", budget, 20),
        "searched reasons": Workload(mlp, background, "reason_each", {}, 20),
        "searched contrasts": Workload(mlp, background, "contrast_each", {}, 20),
        "missing-value proxy": Workload(missing_proxy, {}, "attribute", {}, 3000),
        "neighbours": Workload(neighbours, {}, "attribute", {}, 300),
        "Deep SHAP": Workload(network, background, "attribute", {"method": "deep"}, 3000),
        "expected gradients": Workload(network, background, "attribute", {"method": "gradient", "budget": 151}, 300),
    }
