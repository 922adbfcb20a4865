"""Translates Medial's spelling of a configuration to the settings of `FittedConfiguration`."""

from collections.abc import Mapping
from typing import Any

from whyso.core.errors import WhysoError, require_choice
from whyso.storage.configuration import parse_number

_SECTIONS = ("filters", "processing")
_RENAMED_KEYS = {
    "pp_type": "type",
    "no_relearn": "use_model",
    "fraction": "share",
    "chosenThreshold": "threshold",
    "thresholdQ": "quantile",
    "gen_type": "masker",
}
_MASKERS_BY_GENERATOR = {"GIBBS": "gibbs", "GAN": "gan"}
# These name Medial's output, control its log, or belong to an option that is refused. No value depends on them.
_IGNORED_KEYS = ("attr_name", "verbose", "verbose_learn", "mutual_inf_bin_setting")

# Each option that whyso lacks: the value that switches it off, if there is one, and what to use instead.
_PROXY_REMEDY = "Pass estimator to the fit method of a proxy in whyso.surrogates."
_SAMPLER_REMEDY = "whyso fits its own sampler. For other settings, pass a masker from whyso.maskers to Explainer."
_UNSUPPORTED_KEYS = {
    "use_mutual_information": (0, "Pass a matrix of normalized mutual information as cov_features."),
    "normalize_vals": (0, "Divide each row's values by the sum of their magnitudes."),
    "keep_b0": (0, "The prior score is the attribution's base."),
    "store_as_json": (0, "Save the attribution, or use --json on the command line."),
    "use_minimal_set": (0, "Use Explainer.reason."),
    "numClusters": (-1, "Pass a sample of the training rows as X."),
    "missing_value": (None, "Encode missing cells as NaN."),
    "generator_args": (None, _SAMPLER_REMEDY),
    "sampling_args": (None, _SAMPLER_REMEDY),
    "proxy_model_type": (None, _PROXY_REMEDY),
    "proxy_model_init": (None, _PROXY_REMEDY),
    "predictor_type": (None, _PROXY_REMEDY),
    "predictor_args": (None, _PROXY_REMEDY),
}


def translate_settings(config: Any) -> Any:
    """Return `config` with whyso's keys, and its parameter strings parsed. `FittedConfiguration` validates the rest."""
    if isinstance(config, Mapping) and config.keys() == {"post_processors"}:
        config = _select_post_processor(config["post_processors"])
    if not isinstance(config, Mapping):
        return config

    settings = _translate_keys(config)
    require_choice("action_type", settings.pop("action_type", "post_processor"), ("post_processor",))
    for name in _SECTIONS:
        if isinstance(settings.get(name), str):
            settings[name] = _parse_parameter_string(name, settings[name])
        if isinstance(settings.get(name), Mapping):
            settings[name] = _translate_keys(settings[name])
    return settings


def _select_post_processor(post_processors: object) -> object:
    if not isinstance(post_processors, list) or len(post_processors) != 1:
        raise WhysoError(f"post_processors must be a list of exactly 1 explainer; got {post_processors!r}.")
    return post_processors[0]


def _translate_keys(section: Mapping[str, object]) -> dict[str, Any]:
    settings = {}
    for key, value in section.items():
        if key in _UNSUPPORTED_KEYS:
            _require_disabled(key, value)
        elif key in _RENAMED_KEYS:
            new_key = _RENAMED_KEYS[key]
            if new_key in section:
                raise WhysoError(f"Set {key} or {new_key}, not both.")
            settings[new_key] = _translate_value(key, value)
        elif key not in _IGNORED_KEYS:
            settings[key] = value
    return settings


def _require_disabled(key: str, value: object) -> None:
    disabled_value, remedy = _UNSUPPORTED_KEYS[key]
    if disabled_value is None or parse_number(key, value) != disabled_value:
        raise WhysoError(f"Medial's option {key} is not supported; got {value!r}. {remedy}")


def _translate_value(key: str, value: object) -> object:
    if key == "thresholdQ":  # the fraction of the scores that lie above the threshold
        upper_fraction = parse_number(key, value)
        if not 0 < upper_fraction < 1:
            raise WhysoError(f"thresholdQ must lie strictly between 0 and 1; got {value!r}.")
        return 1 - upper_fraction
    if key == "gen_type":
        generator = str(value).upper()
        require_choice(key, generator, _MASKERS_BY_GENERATOR)
        return _MASKERS_BY_GENERATOR[generator]
    return value


def _parse_parameter_string(name: str, text: str) -> dict[str, str]:
    """Return the entries of "{key=value;key={...}}", the section `name`. The outer braces are optional."""
    parameters = {}
    for entry in _split_entries(name, _strip_braces(text)):
        key, separator, value = entry.partition("=")
        key = key.strip()
        if not separator or not key:
            raise WhysoError(f"{name!r} must have the form '{{key=value;key=value}}'; got {entry!r} in {text!r}.")
        if key in parameters:
            raise WhysoError(f"{name!r} sets {key} twice; got {text!r}.")
        parameters[key] = _strip_braces(value)
    return parameters


def _strip_braces(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text.startswith("{") and text.endswith("}") else text


def _split_entries(name: str, text: str) -> list[str]:
    """Split `text` at the semicolons outside braces, and drop blank entries."""
    entries = []
    pieces = []
    depth = 0
    for piece in text.split(";"):
        pieces.append(piece)
        depth += piece.count("{") - piece.count("}")
        if depth == 0:
            entries.append(";".join(pieces))
            pieces = []
    if depth:
        raise WhysoError(f"{name!r} has unbalanced braces; got {text!r}.")
    return [entry for entry in entries if entry.strip()]
