"""Samples absent columns from a generator whose input is `[noise, x * mask, mask]`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.errors import WhysoError, require_count
from whyso.data.encoding import CategoricalEncoding
from whyso.maskers.conditional.base import MAX_INFERRED_CATEGORIES, ConditionalMasker, encode_training_data
from whyso.models.predictor import validate_outputs

_MAX_NOISE_COLUMNS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class GAN(ConditionalMasker):
    """Samples absent columns from a generative network. Create one with `GAN.fit`.

    Samples are snapped to observed values. It suits columns whose dependence has interactions.

    Attributes
    ----------
    draws : int
        The number of samples that each coalition's value averages.
    noise : int
        The number of noise columns in the generator's input.
    layers : list of ndarray
        The weights of each layer of a generator that `fit` trained, with the bias as the last row.
    generator : callable or None
        The user's generator, if one was passed.

    Examples
    --------
    >>> from whyso import maskers
    >>> def copy_first_column(inputs):  # without noise, the inputs are [x * mask, mask]
    ...     return inputs[:, [0, 0]]
    >>> masker = maskers.GAN.fit([[1.0, 1.0], [2.0, 2.0]], draws=1, generator=copy_first_column, noise=0)
    >>> masker.sample([2.0, 0.0], present=[True, False]).tolist()
    [[2.0, 2.0]]
    """

    noise: int
    layers: list[Floats]
    generator: Callable[[Any], object] | None = None

    @classmethod
    def fit(
        cls,
        X: object,
        draws: int = 100,
        *,
        steps: int = 2500,
        generator: Callable[[Any], object] | None = None,
        noise: int | None = None,
        categorical: object = None,
        seed: int = 0,
    ) -> "GAN":
        """Train a generator with PyTorch, or wrap an existing one.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The training rows, which may have numbers, categories and missing values.
        draws : int, default 100
            The number of samples that each coalition's value averages, at most 100,000.
        steps : int, default 2500
            The number of training steps.
        generator : callable, optional
            A function or a PyTorch module to use instead of training. It maps the matrix `[noise, x * mask, mask]` to
            `n_columns` columns. Both are in the units of `X`, with a category as its index among the sorted categories.
        noise : int, optional
            The number of standard normal columns in the generator's input. Defaults to `n_columns`.
        categorical : list of str or int, optional
            The numeric columns to treat as categories. Without `generator`, so are those with at most 8 values.
        seed : int, default 0
            The seed of the training and of the samples.

        Returns
        -------
        GAN
            The fitted masker.

        Raises
        ------
        WhysoError
            If `X` has fewer than 2 rows, more than 2,000 columns or an infinite value, or if training needs PyTorch and
            it is not installed.
        """
        encoding, cells = encode_training_data(X, categorical, 0 if generator else MAX_INFERRED_CATEGORIES)
        noise_count = require_count("noise", cells.shape[1] if noise is None else noise, 0)
        layers = []
        if generator is None:
            if not find_spec("torch"):
                raise WhysoError("Training a GAN needs PyTorch. Install whyso with its `torch` extra.")
            from whyso.maskers.conditional.adversarial import train_generator

            step_count = require_count("steps", steps)
            layers = train_generator(encoding, cells, noise_count, step_count, require_count("seed", seed, 0))
        return cls(encoding, draws, seed, noise_count, layers, generator)

    @cached_property
    def _normal_noise(self) -> Floats:
        """The generator's noise, of shape (draws, noise)."""
        from scipy.special import ndtri

        noise_count = require_count("noise", self.noise, 0, _MAX_NOISE_COLUMNS)
        return np.asarray(ndtri(self._sample_uniform(noise_count).T))

    @cached_property
    def _gumbel_noise(self) -> Floats:
        """Of shape (draws, variables), and 0 for numbers. The argmax of logits plus this noise samples a class."""
        uniform_samples = self._sample_uniform(self.encoding.variable_count, stream=1).T
        return np.asarray(-np.log(-np.log(uniform_samples)) * self.encoding.is_indicator)

    @cached_property
    def _category_noise(self) -> Floats:
        """Uniform samples of shape (draws, columns), which select among rare categories."""
        return self._sample_uniform(len(self.encoding.column_encodings), stream=2).T

    def sample_cells(self, row: Floats, present: Bools, draws: Ints) -> Floats:
        """Return the generator's cells for each coalition in `present`."""
        noise = self._normal_noise[draws]
        if self.generator:
            known = present & ~np.isnan(row)
            return self._call_user_generator(self.generator, np.hstack([noise, np.nan_to_num(row) * known, known]))
        encoding = self.encoding
        known = present & encoding.find_encodable_cells(row)
        known_variables = np.nan_to_num(encoding.compute_variables(row[None])) * known[:, encoding.variable_to_column]
        variables = self._apply_layers(np.hstack([noise, known_variables, known])) + self._gumbel_noise[draws]
        return encoding.decode_variables(variables, self._category_noise[draws], is_snapped=[True] * len(row))

    def _apply_layers(self, inputs: Floats) -> Floats:
        """Evaluate the trained generator in NumPy, so that a saved masker does not need PyTorch."""
        *hidden_layers, output_layer = self.layers
        activations = inputs
        for layer in hidden_layers:
            activations = activations @ layer[:-1] + layer[-1]
            activations *= 0.5 + 0.5 * np.tanh(0.5 * activations)  # SiLU
        return np.asarray(np.hstack([activations, inputs]) @ output_layer[:-1] + output_layer[-1])

    def _call_user_generator(self, generator: Any, inputs: Floats) -> Floats:
        is_module = hasattr(generator, "parameters")
        batch = next(generator.parameters()).new_tensor(inputs) if is_module else inputs
        cells = validate_outputs(generator(batch), len(inputs), "The generator")
        column_count = len(self.encoding.column_encodings)
        if cells.shape[1] != column_count:
            raise WhysoError(f"The generator returned {cells.shape[1]} columns; expected {column_count}.")
        for encoding, values in zip(self.encoding.column_encodings, cells.T):
            if isinstance(encoding, CategoricalEncoding):
                values[:] = values.round().clip(0, len(encoding.categories) - 1)
            else:
                values[:] = encoding.snap_to_grid(values)
        return cells
