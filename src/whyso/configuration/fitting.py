"""Fits the masker, the surrogate and the correlations that a configuration needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from whyso import maskers, surrogates
from whyso.core.errors import UnsupportedStructureError, WhysoError, require_choice
from whyso.data.tables import Table, as_table
from whyso.results.correlations import Correlations
from whyso.storage.configuration import FittedConfiguration
from whyso.streaming import select_named_columns
from whyso.surrogates.scoring import score_table
from whyso.trees import read

Surrogate = surrogates.TreeProxy | surrogates.MissingProxy | surrogates.Neighbours

_MASKER_FITTERS: dict[str, Callable[..., object]] = {
    "gibbs": maskers.Gibbs.fit,
    "gan": maskers.GAN.fit,
    "gaussian": maskers.Gaussian.fit,
    "nearest": maskers.Nearest.fit,
}
# A saved surrogate is accepted for a model that reproduces its scores on the first training rows.
_SAMPLE_ROW_COUNT = 5
_SCORE_RELATIVE_TOLERANCE = 1e-4
_SCORE_ABSOLUTE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class ConfigurationFitter:
    """Fits the components of `configuration`. `X` is converted only if one of them needs it."""

    configuration: FittedConfiguration
    model: object
    X: object
    y: object

    @cached_property
    def _training_table(self) -> Table:
        """The training data, restricted to the model's columns if both have names."""
        if self.X is None:
            explainer_type = self.configuration.get_setting("type")
            raise WhysoError(f"This {explainer_type!r} configuration learns from training data; got X=None.")
        table = as_table(self.X, "The training data")
        model_column_names = score_table(self.model, table.select_rows(slice(0, 1)), False).table.names
        return select_named_columns(table, model_column_names) if table.names and model_column_names else table

    def fit_configuration(self) -> FittedConfiguration:
        """Return the configuration with its masker or surrogate, and with any learned correlations."""
        learned = self._fit_masker_or_surrogate()
        fitted = replace(self.configuration, learned=learned)
        if isinstance(learned, Surrogate):
            sample = score_table(self.model, self._training_table.select_rows(slice(0, _SAMPLE_ROW_COUNT)), False)
            fitted = replace(fitted, sample=sample.table, scores=sample.scores)
        if fitted.get_setting("learn_cov_matrix"):
            correlations = Correlations.fit(self._training_table, fitted.get_setting("categorical"))
            fitted = replace(fitted, correlations=correlations)
        return fitted

    def _fit_masker_or_surrogate(self) -> object:
        configuration = self.configuration
        explainer_type = configuration.get_setting("type")
        if explainer_type in ("shapley", "lime_shap"):
            masker_name = configuration.get_setting("masker", "gibbs")
            require_choice("masker", masker_name, _MASKER_FITTERS)
            options = configuration.select_settings("categorical", "seed")
            return _MASKER_FITTERS[masker_name](self._training_table, **options)
        if explainer_type == "knn":
            options = configuration.select_settings("categorical", "threshold", "quantile", "share", "ratio")
            return surrogates.Neighbours.fit(self.model, self._training_table, **options)
        if explainer_type == "tree_shap" and not _is_tree_model(self.model):
            options = configuration.select_settings("categorical", "seed", "min_fidelity")
            return surrogates.TreeProxy.fit(self.model, self._training_table, **options)
        if explainer_type == "missing_shap" and not configuration.get_setting("use_model"):
            return self._fit_missing_proxy()
        return None

    def _fit_missing_proxy(self) -> surrogates.MissingProxy:
        configuration = self.configuration
        if bool(configuration.get_setting("use_outcomes")) != (self.y is not None):
            raise WhysoError("use_outcomes and y, the outcomes of the training rows, go together: set both or neither.")
        options = configuration.select_settings("categorical", "seed", "min_fidelity", "output")
        options["groups"] = configuration.player_groups
        fit_proxy = partial(surrogates.MissingProxy.fit, self.model, self._training_table, self.y, **options)
        use_model_parameters = configuration.get_setting("use_model_parameters")
        if use_model_parameters is None:
            # The model may not be a booster, or its parameters may not reach `min_fidelity` on masked rows.
            with suppress(WhysoError):
                return fit_proxy(estimator="model")
        return fit_proxy(estimator="model" if use_model_parameters else None)


def _is_tree_model(model: object) -> bool:
    try:
        return bool(read(model))
    except UnsupportedStructureError:
        return False


def require_same_model(configuration: FittedConfiguration, model: object) -> None:
    """Raise `WhysoError` if the surrogate of `configuration` was fitted to a model with other scores."""
    if configuration.sample is None:
        return
    actual = score_table(model, configuration.sample, False).scores
    expected = np.asarray(configuration.scores)
    is_same_shape = actual.shape == expected.shape
    if not is_same_shape or not np.allclose(actual, expected, _SCORE_RELATIVE_TOLERANCE, _SCORE_ABSOLUTE_TOLERANCE):
        raise WhysoError("The saved explainer was fitted to another model: this one gives other scores.")
