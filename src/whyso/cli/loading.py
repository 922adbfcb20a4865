"""Loads the model that a command's MODEL argument names."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from whyso.core.errors import UnsupportedStructureError, WhysoError
from whyso.dispatch.schema import infer_model_schema
from whyso.io.expected_schema import ExpectedSchema

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")
_WHYSO_FILE_PREFIX = re.compile(rb'\W*format"\s*:\s*"whyso"')
_PREFIX_BYTES = 64


class LoadedModel(NamedTuple):
    """A model, the columns that it expects, and whether it is a sum of trees."""

    model: object
    expected: ExpectedSchema
    has_trees: bool


def load_model(name: str, trust_pickle: bool, id_columns: Sequence[str]) -> LoadedModel:
    """Load the file or `module:attribute` that `name` refers to. A booster's file is parsed only once."""
    from whyso.adapters import select_adapter
    from whyso.adapters.boosters import load_booster
    from whyso.frameworks.detection import wrap_framework_model
    from whyso.results.base import Saveable
    from whyso.trees import read

    model = import_object(name) if is_import_path(name) else _load_file(name, trust_pickle)
    model = wrap_framework_model(model)
    try:
        ensemble = read(model)
    except UnsupportedStructureError:
        if isinstance(model, Path):
            model = load_booster(model)
        columns = None if isinstance(model, Saveable) else select_adapter(model).columns
        return LoadedModel(model, infer_model_schema(model, None, columns, id_columns), has_trees=False)
    expected = infer_model_schema(model, ensemble, None, id_columns)
    return LoadedModel(ensemble if isinstance(model, Path) else model, expected, has_trees=True)


def is_import_path(name: str) -> bool:
    """Return whether `name` has the form `module:attribute`, and is not an existing file."""
    return not Path(name).exists() and bool(_IMPORT_PATH.fullmatch(name))


def import_object(import_path: str) -> object:
    """Return the object at `module:attribute`. The module may be in the current directory."""
    module_name, attribute_path = import_path.split(":")
    sys.path.append("")
    try:
        return reduce(getattr, attribute_path.split("."), import_module(module_name))
    except (ImportError, AttributeError) as error:
        raise WhysoError(f"Cannot load {import_path}: {error}.") from error


def _load_file(name: str, trust_pickle: bool) -> object:
    """Return the deserialized model, or the path itself if it is a booster's own file."""
    path = Path(name)
    suffix = path.suffix.lower()
    if suffix in _PICKLE_SUFFIXES and not trust_pickle:
        raise WhysoError(f"{name!r} is a pickle, which can run any code. Pass --trust-pickle if you made it.")
    if suffix == ".npz" or _is_whyso_file(path):
        from whyso.storage import load

        return load(path)
    try:
        if suffix in _PICKLE_SUFFIXES:
            import joblib

            return joblib.load(path)
        if suffix == ".skops":
            import skops.io

            trusted_types = skops.io.get_untrusted_types(file=path) if trust_pickle else None
            return skops.io.load(path, trusted=trusted_types)
    except Exception as error:
        raise WhysoError(f"Cannot load {name!r}: {error}") from error
    return path


def _is_whyso_file(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_WHYSO_FILE_PREFIX.match(file.read(_PREFIX_BYTES)))
    return False
