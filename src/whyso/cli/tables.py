"""Runs `attribute` or `interactions` over a table file, and prints or writes the result."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from whyso.cli.job import Job
from whyso.cli.printing import is_table_path, print_result
from whyso.core.formatting import format_aligned_lines, format_count, format_value
from whyso.core.workers import Progress, Workers
from whyso.io.writing import write_table
from whyso.results.attribution import Attribution
from whyso.results.attribution_text import format_importance_lines
from whyso.results.contributors import Filters
from whyso.results.interactions import Interactions
from whyso.streaming import ChunkTask, offset_row_indices, write_results

_MAX_PRINTED_LINES = 30
_MAX_ROWS_IN_MEMORY = 10_000  # for a printed summary

_ResultT = TypeVar("_ResultT", Attribution, Interactions)


class _PrecisionTracker:
    """Keeps the least precise result among the chunks, since only its summary holds for them all."""

    def __init__(self) -> None:
        self._least_precise: Attribution | Interactions | None = None

    @property
    def least_precise(self) -> Attribution | Interactions:
        """The first result that did not converge, or else the first estimate, or else the first result."""
        assert self._least_precise is not None
        return self._least_precise

    def track_results(self, results: Iterable[_ResultT]) -> Iterator[_ResultT]:
        """Yield `results` unchanged."""
        for result in results:
            previous = self._least_precise
            if previous is None or (result.exact, result.converged) < (previous.exact, previous.converged):
                self._least_precise = result
            yield result


def explain_table(
    job: Job, task: ChunkTask, filters: Filters | None, output_path: Path | None, as_json: bool, progress: Progress
) -> None:
    """Run `task` on every row under one progress bar. With `filters`, only the top contributors are output."""
    with Workers(progress=progress).share_progress_bar(len(job)):
        if output_path is None:
            printed = _compute_printed_result(job, task, filters, as_json)
        else:
            printed = _write_results(job, task, filters, output_path, as_json)
    print_result(printed, as_json)


def _compute_printed_result(job: Job, task: ChunkTask, filters: Filters | None, as_json: bool) -> object:
    if filters:
        return _format_contributors(_explain_all_rows(job, task), filters, as_json)
    if task.verb == "attribute" and not as_json and len(job) > _MAX_ROWS_IN_MEMORY:
        return _summarize_chunks(job, task)
    return _explain_all_rows(job, task)


def _explain_all_rows(job: Job, task: ChunkTask) -> Any:
    """Return one result, whose class depends on the task's verb."""
    return job.load_input().explain(task)


def _summarize_chunks(job: Job, task: ChunkTask) -> str:
    """Return the mean absolute values as text, without holding every row's values."""
    tracker = _PrecisionTracker()
    results: Iterator[Attribution] = job.iterate_results(task)
    total_importance = sum(result.importance() * len(result) for result in tracker.track_results(results))
    lines = format_importance_lines(tracker.least_precise.players, np.asarray(total_importance / len(job)))
    return "\n".join([f"Attribution: {format_count(len(job), 'row')}", tracker.least_precise.summary, *lines])


def _write_results(job: Job, task: ChunkTask, filters: Filters | None, output_path: Path, as_json: bool) -> object:
    """Write the results, and return the confirmation to print."""
    tracker = _PrecisionTracker()
    description = format_count(len(job), "row")
    if filters:
        results = tracker.track_results(job.iterate_results(task))
        chunks = ((result.build_contributor_columns(filters, exported=True), len(result)) for result in results)
        write_table(output_path, offset_row_indices(chunks))
        description = f"the top contributors of {description}"
    elif is_table_path(output_path):
        write_results(tracker.track_results(job.iterate_results(task)), None, output_path, task.verb)
    else:
        (result,) = tracker.track_results([_explain_all_rows(job, task)])
        result.save(output_path)
    summary = tracker.least_precise.summary
    if as_json:
        return {"wrote": str(output_path), "rows": len(job), "summary": summary}
    return f"Wrote {description} to {output_path}. {summary}"


def _format_contributors(result: Attribution, filters: Filters, as_json: bool) -> object:
    columns = result.build_contributor_columns(filters)
    if as_json:
        contributors = [dict(zip(columns, cells)) for cells in zip(*columns.values())]
        return {"summary": result.summary, "contributors": contributors}
    printed_columns = [[name, *cells[:_MAX_PRINTED_LINES].tolist()] for name, cells in columns.items()]
    lines = format_aligned_lines([tuple(map(format_value, cells)) for cells in zip(*printed_columns)])
    omitted_count = len(columns["row"]) - _MAX_PRINTED_LINES
    if omitted_count > 0:
        lines.append(f"  … {omitted_count:,} more lines; use --out.")
    return "\n".join([*lines, result.summary])
