"""An explainer built from a JSON configuration, with the type strings and keys of Medial's explainers."""

import os
from collections.abc import Mapping
from pathlib import Path

from whyso.configuration.explainer import ConfiguredExplainer
from whyso.configuration.files import read_config_file, read_referenced_files
from whyso.configuration.fitting import ConfigurationFitter, require_same_model
from whyso.configuration.medial import translate_settings
from whyso.storage.configuration import FittedConfiguration

__all__ = ["ConfiguredExplainer", "configure"]


def configure(
    model: object,
    config: Mapping[str, object] | str | os.PathLike[str] | FittedConfiguration,
    X: object = None,
    y: object = None,
    **explainer_options: object,
) -> ConfiguredExplainer:
    """Build an explainer from a configuration, and fit the masker, surrogate or correlations that it needs.

    Parameters
    ----------
    model : object
        The model to explain, as for `Explainer`.
    config : dict, str or path-like
        The settings, a JSON file of them, or a file that the result's `save` wrote. The key "type", or "pp_type",
        is one of "tree_shap", "shapley", "lime_shap", "missing_shap", "linear" and "knn". "filters" and "processing"
        are objects, or parameter strings such as "{max_count=10;sort_mode=0}". Paths in a file are relative to it.
    X : table-like of shape (n_rows, n_columns), optional
        The training data. Required if anything has to be fitted.
    y : array-like of shape (n_rows,), optional
        The training outcomes, for "missing_shap" with "use_outcomes".
    **explainer_options
        Passed unchanged to `Explainer`, for example `background`, `threads` or `device`.

    Returns
    -------
    ConfiguredExplainer
        An object with `attribute`, `contributors`, `interactions`, `save` and `explainer`.

    Raises
    ------
    WhysoError
        If a key or value is invalid, `X` is required but missing, or a saved surrogate was fitted to another model.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> explainer = whyso.configure(lambda X: X @ [1.0, -2.0], {"type": "linear"})
    >>> explainer.attribute(np.array([[3.0, 2.0]])).values[0, :, 0]
    array([ 3., -4.])
    """
    content: object = config
    directory = Path()
    if isinstance(config, str | os.PathLike):
        content = read_config_file(Path(config))
        directory = Path(config).parent
    if isinstance(content, FittedConfiguration):
        require_same_model(content, model)
        return ConfiguredExplainer(model, content, explainer_options)

    configuration = FittedConfiguration(translate_settings(content))
    configuration = read_referenced_files(configuration, directory, X)
    configuration = ConfigurationFitter(configuration, model, X, y).fit_configuration()
    return ConfiguredExplainer(model, configuration, explainer_options)
