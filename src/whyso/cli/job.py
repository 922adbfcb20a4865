"""The model and the data of one command."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from whyso import maskers
from whyso.adapters.functions import is_document_model
from whyso.cli.loading import load_model
from whyso.core.errors import WhysoError, format_items
from whyso.core.formatting import format_count
from whyso.core.workers import Progress
from whyso.data.tables import ColumnTable, Table
from whyso.explainer import Explainer
from whyso.io.documents import read_documents
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.reading import JSON_SUFFIXES, TableFile
from whyso.io.text_table import TextFormat
from whyso.streaming import ChunkTask, drop_passthrough_columns, select_named_columns

if TYPE_CHECKING:
    from whyso.configuration import ConfiguredExplainer


class _AcceptsIds(Protocol):
    def with_ids(self, ids: Table) -> Self: ...


_ResultT = TypeVar("_ResultT", bound=_AcceptsIds)


class LoadedInput(NamedTuple):
    """Rows in the model's columns, or documents, and their ids."""

    inputs: Table | list[object]
    ids: Table | None

    def explain(self, compute_result: Callable[[Table | list[object]], _ResultT]) -> _ResultT:
        """Return `compute_result(inputs)` with the ids attached."""
        result = compute_result(self.inputs)
        return result if self.ids is None else result.with_ids(self.ids)


class Job:
    """A model and its data. The data is a table, unless `documents` holds JSON documents or texts."""

    def __init__(
        self,
        model_name: str,
        data_path: Path,
        background_path: Path | None,
        trust_pickle: bool,
        id_columns: Sequence[str] | None,
        text_format: TextFormat,
        requires_table: bool = False,
    ) -> None:
        self.model, self.expected, has_trees = load_model(model_name, trust_pickle, id_columns or ())
        self.background_path = background_path
        self.file = TableFile(data_path, self.expected, text_format)
        self.documents: list[object] = []
        is_tabular = has_trees or requires_table or background_path or self.expected.names
        if is_document_model(self.model) or (not is_tabular and self.file.suffix in JSON_SUFFIXES):
            self.documents = read_documents(data_path, text_format.encoding)
            _require_keys(self.documents, self.expected.passthrough_columns)

    def __len__(self) -> int:
        return len(self.documents or self.file)

    def load_input(self, row: int | None = None) -> LoadedInput:
        """Load the row or document at index `row`, or all of them if it is None."""
        if row is not None and not 0 <= row < len(self):
            raise WhysoError(f"There is no row {row}: the data has {format_count(len(self), 'row')}, numbered from 0.")
        rows = slice(0, len(self)) if row is None else slice(row, row + 1)
        if self.documents:
            return self._split_documents(self.documents[rows])
        return self._split_table(self.file.read_rows(rows))

    def iterate_results(self, task: ChunkTask) -> Iterator[Any]:
        """Yield the result of `task` for each chunk of the table. Its type depends on the task's verb."""
        for chunk in task.iterate_chunks(self.file):
            yield self._split_table(chunk).explain(task)

    def create_task(
        self, explainer: Explainer | ConfiguredExplainer, verb: str, options: Mapping[str, object]
    ) -> ChunkTask:
        """Return a task for the `inputs` of a `LoadedInput`, which have no id columns. None selects a default."""
        passed_options = {name: value for name, value in options.items() if value is not None}
        context = explainer.context if isinstance(explainer, Explainer) else explainer.explainer.context
        return ChunkTask(explainer, context, verb, replace(self.expected, passthrough_columns=()), passed_options)

    def create_explainer(self, **options: Any) -> Explainer:
        """Return an explainer of the model with the job's background. `options` are those of `Explainer`."""
        background = None
        if self.background_path:
            background = drop_passthrough_columns(self._read_table(self.background_path, self.expected), self.expected)
        are_texts = all(isinstance(document, str) for document in self.documents) and not is_document_model(self.model)
        masker = maskers.Json() if self.documents and not are_texts else None
        return Explainer(self.model, background, masker, **options)

    def fit_configuration(
        self, config: Path, outcome_column: str | None, *, threads: int | None, device: str, progress: Progress
    ) -> ConfiguredExplainer:
        """Return the explainer that `config` describes, fitted to the background and its `outcome_column`."""
        from whyso.configuration import configure

        X = None
        y = None
        if self.background_path:
            outcome_columns = [outcome_column] if outcome_column else []
            expected = replace(
                self.expected, passthrough_columns=(*self.expected.passthrough_columns, *outcome_columns)
            )
            table = self._read_table(self.background_path, expected)
            X = drop_passthrough_columns(table, expected)
            if outcome_columns:
                y = select_named_columns(table, outcome_columns).get_column(0)
                with suppress(ValueError, TypeError):  # a passthrough column is read as text
                    y = y.astype(np.float64)
        return configure(self.model, config, X, y, threads=threads, device=device, progress=progress)

    def _read_table(self, path: Path, expected: ExpectedSchema) -> Table:
        return TableFile(path, expected, self.file.text_format).read_all()

    def _split_table(self, table: Table) -> LoadedInput:
        id_columns = self.expected.passthrough_columns
        ids = select_named_columns(table, id_columns) if id_columns else None
        return LoadedInput(drop_passthrough_columns(table, self.expected), ids)

    def _split_documents(self, documents: Sequence[Any]) -> LoadedInput:
        id_keys = tuple(self.expected.passthrough_columns)
        label_key = self.model.label if is_document_model(self.model) else None
        inputs = [_remove_keys(document, (label_key, *id_keys)) for document in documents]
        id_arrays = [np.fromiter((document[key] for document in documents), object) for key in id_keys]
        return LoadedInput(inputs, ColumnTable(id_arrays, id_keys) if id_keys else None)


def _require_keys(documents: Sequence[object], keys: Sequence[str]) -> None:
    for index, document in enumerate(documents):
        missing_keys = [key for key in keys if not isinstance(document, dict) or key not in document]
        if missing_keys:
            raise WhysoError(f"Document {index} has no key {format_items(missing_keys)}, which --id names.")


def _remove_keys(document: object, keys: Collection[str | None]) -> object:
    if not isinstance(document, dict):
        return document
    return {key: value for key, value in document.items() if key not in keys}
