"""Detects that a model was refitted, in a few microseconds and without calling it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from whyso.models.libraries import detect_library, is_defined_in, is_instance_of
from whyso.models.torch_private import get_parameter_versions

_MAX_MEMBERS = 16  # of one list; a forest's list is tracked, but not the state of each of its trees
_IMMUTABLE_MODEL_PACKAGES = ("whyso", "statsmodels")  # their `fit` returns a new object


class ModelSnapshot:
    """A shallow copy of the attributes of a model and of the estimators in it.

    Fitting rebinds attributes or extends lists, so comparing each container with its copy reveals it. Python compares
    identical items without inspecting them. Probes cover the state that libraries change in place.

    With `tracks_functions`, it also covers the networks and the models that a plain function refers to.
    """

    def __init__(self, model: object, tracks_functions: bool, is_stale: bool = False) -> None:
        self._model = model
        self._tracks_functions = tracks_functions
        self._is_stale = is_stale
        self._containers: list[list[object] | dict[str, object]] = []
        self._probes: list[Callable[[], object]] = []
        self._track_model(model, visited={})
        self._copies = [container.copy() for container in self._containers]
        self._probe_results = [probe() for probe in self._probes]

    def __reduce__(self) -> tuple[type["ModelSnapshot"], tuple[object, bool, bool]]:
        return type(self), (self._model, self._tracks_functions, self.has_changed())

    def capture_current_state(self) -> "ModelSnapshot":
        """Return a snapshot of the current state of the same model."""
        return ModelSnapshot(self._model, self._tracks_functions)

    def has_changed(self) -> bool:
        """Return whether the model differs from its state when the snapshot was created."""
        try:
            if self._is_stale or self._containers != self._copies:
                return True
        except Exception:  # only objects that are not identical are compared, and arrays then raise
            return True
        return bool(self._probes) and [probe() for probe in self._probes] != self._probe_results

    def _track_model(self, model: object, visited: dict[int, object]) -> None:
        if id(model) in visited:
            return
        visited[id(model)] = model
        members: list[object] = []
        if inspect.ismethod(model):
            members = [model.__self__]
        elif self._tracks_functions and isinstance(model, FunctionType | partial):
            members = [value for value in _list_referents(model) if _is_refittable(value)]
        elif is_instance_of(model, "torch.nn", "Module"):
            if self._tracks_functions:
                self._probes.append(partial(get_parameter_versions, model))
        elif is_instance_of(model, "keras", "Model"):
            if self._tracks_functions:
                self._probes.append(partial(_hash_keras_weights, model))
        elif detect_library(model) == "catboost":
            self._track_catboost(model)
        elif detect_library(model) or _is_refittable(model):
            self._track_attributes(model)
            members = _list_members(model)
        for member in members:
            self._track_model(member, visited)

    def _track_catboost(self, model: Any) -> None:
        """Track the GUID, which each fit renews, and the tree count, scale and threshold, which other methods edit."""
        if not model.is_fitted():  # an unfitted template inside a wrapper
            return
        self._probes.append(partial(_get_catboost_guid, model))
        self._probes.append(partial(getattr, model, "tree_count_"))
        self._probes.append(model.get_scale_and_bias)
        if hasattr(model, "get_probability_threshold"):
            self._probes.append(model.get_probability_threshold)

    def _track_attributes(self, model: Any) -> None:
        """Track the model's own state, without that of the models in it."""
        attributes = getattr(model, "__dict__", {})
        library = detect_library(model)
        if library and is_defined_in(model, library):
            self._containers.append(attributes)
        else:
            self._probes.append(partial(_identify_attributes, model))
        self._containers.extend(filter(_is_member_list, attributes.values()))
        for name in ("coef_", "intercept_"):  # `partial_fit` updates these in place
            if isinstance(attributes.get(name), np.ndarray):
                self._probes.append(attributes[name].tobytes)
        if is_instance_of(model, "xgboost", "Booster"):
            self._probes.append(model.num_boosted_rounds)
        elif is_instance_of(model, "lightgbm", "Booster"):
            self._probes.append(model.current_iteration)


class _Identity:
    """Compares by identity, and keeps the value alive so that no other object can take its address."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def _is_refittable(value: object) -> bool:
    """Return whether `value` is a model that training can change in place."""
    cls = type(value)
    is_model = hasattr(cls, "fit") or hasattr(cls, "predict") or is_instance_of(value, "torch.nn", "Module")
    return is_model and not any(is_defined_in(value, package) for package in _IMMUTABLE_MODEL_PACKAGES)


def _is_member_list(value: object) -> bool:
    """Return whether `value` is a list of models or of sequences, which a fit can extend in place."""
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], list | tuple) or _is_refittable(value[0])


def _list_members(model: object) -> list[object]:
    """Return the models in the attributes of `model`."""
    members: list[object] = []
    for name, value in getattr(model, "__dict__", {}).items():
        # A wrapper's booster changes only through the wrapper, which then replaces it.
        if name != "_Booster":
            members.extend(_find_models(value))
    return members


def _find_models(value: object, max_depth: int = 2) -> Iterator[object]:
    """Yield the models in an attribute, such as a pipeline's list of (name, step)."""
    if isinstance(value, list | tuple):
        if max_depth and len(value) <= _MAX_MEMBERS:
            for item in value:
                yield from _find_models(item, max_depth - 1)
    elif _is_refittable(value):
        yield value


def _list_referents(function: "FunctionType | partial[object]") -> list[object]:
    """Return the objects in a function's globals, closure or bound arguments. A method is replaced by its instance."""
    values: list[object]
    if isinstance(function, partial):
        values = [function.func, *function.args, *function.keywords.values()]
    else:
        values = [function.__globals__.get(name) for name in function.__code__.co_names]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                values.append(cell.cell_contents)
    return [value.__self__ if inspect.ismethod(value) else value for value in values]


def _identify_attributes(model: object) -> list[_Identity]:
    """Return the identities of the attributes of a user's model.

    A user's class may count or time its calls, so a plain number is included only if its name marks it as fitted.
    """
    attributes = getattr(model, "__dict__", {}).items()
    return [_Identity(value) for name, value in attributes if name.endswith("_") or not isinstance(value, int | float)]


def _hash_keras_weights(model: Any) -> list[int]:
    return [hash(weights.tobytes()) for weights in model.get_weights()]


def _get_catboost_guid(model: Any) -> object:
    return model.get_metadata().get("model_guid")
