"""Detects the format of a saved model, and reports the damage that its reader finds."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from whyso.core.errors import WhysoError
from whyso.trees.ensemble import Ensemble
from whyso.trees.readers import catboost, lightgbm, ubjson, xgboost, xgboost_dump

FileFormat = Literal["cbm", "ubj", "text", "json"]

_LIGHTGBM_HEADER_BYTES = 1000
_JSON_PREFIX_BYTES = 64  # within which the first object of a JSON model begins
_PICKLE_MAGIC = b"\x80"
_MAX_PATH_CHARACTERS = 200  # in a message; a user may pass a model's text instead of its path
_PARSING_ERRORS = (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, RecursionError, struct.error)


@contextmanager
def translate_parsing_errors(source_name: str) -> Iterator[None]:
    """Raise the built-in exceptions of a reader as a `WhysoError` that reports `source_name` as damaged."""
    try:
        with np.errstate(all="ignore"):  # non-finite values are rejected later
            yield
    except MemoryError:
        raise WhysoError(f"{source_name} is damaged, or too large for memory.") from None
    except KeyError as error:
        raise WhysoError(f"{source_name} is cut short or damaged: it has no {error}.") from error
    except _PARSING_ERRORS as error:
        raise WhysoError(f"{source_name} is cut short or damaged: {error}.") from error


def detect_file_format(content: bytes) -> FileFormat | None:
    """Return the format of a saved booster from the first bytes of its `content`, or None if it is not one."""
    if content.startswith(b"CBM1"):
        return "cbm"
    if content.startswith(b"{L"):
        return "ubj"
    if b"max_feature_idx=" in content[:_LIGHTGBM_HEADER_BYTES]:
        return "text"
    if b"{" in content[:_JSON_PREFIX_BYTES] and not content.startswith(_PICKLE_MAGIC):
        return "json"
    return None


def read_model_bytes(path: Path) -> bytes:
    """Return the content of a model file, or raise a `WhysoError` that names the path."""
    try:
        return path.read_bytes()
    except OSError as error:
        shortened_path = str(path)[:_MAX_PATH_CHARACTERS]
        raise WhysoError(f"Cannot read the model file {shortened_path!r}: {error.strerror}.") from error


def read_file(path: Path) -> Ensemble:
    """Read a saved XGBoost, LightGBM or CatBoost model."""
    content = read_model_bytes(path)
    with translate_parsing_errors(f"The model file {str(path)!r}"):
        match detect_file_format(content):
            case "cbm":
                return catboost.read_binary(content)
            case "ubj":
                return read_document(ubjson.parse_document(content))
            case "text":
                return lightgbm.read_text(content.decode("utf-8-sig"))
            case "json":
                return read_document(json.loads(content))
    raise WhysoError(
        f"{str(path)!r} is not a model file that whyso knows. "
        "Expected XGBoost's JSON or UBJ, LightGBM's text or JSON, or CatBoost's CBM or JSON."
    )


def read_document(document: dict[str, Any] | list[Any]) -> Ensemble:
    """Read a parsed JSON model or dump, whose top-level keys identify its library."""
    if isinstance(document, list):
        return xgboost_dump.read_dump(document)
    if "learner" in document:
        return xgboost.read_document(document, stops_at_best_iteration=True)
    if "tree_info" in document:
        return lightgbm.read_dump(document)
    if "features_info" in document:
        return catboost.read_document(document)
    raise WhysoError("This JSON is not an XGBoost, LightGBM or CatBoost model.")
