"""Reads a configuration file, and the files that it refers to."""

import json
import os
import re
from pathlib import Path

from whyso.core.errors import WhysoError
from whyso.data.columns import build_default_names
from whyso.data.tables import as_table
from whyso.io.decoding import read_text
from whyso.io.groups import GROUPING_KEYWORDS, resolve_groups
from whyso.results.correlations import Correlations
from whyso.storage.configuration import FittedConfiguration
from whyso.storage.files import is_saved_document, load

# Strings are matched too, so that "//" within one does not start a comment.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|//.*')


def read_config_file(path: Path) -> object:
    """Return the parsed JSON, or the loaded object if `save` wrote the file. `//` starts a comment."""
    text = _STRING_OR_COMMENT.sub(r"\1", read_text(path))
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise WhysoError(f"{str(path)!r} is not valid JSON: {error}.") from None
    return load(path) if is_saved_document(content) else content


def read_referenced_files(configuration: FittedConfiguration, directory: Path, X: object) -> FittedConfiguration:
    """Read the files that "processing" names relative to `directory`, so that their content is saved too."""
    if "processing" not in configuration.settings:
        return configuration
    processing = dict(configuration.settings["processing"])
    grouping = processing.get("grouping")
    if not grouping:
        processing.pop("grouping", None)
    elif isinstance(grouping, str | os.PathLike) and grouping not in GROUPING_KEYWORDS:
        processing["grouping"] = _read_groups(directory / grouping, X)

    covariances = processing.pop("cov_features", None)
    if isinstance(covariances, str):
        covariances = directory / covariances if covariances else None
    if covariances is not None and processing.get("learn_cov_matrix"):
        raise WhysoError("Set learn_cov_matrix or cov_features, not both.")
    correlations = None if covariances is None else Correlations.from_matrix(covariances)
    return FittedConfiguration(configuration.settings | {"processing": processing}, correlations=correlations)


def _read_groups(path: Path, X: object) -> object:
    """Return the groups in the file; or, without the column names of `X`, its absolute path to be read later."""
    absolute_path = str(path.resolve())
    if X is None:
        return absolute_path
    table = as_table(X, "The training data")
    return resolve_groups(absolute_path, table.names or build_default_names(table.width))
