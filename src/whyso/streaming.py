"""Explains a table one chunk at a time, and passes some of its columns through as ids."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from whyso.core.errors import WhysoError, format_items, require_choice
from whyso.core.workers import Workers
from whyso.data.tables import Table, as_table
from whyso.dispatch.context import Context
from whyso.dispatch.schema import infer_context_schema
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.reading import TableFile
from whyso.io.text_table import TextFormat
from whyso.io.writing import require_output_path, write_table
from whyso.results.attribution import Attribution
from whyso.results.interactions import Interactions
from whyso.results.many import Many

ChunkResult = Attribution | Interactions | Many[Any]

# The `Explainer` method that answers each verb for a table.
METHOD_NAMES = {
    "attribute": "attribute",
    "interactions": "interactions",
    "reason": "reason_each",
    "contrast": "contrast_each",
}
_PER_ROW_OPTIONS = ("y", "base_margin")
_MAX_RESULT_CELLS = 1 << 22  # in the values of one chunk
_MAX_RESULT_OBJECTS = 2048  # reasons or contrasts in one chunk


@dataclass(frozen=True, eq=False)
class ChunkTask:
    """Calls the method of `explainer` for `verb` on each chunk.

    `explainer` is an `Explainer` or a configured one, and `context` is its context. `has_pair_players`
    is whether its `attribute` has a player for each pair of columns.
    """

    explainer: object
    context: Context
    verb: str
    schema: ExpectedSchema
    options: Mapping[str, object] = field(default_factory=dict)
    has_pair_players: bool = False

    def __post_init__(self) -> None:
        require_choice("verb", self.verb, METHOD_NAMES)
        if names := [name for name in _PER_ROW_OPTIONS if name in self.options]:
            raise WhysoError(f"{format_items(names)} has a value for each row, so it cannot go with every chunk.")

    def __call__(self, chunk: object) -> ChunkResult:
        """Return the result for `chunk`, with its pass-through columns as ids."""
        table = as_table(chunk)
        ids = select_named_columns(table, self.schema.passthrough_columns) if self.schema.passthrough_columns else None
        result = self.explain_table(drop_passthrough_columns(table, self.schema))
        return result if ids is None else result.with_ids(ids)

    def explain_table(self, table: object) -> ChunkResult:
        """Return the result for a table that has only the columns to explain."""
        explain: Callable[..., ChunkResult] = getattr(self.explainer, METHOD_NAMES[self.verb])
        return explain(table, **self.options)

    def iterate_chunks(self, file: TableFile) -> Iterator[Table]:
        """Yield the chunks of `file`, with fewer rows where each row has a large result."""
        if self.verb in ("reason", "contrast"):
            return file.iterate_chunks(_MAX_RESULT_OBJECTS)
        outputs = self.context.find_known_outputs()
        cells_per_row = file.width * (len(outputs.names) if outputs else 1)
        if self.verb == "interactions" or self.has_pair_players:  # each pair becomes a line of several cells
            cells_per_row *= 2 * file.width
        return file.iterate_chunks(_MAX_RESULT_CELLS // cells_per_row)


def select_named_columns(table: Table, names: Sequence[str]) -> Table:
    """Return the columns of `table` with these names, in their order."""
    table_names = table.names or ()
    if missing_columns := [name for name in names if name not in table_names]:
        raise WhysoError(f"The data has no column {format_items(missing_columns)}.")
    return table.select_columns(np.array([table_names.index(name) for name in names]))


def drop_passthrough_columns(table: Table, schema: ExpectedSchema) -> Table:
    """Return `table` without the pass-through columns that the model does not read."""
    unread_names = {name for name in schema.passthrough_columns if schema.find_index(name) is None}
    if not table.names or not unread_names:
        return table
    return table.select_columns(np.flatnonzero([name not in unread_names for name in table.names]))


def stream_results(
    explainer: object,
    context: Context,
    source: Any,
    verb: str,
    keep: Sequence[str],
    format_options: Mapping[str, Any],
    options: Mapping[str, object],
) -> Iterator[ChunkResult]:
    """Validate the arguments of `Explainer.stream` at once, and return an iterator over the chunks' results."""
    task = ChunkTask(explainer, context, verb, infer_context_schema(context, keep), options)
    format_options = {name: value for name, value in format_options.items() if value is not None}
    if isinstance(source, str | os.PathLike):
        file = TableFile(Path(source), task.schema, TextFormat(**format_options))
        return _iterate_with_progress(task, task.iterate_chunks(file), len(file), context.workers)
    if format_options:
        raise WhysoError(
            f"{format_items(format_options)} describes a file, but the source is a {type(source).__name__}."
        )
    if hasattr(source, "shape") or not isinstance(source, Iterable):
        raise WhysoError(
            f"source must be the path of a table file, or an iterable of tables; got a {type(source).__name__}. "
            "For one table, use attribute."
        )
    return _iterate_with_progress(task, source, None, context.workers)


def offset_row_indices(chunks: Iterable[tuple[dict[str, Any], int]]) -> Iterator[dict[str, Any]]:
    """Yield the columns of each `(columns, row_count)`, with `row` counted from the start of the first chunk."""
    offset = 0
    for columns, row_count in chunks:
        yield columns | {"row": columns["row"] + offset}
        offset += row_count


def write_results(results: Iterable[ChunkResult], source: object, path: Path, verb: str) -> None:
    """Write the chunks' results to one CSV or Parquet file, which must not be the `source`."""
    source_path = Path(source) if isinstance(source, str | os.PathLike) else None
    require_output_path(path, (".csv", ".parquet"), [source_path])
    chunks = ((result.to_columns(exported=True), len(result)) for result in results)
    if verb == "attribute":  # its table has no `row` column
        write_table(path, (columns for columns, _ in chunks))
    else:
        write_table(path, offset_row_indices(chunks))


def _iterate_with_progress(
    task: ChunkTask, chunks: Iterable[object], row_count: int | None, workers: Workers
) -> Iterator[ChunkResult]:
    with workers.track_progress(row_count, "row") as advance:
        for chunk in chunks:
            with workers.redirect_progress(advance):
                result = task(chunk)
            yield result
