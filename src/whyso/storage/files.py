"""The two file formats: JSON, and Parquet with a table that any tool reads and the JSON in its metadata."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError
from whyso.io.decoding import read_text
from whyso.io.reading import TableFile
from whyso.io.writing import require_output_path, write_atomically, write_table
from whyso.results.attribution import Attribution
from whyso.results.base import Saveable
from whyso.results.cohorts import Cohorts
from whyso.results.interactions import Interactions
from whyso.results.many import Many
from whyso.results.reasons import Contrast, Reason, Reasons, Verdict
from whyso.storage.checks import validate_object
from whyso.storage.reader import Reader
from whyso.storage.registry import RESULT_FILE
from whyso.storage.writer import Writer

FORMAT_NAME = "whyso"
FORMAT_VERSION = 1
MAX_PARQUET_COLUMNS = 50_000
MAX_PARQUET_METADATA_BYTES = 90_000_000  # other readers refuse more

_METADATA_KEY = "whyso"
_MAX_CAUSE_LENGTH = 200
# What damaged content can raise while it is rebuilt and validated.
_CORRUPTION_ERRORS = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, RecursionError, MemoryError)


def save(value: Saveable, path: str | os.PathLike[str]) -> None:
    """Write `value` atomically, in the format that the suffix of `path` names. See `Saveable.save`."""
    path = Path(path)
    require_output_path(path, (".json", ".parquet"))
    if path.suffix.lower() == ".json":
        _save_json(value, path)
    else:
        _save_parquet(value, path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save` wrote. The content is validated, and is never executed.

    Parameters
    ----------
    path : str or path-like
        A `.json` or `.parquet` file, or the `.npz` file of a `whyso.hmil` model.

    Returns
    -------
    object
        The saved result, masker, surrogate, configuration or model.

    Raises
    ------
    WhysoError
        If the file is damaged, was not written by whyso, has a newer format, or needs a library that is not installed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np, whyso
    >>> attribution = whyso.Explainer(lambda X: X.sum(1), np.zeros((1, 2))).attribute([[3.0, 2.0]])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "values.json")
    ...     attribution.save(path)
    ...     whyso.load(path).importance()
    array([3., 2.])
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".npz":
        from whyso import hmil

        return hmil.load(path)

    if suffix == ".parquet":
        table_file = TableFile(path)
        text = table_file.get_metadata(_METADATA_KEY) or "null"
    else:
        table_file = None
        text = read_text(path)
    try:
        return _parse_document(text, table_file, path)
    except _CORRUPTION_ERRORS as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:_MAX_CAUSE_LENGTH]
        raise WhysoError(f"{str(path)!r} is cut short or damaged: {cause}.") from error


def is_saved_document(document: object) -> bool:
    """Return whether parsed JSON has the header that `save` writes."""
    return isinstance(document, dict) and document.get("format") == FORMAT_NAME


def _save_json(value: Saveable, path: Path) -> None:
    document = _serialize_document(value, Writer())
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(document, "ascii")


def _save_parquet(value: Saveable, path: Path) -> None:
    attribution = value.attribution if isinstance(value, Interactions) else value
    writer = Writer.from_attribution(attribution) if isinstance(attribution, Attribution) else Writer()
    document = _serialize_document(value, writer)
    columns = writer.columns or _build_summary_columns(value)
    if len(columns) > MAX_PARQUET_COLUMNS or len(document) > MAX_PARQUET_METADATA_BYTES:
        raise WhysoError(
            f"This result is too wide for Parquet, which takes at most {MAX_PARQUET_COLUMNS:,} columns and "
            f"{MAX_PARQUET_METADATA_BYTES:,} bytes of metadata; got {len(columns):,} and {len(document):,}. Use .json."
        )
    write_table(path, [columns], {_METADATA_KEY: document})


def _serialize_document(value: Saveable, writer: Writer) -> str:
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "kind": RESULT_FILE.find_tag(type(value))}
    try:
        document = {**header, "content": writer.serialize_value(value)}
        return json.dumps(document, allow_nan=False, separators=(",", ":"))
    except RecursionError:
        raise WhysoError("This object is nested too deeply to be saved.") from None


def _build_summary_columns(value: Saveable) -> dict[str, Array]:
    """Return the Parquet table of a result that is entirely in the metadata. `load` does not use it."""
    if isinstance(value, Verdict):
        return {"holds": np.array([str(value.holds)])}
    if isinstance(value, Cohorts | Many):
        return value.to_columns()
    if isinstance(value, Reasons):
        return Many(value.results).to_columns()
    if isinstance(value, Reason):
        return Many([value]).to_columns()
    if isinstance(value, Contrast):
        return Many([value]).to_columns()
    raise WhysoError(f"A {type(value).__name__} is not a result, so it has no Parquet form. Save it as .json.")


def _parse_document(text: str, table_file: TableFile | None, path: Path) -> object:
    document = json.loads(text)
    if not is_saved_document(document):
        raise WhysoError(f"{str(path)!r} was not written by whyso's save().")
    version = document["version"]
    if version > FORMAT_VERSION:
        raise WhysoError(
            f"{str(path)!r} was saved by a newer whyso, in format {version}. This one reads up to {FORMAT_VERSION}."
        )

    table = None if table_file is None else table_file.read_all()
    value: object = Reader(table).deserialize_value(document["content"])
    if RESULT_FILE.find_tag(type(value)) != document["kind"] or version != FORMAT_VERSION:
        raise ValueError("its header does not match its content")
    with np.errstate(all="raise", under="ignore"):
        validate_object(value)
    return value
