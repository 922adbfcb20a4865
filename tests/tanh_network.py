"""A network with one hidden layer, in NumPy, with reference values for the tests of each framework."""

import numpy as np
import oracles

_rng = np.random.default_rng(0)
HIDDEN_WEIGHTS = _rng.normal(size=(4, 5)).astype(np.float32)
OUTPUT_WEIGHTS = _rng.normal(size=(5, 3)).astype(np.float32)
ROWS = _rng.normal(size=(2, 4)).astype(np.float32)
BACKGROUND = _rng.normal(size=(3, 4)).astype(np.float32)


def predict(rows):
    return np.tanh(rows @ HIDDEN_WEIGHTS) @ OUTPUT_WEIGHTS


def compute_shapley_values(function=predict):
    return oracles.compute_interventional(function, ROWS, BACKGROUND)


def compute_path_values(rows=ROWS, background=BACKGROUND):
    """Return the expected gradients in closed form. For one hidden layer, Deep SHAP's values are the same.

    Along a line, the mean slope of a hidden unit is that of its secant.
    """
    inputs = (rows.astype(float) @ HIDDEN_WEIGHTS)[:, None]
    references = background.astype(float) @ HIDDEN_WEIGHTS
    slopes = (np.tanh(inputs) - np.tanh(references)) / (inputs - references)
    differences = rows[:, None].astype(float) - background
    return np.einsum("rbc,ch,rbh,ho->rco", differences, HIDDEN_WEIGHTS, slopes, OUTPUT_WEIGHTS) / len(background)
