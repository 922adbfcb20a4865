"""Prints results as text or as plain JSON, and writes them to files."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from whyso.data.tables import Table, as_table
from whyso.io.writing import write_table
from whyso.results.attribution import Attribution
from whyso.results.base import Saveable
from whyso.results.interactions import Interactions
from whyso.results.many import Many
from whyso.results.reasons import Contrast, Reason


def print_result(result: object, as_json: bool) -> None:
    """Print `result` as text, or as one line of JSON."""
    print(json.dumps(convert_to_json(result), allow_nan=False) if as_json else result)


def print_written_path(path: Path, as_json: bool, prefix: str = "") -> None:
    """Print that `path` was written. As text, `prefix` comes first."""
    print_result({"wrote": str(path)} if as_json else f"{prefix}Wrote {path}.", as_json)


def is_table_path(path: Path) -> bool:
    """Return whether `--out` asks for a table, and not for a saved result."""
    return path.suffix.lower() != ".json"


def output_result(result: Saveable, path: Path | None, as_json: bool, row_offset: int = 0) -> None:
    """Print `result`, and write it to `path` if there is one. A table's row numbers start at `row_offset`."""
    if path is None:
        print_result(result, as_json)
        return
    if is_table_path(path):
        assert isinstance(result, Many | Interactions)
        columns = result.to_columns(exported=True)
        write_table(path, [columns | {"row": columns["row"] + row_offset}])
    else:
        result.save(path)
    print_written_path(path, as_json, f"{result}\n")


def convert_to_json(value: Any) -> object:
    """Return `value` in JSON's types, with None for a missing or infinite number."""
    if isinstance(value, Attribution | Interactions | Reason | Contrast):
        return convert_to_json(get_result_fields(value))
    if isinstance(value, np.ndarray | np.generic):
        is_finite = value.dtype.kind in "biuf" and np.isfinite(value).all()
        return value.tolist() if is_finite else convert_to_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Many):
        return list(map(convert_to_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Table) or hasattr(value, "shape"):  # one row, such as a witness
        table = as_table(value)
        cells = table.get_row(0)
        return convert_to_json(dict(zip(table.names, cells)) if table.names else cells)
    return value if isinstance(value, str | int | None) else str(value)


def get_result_fields(result: Attribution | Interactions | Reason | Contrast) -> dict[str, object]:
    """Return the fields of `result` that `--json` prints."""
    if isinstance(result, Attribution):
        return _get_attribution_fields(result)
    if isinstance(result, Interactions):
        return {
            "attribution": result.attribution,
            "pairs": result.pairs,
            "values": result.values,
            "stderr": result.stderr,
        }
    fields: dict[str, object] = {
        "prediction": result.prediction,
        "interval": result.interval,
        "holds_for": result.holds_for,
        "minimality": result.minimality,
        "conditions": result.conditions,
        "notes": result.notes,
    }
    if isinstance(result, Reason):
        return fields | {"kept": result.names, "pruned": result.pruned}
    return fields | {
        "changed": result.names,
        "found": result.found,
        "impossible": result.impossible,
        "outcome": result.outcome,
        "witness": result.witness,
    }


def _get_attribution_fields(result: Attribution) -> dict[str, object]:
    fields: dict[str, object] = {
        "summary": result.summary,
        "exact": result.exact,
        "converged": result.converged,
        "semantics": asdict(result.semantics),
    }
    if result.ids and result.ids.names:
        fields["ids"] = {name: result.ids.get_column(index) for index, name in enumerate(result.ids.names)}
    fields |= {
        "players": result.players,
        "outputs": result.outputs,
        "values": result.values,
        "base": result.base,
        "prediction": result.prediction,
    }
    if not result.exact:
        fields["stderr"] = result.stderr
    return fields
