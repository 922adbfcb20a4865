"""Creates a regressor with the hyperparameters of a fitted booster."""

import sys
from typing import Any, NamedTuple

from whyso.core.errors import WhysoError
from whyso.models.libraries import is_instance_of


class _BoosterFamily(NamedTuple):
    """The estimators `<prefix>Regressor` and `<prefix>Classifier` of a module.

    `parameter_names` are those that shape the trees. The objective, class weights and constraints on columns do not
    apply to a regression on encoded, masked columns. `fixed_parameters` are set for every proxy.
    """

    module_name: str
    prefix: str
    parameter_names: str
    fixed_parameters: dict[str, object]


_FAMILIES = (
    _BoosterFamily(
        "xgboost",
        "XGB",
        "n_estimators learning_rate eta max_depth max_leaves grow_policy tree_method max_bin num_parallel_tree "
        "min_child_weight gamma reg_alpha reg_lambda subsample colsample_bytree colsample_bylevel colsample_bynode "
        "n_jobs",
        {},
    ),
    _BoosterFamily(
        "lightgbm",
        "LGBM",
        "boosting_type n_estimators num_iterations learning_rate max_depth num_leaves max_bin min_child_samples "
        "min_data_in_leaf min_child_weight min_split_gain reg_alpha reg_lambda lambda_l1 lambda_l2 subsample "
        "subsample_freq bagging_fraction bagging_freq colsample_bytree feature_fraction n_jobs",
        {"verbose": -1, "deterministic": True, "force_row_wise": True},
    ),
    _BoosterFamily(
        "sklearn.ensemble",
        "HistGradientBoosting",
        "max_iter learning_rate max_depth max_leaf_nodes max_bins min_samples_leaf l2_regularization max_features",
        {"early_stopping": False},  # its validation rows would be copies of training rows
    ),
)


def create_matching_regressor(model: Any, seed: int) -> object:
    """Return an unfitted regressor with the library and hyperparameters of `model`, or of a pipeline's last step."""
    while is_instance_of(model, "sklearn.pipeline", "Pipeline"):
        model = model[-1]
    for family in _FAMILIES:
        regressor_name = f"{family.prefix}Regressor"
        classifier_name = f"{family.prefix}Classifier"
        if any(is_instance_of(model, family.module_name, name) for name in (regressor_name, classifier_name)):
            parameter_names = family.parameter_names.split()
            parameters = {name: value for name, value in model.get_params().items() if name in parameter_names}
            regressor_class = getattr(sys.modules[family.module_name], regressor_name)
            return regressor_class(**parameters, **family.fixed_parameters, random_state=seed)
    raise WhysoError(
        "A proxy can take the model's parameters only from an XGBoost, LightGBM or HistGradientBoosting regressor or "
        f"classifier; got a {type(model).__name__}."
    )
