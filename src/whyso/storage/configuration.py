"""The saved form of a configuration, and the validation of its settings. The keys follow Medial's explainers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError, format_items, require_choice, require_count
from whyso.data.tables import Table
from whyso.results.base import Saveable
from whyso.results.contributors import Filters
from whyso.results.correlations import Correlations

_SAMPLING_KEYS = ("masker", "budget", "n_masks", "precision", "output")
_KEYS_BY_TYPE = {
    "tree_shap": ("approximate", "interaction_shap", "min_fidelity"),
    "shapley": _SAMPLING_KEYS,
    "lime_shap": _SAMPLING_KEYS,
    "missing_shap": ("use_model", "use_model_parameters", "use_outcomes", "min_fidelity", "output"),
    "linear": ("output",),
    "knn": ("threshold", "quantile", "share", "ratio"),
}
_KEYS_BY_SECTION = {
    "filters": ("max_count", "sum_ratio", "sort_mode"),
    "processing": (
        "learn_cov_matrix",
        "cov_features",
        "group_by_sum",
        "grouping",
        "greedy_subtraction",
        "iterative",
        "iteration_cnt",
        "use_max_cov",
        "zero_missing",
    ),
}
_COMMON_KEYS = ("type", "seed", "categorical")
_BOOLEAN_KEYS = (
    "approximate",
    "interaction_shap",
    "use_model",
    "use_model_parameters",
    "use_outcomes",
    "ratio",
    "learn_cov_matrix",
    "group_by_sum",
    "greedy_subtraction",
    "iterative",
    "use_max_cov",
    "zero_missing",
)
_NON_NUMERIC_KEYS = ("type", "categorical", "masker", "output", "cov_features", "grouping", *_KEYS_BY_SECTION)
_MIN_COUNTS = {"max_count": 0, "iteration_cnt": 0, "n_masks": 1}
_MAX_LISTED_KEYS = 20

# A key that is switched on needs each of its `_REQUIRED_KEYS`, and none of its `_EXCLUDED_KEYS`.
_CORRELATIONS = "learn_cov_matrix or cov_features"
_REQUIRED_KEYS = {
    "iteration_cnt": ("iterative",),
    "use_max_cov": ("iterative", _CORRELATIONS),
    "greedy_subtraction": ("grouping", "group_by_sum", _CORRELATIONS),
}
_EXCLUDED_KEYS = {
    "interaction_shap": ("approximate", "iterative", "zero_missing", _CORRELATIONS),
    "iterative": ("approximate", "greedy_subtraction"),
    "n_masks": ("budget",),
    "use_model_parameters": ("use_model",),
    "ratio": ("group_by_sum", "zero_missing", _CORRELATIONS),
}


@dataclass(frozen=True, eq=False)
class FittedConfiguration(Saveable):
    """Validated settings, with everything that was fitted for them.

    Attributes
    ----------
    settings : dict
        The user's configuration, with numbers parsed.
    learned : masker, surrogate or None
        The fitted conditional masker or surrogate.
    correlations : Correlations or None
        The correlations over which values are spread.
    sample : Table or None
        A few training rows, if `learned` is a surrogate.
    scores : ndarray of shape (n_sample_rows, n_outputs) or None
        The model's output on `sample`, by which a different model is detected after loading.
    """

    settings: dict[str, Any]
    learned: object = None
    correlations: Correlations | None = None
    sample: Table | None = None
    scores: Floats | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", _validate_settings(self.settings))
        self.build_filters()  # validates their ranges
        self._validate_combinations()

    @property
    def player_groups(self) -> Any:
        """The groups that act as single players. None if there are none, or if their values are summed instead."""
        return None if self.get_setting("group_by_sum") else self.get_setting("grouping")

    @property
    def summed_groups(self) -> Any:
        """The groups whose members' values are summed, or None."""
        return self.get_setting("grouping") if self.get_setting("group_by_sum") else None

    def get_setting(self, key: str, default: object = None) -> Any:
        """Return the value of `key`, from the top level or from the section that defines it."""
        for section, section_keys in _KEYS_BY_SECTION.items():
            if key in section_keys:
                return self.settings.get(section, {}).get(key, default)
        return self.settings.get(key, default)

    def select_settings(self, *keys: str) -> dict[str, Any]:
        """Return those of the top-level `keys` that are set, as keyword arguments."""
        return {key: self.settings[key] for key in keys if key in self.settings}

    def build_filters(self) -> Filters:
        """Return the "filters" section as filters for `Attribution.contributors`."""
        return Filters(
            max_count=self.get_setting("max_count") or None,  # 0 is no limit
            sum_ratio=self.get_setting("sum_ratio", 1),
            sign=self.get_setting("sort_mode", 0),
        )

    def _is_enabled(self, key: str) -> bool:
        if key != _CORRELATIONS:
            return bool(self.get_setting(key))
        covariances = self.get_setting("cov_features")
        has_covariances = bool(covariances) if isinstance(covariances, str) else covariances is not None
        return has_covariances or self.correlations is not None or self._is_enabled("learn_cov_matrix")

    def _validate_combinations(self) -> None:
        explainer_type = self.get_setting("type")
        if self._is_enabled("iterative") and explainer_type != "tree_shap":
            raise WhysoError(f"iterative requires the type 'tree_shap'; got {explainer_type!r}.")
        for key in filter(self._is_enabled, _REQUIRED_KEYS):
            for required_key in _REQUIRED_KEYS[key]:
                if not self._is_enabled(required_key):
                    raise WhysoError(f"{key} requires {required_key}.")
        for key in filter(self._is_enabled, _EXCLUDED_KEYS):
            for excluded_key in _EXCLUDED_KEYS[key]:
                if self._is_enabled(excluded_key):
                    raise WhysoError(f"{key} cannot be combined with {excluded_key}.")


def _validate_settings(config: object) -> dict[str, Any]:
    """Return a copy of `config` with numbers parsed. Raise `WhysoError` for an unknown key or an invalid value."""
    if not isinstance(config, Mapping) or "type" not in config:
        raise WhysoError(
            f"A configuration must be a JSON object with a 'type' or 'pp_type', one of {format_items(_KEYS_BY_TYPE)}."
        )
    explainer_type = config["type"]
    require_choice("type", explainer_type, _KEYS_BY_TYPE)

    top_level_keys = (*_COMMON_KEYS, *_KEYS_BY_TYPE[explainer_type], *_KEYS_BY_SECTION)
    settings = _parse_section(config, explainer_type, top_level_keys)
    for name, section_keys in _KEYS_BY_SECTION.items():
        if name in config:
            settings[name] = _parse_section(config[name], name, section_keys)
    return settings


def _parse_section(section: object, name: str, valid_keys: Sequence[str]) -> dict[str, object]:
    if not isinstance(section, Mapping):
        raise WhysoError(
            f"{name!r} must be a JSON object, with keys among {format_items(valid_keys)}; got {section!r}."
        )
    unknown_keys = [key for key in section if key not in valid_keys]
    if unknown_keys:
        choices = format_items(valid_keys, _MAX_LISTED_KEYS)
        raise WhysoError(f"There is no key {format_items(unknown_keys)} for {name!r}. Choose from {choices}.")
    return {key: value if key in _NON_NUMERIC_KEYS else parse_number(key, value) for key, value in section.items()}


def parse_number(key: str, value: Any) -> float:
    """Return `value` as an int if possible, or else as a float. Medial's configurations often quote numbers."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if key in _BOOLEAN_KEYS and number not in (0, 1):
        raise WhysoError(f"{key} must be true or false, or 1 or 0; got {value!r}.")
    if math.isnan(number):
        raise WhysoError(f"{key} must be a number; got {value!r}.")
    if number.is_integer():
        number = int(number)
    return require_count(key, number, _MIN_COUNTS[key]) if key in _MIN_COUNTS else number
