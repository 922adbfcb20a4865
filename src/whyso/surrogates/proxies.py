"""The proxies: boosted trees, or a user's regressor, fitted to a model's scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from whyso.core.errors import require_choice
from whyso.data.columns import build_default_names
from whyso.data.tables import ArrayTable, Table, align_rows
from whyso.games.players import Players
from whyso.surrogates import training_data
from whyso.surrogates.base import Proxy
from whyso.surrogates.model_parameters import create_matching_regressor
from whyso.surrogates.scoring import score_table

_DEFAULT_MIN_FIDELITY = 0.8
_MIN_ROWS_PER_LEAF = 10


@dataclass(frozen=True, eq=False, repr=False)
class TreeProxy(Proxy):
    """A booster that is fitted to a model's outputs, and whose values are computed exactly.

    The results describe the proxy, and not the model itself. Create an instance with `fit`.

    Attributes
    ----------
    fidelity : float
        The R² of the proxy against the model, on held-out rows.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> proxy = whyso.surrogates.TreeProxy.fit(lambda rows: rows[:, 0], X, estimator=DecisionTreeRegressor())
    >>> proxy.fidelity > 0.9
    True
    >>> whyso.Explainer(proxy).attribute(X[:3]).values.shape
    (3, 2, 1)
    """

    @classmethod
    def fit(
        cls,
        model: object,
        X: object,
        *,
        estimator: object = None,
        output: str = "raw",
        min_fidelity: float = _DEFAULT_MIN_FIDELITY,
        categorical: Iterable[str | int] | None = None,
        seed: int = 0,
    ) -> "TreeProxy":
        """Fit a proxy to the model's outputs on `X`, and on rows that combine the cells of two rows of `X`.

        Parameters
        ----------
        model : estimator, function or path
            A model of tables that `Explainer` accepts.
        X : table-like of shape (n_rows, n_columns)
            At least 50 rows, of which 15% are held out to measure the fidelity.
        estimator : scikit-learn regressor, optional
            The regressor to clone and fit. Defaults to a `HistGradientBoostingRegressor`. A proxy whose regressor is
            not made of trees cannot be saved.
        output : {"raw", "probability"}, default "raw"
            The model output to fit to.
        min_fidelity : float, default 0.8
            The lowest acceptable R² against the model on the held-out rows.
        categorical : list of str or int, optional
            The numeric columns to treat as categories. Non-numeric columns always are.
        seed : int, default 0
            The seed of the split, of the combined rows and of the default regressor.

        Returns
        -------
        TreeProxy
            The proxy, to pass to `Explainer` as the model, with or without a background.

        Raises
        ------
        WhysoError
            If `X` has too few rows, `estimator` fails to fit, or the fidelity is below `min_fidelity`.
        """
        require_choice("output", output, ("raw", "probability"))
        data = score_table(model, X, output == "probability")
        training_indices, held_out_indices = training_data.split_rows(len(data.table), seed)
        proxy = cls._create_unfitted(data, categorical, training_indices)

        training_table = data.table.select_rows(training_indices)
        rng = training_data.create_augmentation_rng(seed)
        crossed_table = training_data.sample_crossed_rows(proxy.encoding, training_table, rng)
        training_rows = proxy.encode_table(data.table).native[training_indices]
        rows = np.vstack([training_rows, proxy.encode_table(crossed_table).native])
        targets = np.vstack([data.scores[training_indices], data.compute_scores(crossed_table)])

        if estimator is None:
            estimator = _create_booster(seed, max_iter=400, min_samples_leaf=_MIN_ROWS_PER_LEAF)
        proxy = proxy._fit_regressor(estimator, rows, targets, seed)
        return proxy._measure_fidelity(data, held_out_indices, min_fidelity)


@dataclass(frozen=True, eq=False, repr=False)
class MissingProxy(Proxy):
    """A booster that is fitted to rows with masked columns, and so predicts the expected output given the others.

    Its values are conditional, and it takes no background. The results describe the proxy, and not the model itself.
    Create an instance with `fit`.

    Attributes
    ----------
    fidelity : float
        The R² of the proxy against the model, on held-out rows without masked columns.
    uses_model_parameters : bool
        Whether the proxy was fitted with the model's own hyperparameters.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> regressor = DecisionTreeRegressor(max_depth=6, random_state=0)
    >>> proxy = whyso.surrogates.MissingProxy.fit(lambda rows: rows[:, 0], X, estimator=regressor)
    >>> whyso.Explainer(proxy).attribute(X[:3]).semantics.absence
    'conditional'
    """

    uses_model_parameters: bool = False

    absence: ClassVar[str | None] = "conditional"

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats that each result of this proxy carries."""
        if self.uses_model_parameters:
            return (*super().notes, "The proxy was fitted with the model's own parameters.")
        return super().notes

    @classmethod
    def fit(
        cls,
        model: object,
        X: object,
        y: object = None,
        *,
        estimator: object = None,
        groups: object = None,
        output: str = "raw",
        min_fidelity: float = _DEFAULT_MIN_FIDELITY,
        categorical: Iterable[str | int] | None = None,
        seed: int = 0,
    ) -> "MissingProxy":
        """Fit a proxy to the model's outputs, or to `y`, on copies of `X` in which random columns are NaN.

        Parameters
        ----------
        model : estimator, function or path
            A model of tables that `Explainer` accepts.
        X : table-like of shape (n_rows, n_columns)
            At least 50 rows, of which 15% are held out to measure the fidelity.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
            The observed outcomes, to fit to instead of the model's outputs. For a classifier they are class labels,
            and the proxy predicts probabilities.
        estimator : scikit-learn regressor or "model", optional
            The regressor to clone and fit, which must accept NaN. Defaults to a `HistGradientBoostingRegressor`.
            "model" is a regressor with the hyperparameters of an XGBoost, LightGBM or `HistGradientBoosting` estimator.
            A proxy whose regressor is not made of trees cannot be saved.
        groups : mapping, optional
            Groups of columns, as for `Explainer`. The columns of a group are masked together.
        output : {"raw", "probability"}, default "raw"
            The model output to fit to.
        min_fidelity : float, default 0.8
            The lowest acceptable R² against the model on the held-out rows.
        categorical : list of str or int, optional
            The numeric columns to treat as categories. Non-numeric columns always are.
        seed : int, default 0
            The seed of the split, of the masks and of the default regressor.

        Returns
        -------
        MissingProxy
            The proxy, to pass to `Explainer` as the model.

        Raises
        ------
        WhysoError
            If `X` has too few rows, `y` does not match the rows or the model's outputs, `estimator` fails to fit, or
            the fidelity is below `min_fidelity`.
        """
        require_choice("output", output, ("raw", "probability"))
        uses_model_parameters = isinstance(estimator, str)
        if uses_model_parameters:
            require_choice("estimator", estimator, ("model",))
            estimator = create_matching_regressor(model, seed)
        data = score_table(model, X, output == "probability" or y is not None)
        training_indices, held_out_indices = training_data.split_rows(len(data.table), seed)
        proxy = cls._create_unfitted(data, categorical, training_indices)

        column_names = data.table.names or build_default_names(data.table.width)
        players, column_to_player = Players(column_names).apply_groups(groups)
        copy_count = training_data.count_masked_copies(len(training_indices))
        row_indices = np.tile(training_indices, copy_count)
        rows = proxy.encode_table(data.table).native[row_indices]
        rng = training_data.create_augmentation_rng(seed)
        training_data.mask_random_players(rows, column_to_player, len(players), rng)
        targets = data.scores if y is None else training_data.encode_outcomes(align_rows(y, X, "y"), data)

        if estimator is None:
            min_samples_leaf = _MIN_ROWS_PER_LEAF * copy_count
            estimator = _create_booster(seed, max_iter=300, min_samples_leaf=min_samples_leaf, max_features=0.5)
        proxy = proxy._fit_regressor(estimator, rows, targets[row_indices], seed)
        proxy = replace(proxy, uses_model_parameters=uses_model_parameters)
        return proxy._measure_fidelity(data, held_out_indices, min_fidelity)

    def encode_background(self, data: object) -> Table:
        """Return a single row of NaN, which marks every column as absent."""
        return ArrayTable(np.full((1, len(self.encoding.column_encodings)), np.nan), None)


def _create_booster(seed: int, max_iter: int, min_samples_leaf: int, max_features: float = 1.0) -> object:
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(
        max_iter=max_iter,
        max_leaf_nodes=31,
        min_samples_leaf=min_samples_leaf,
        max_features=max_features,
        early_stopping=False,
        random_state=seed,
    )
