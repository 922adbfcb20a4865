"""Recognizes the classes of other libraries without importing those libraries."""

import sys

BOOSTER_LIBRARIES = ("xgboost", "lightgbm", "catboost")
LIBRARIES = (*BOOSTER_LIBRARIES, "sklearn")  # scikit-learn is last, because the boosters' wrappers extend it


def is_instance_of(value: object, module_name: str, class_name: str) -> bool:
    """Return `isinstance` for a class given by name. No instance can exist unless its module is already imported."""
    cls = getattr(sys.modules.get(module_name), class_name, None)
    return cls is not None and isinstance(value, cls)


def is_defined_in(value: object, package: str) -> bool:
    """Return whether a module in `package` defines the exact class of `value`. A user's subclass does not count."""
    return type(value).__module__.startswith(f"{package}.")


def get_class_name(value: object, package: str | None = None) -> str:
    """Return the name of the exact class of `value`, or "" if `package` is given and does not define that class.

    Use this instead of `is_instance_of` where a subclass could change the behaviour that whyso relies on.
    """
    if package is not None and not is_defined_in(value, package):
        return ""
    return type(value).__name__


def detect_library(model: object) -> str | None:
    """Return the first of `LIBRARIES` that defines the class of `model` or one of its bases, or None."""
    packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    return next((library for library in LIBRARIES if library in packages), None)
