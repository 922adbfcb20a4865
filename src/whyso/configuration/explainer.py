"""The explainer that applies a fitted configuration."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from whyso import maskers
from whyso.configuration.fitting import Surrogate
from whyso.configuration.iterative import compute_iterative_attribution
from whyso.core.errors import WhysoError
from whyso.explainer import Explainer
from whyso.maskers.base import TableMasker
from whyso.maskers.conditional.base import ConditionalMasker
from whyso.results import pair_players, postprocessing
from whyso.results.attribution import Attribution
from whyso.results.interactions import Interactions
from whyso.storage.configuration import FittedConfiguration

_METHODS_BY_TYPE = {"lime_shap": "lime", "linear": "leave-one-out"}


@dataclass(frozen=True, eq=False)
class ConfiguredExplainer:
    """An explainer with the method, post-processing and filters of a configuration, as `configure` returns it.

    Attributes
    ----------
    model : object
        The explained model.
    fitted_configuration : FittedConfiguration
        The settings, with everything that was fitted for them.
    options : dict
        Additional keyword arguments for `Explainer`.
    """

    model: object
    fitted_configuration: FittedConfiguration
    options: dict[str, Any]

    @cached_property
    def explainer(self) -> Explainer:
        """The underlying `Explainer`, for its other methods. It applies no post-processing."""
        configuration = self.fitted_configuration
        options = {"groups": configuration.player_groups, **configuration.select_settings("seed"), **self.options}
        if isinstance(configuration.learned, Surrogate):
            return Explainer(configuration.learned, **options)
        masker = configuration.learned
        if not isinstance(masker, TableMasker):
            masker = _build_constant_masker(configuration.get_setting("type"))
        return Explainer(self.model, masker=masker, **configuration.select_settings("output"), **options)

    def attribute(self, X: object, method: Any = "auto") -> Attribution:
        """Compute the values and apply the "processing" section, but not the filters.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to explain.
        method : str or method object, default "auto"
            As for `Explainer.attribute`, if the configuration does not determine the method.

        Returns
        -------
        Attribution
            With "interaction_shap", its players are the main effects, followed by the pairs, such as "Age * Sex".

        Raises
        ------
        WhysoError
            If `method` conflicts with the configuration.
        """
        configuration = self.fitted_configuration
        configured_method = _get_configured_method(configuration)
        if configured_method and method not in ("auto", configured_method):
            raise WhysoError(f"The configuration sets method={configured_method!r}; got method={method!r}.")
        if configuration.get_setting("interaction_shap"):
            return pair_players.flatten_interactions(self.interactions(X, method))

        if configuration.get_setting("iterative"):
            attribution = compute_iterative_attribution(self.explainer, X, configuration)
        else:
            stopping_options = _get_stopping_options(configuration)
            attribution = self.explainer.attribute(X, configured_method or method, **stopping_options)
        attribution = self._combine_players(attribution)
        if configuration.get_setting("zero_missing"):
            return postprocessing.zero_missing_players(attribution)
        return attribution

    def interactions(self, X: object, method: str = "auto") -> Interactions:
        """Compute the pairwise interactions of the configuration's groups.

        With "group_by_sum", two groups have the sum of the interactions between their members, and the interactions
        within a group are part of its main effect.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to explain.
        method : str, default "auto"
            As for `Explainer.interactions`.

        Returns
        -------
        Interactions

        Raises
        ------
        WhysoError
            If the configuration does not set "interaction_shap".
        """
        configuration = self.fitted_configuration
        if not configuration.get_setting("interaction_shap"):
            raise WhysoError(
                "interactions requires a 'tree_shap' configuration with interaction_shap=1. "
                "Use explainer.interactions for interactions without the 'processing' section."
            )
        interactions = self.explainer.interactions(X, method)
        groups = configuration.summed_groups
        return pair_players.sum_interactions(interactions, groups) if groups else interactions

    def contributors(self, X: object) -> Any:
        """Return the values of `attribute` that pass the "filters" section.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to explain.

        Returns
        -------
        data frame
            As for `Attribution.contributors`.
        """
        filters = self.fitted_configuration.build_filters()
        return self.attribute(X).contributors(filters.max_count, filters.sum_ratio, filters.sign)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and everything that was fitted, but not the model.

        Parameters
        ----------
        path : str or path-like
            A `.json` file, which `configure(model, path)` reads.
        """
        self.fitted_configuration.save(path)

    def _combine_players(self, attribution: Attribution) -> Attribution:
        """Apply the correlations and the sums by group."""
        configuration = self.fitted_configuration
        groups = configuration.summed_groups
        correlations = configuration.correlations
        if correlations is None or configuration.get_setting("iterative"):  # each iteration has applied them
            return attribution.summed(groups) if groups else attribution
        if configuration.get_setting("greedy_subtraction"):
            return postprocessing.spread_and_subtract(attribution, correlations, groups)
        return attribution.spread(correlations, groups)


def _get_configured_method(configuration: FittedConfiguration) -> str | None:
    if configuration.get_setting("approximate"):
        return "saabas"
    if configuration.get_setting("iterative"):
        return "tree"
    return _METHODS_BY_TYPE.get(configuration.get_setting("type"))


def _get_stopping_options(configuration: FittedConfiguration) -> dict[str, Any]:
    """Return `budget` and `precision`. `n_masks` counts the masks of a row, or for "shapley" those of each column."""
    options = configuration.select_settings("budget", "precision")
    mask_count = configuration.get_setting("n_masks")
    masker = configuration.learned
    if mask_count and isinstance(masker, ConditionalMasker):
        if configuration.get_setting("type") == "shapley":
            mask_count *= masker.encoding.columns.width
        options["budget"] = mask_count * masker.draws
    return options


def _build_constant_masker(explainer_type: str) -> maskers.Constant | None:
    """Return the masker that sets absent columns to 0 for "linear", and to missing for "missing_shap"."""
    if explainer_type == "linear":
        return maskers.Constant(0)
    if explainer_type == "missing_shap":
        return maskers.Constant()
    return None
