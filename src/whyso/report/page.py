"""Selection of the inputs that a report embeds, and rendering of its page."""

import os
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from whyso.core.arrays import Floats, Ints, split_range
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_count, format_value
from whyso.core.workers import Workers
from whyso.data.tables import Table
from whyso.explainer import Explainer
from whyso.games.players import Players
from whyso.io.writing import require_output_path, write_atomically
from whyso.plot.data.common import NEGATIVE_COLOR, POSITIVE_COLOR, sample_by_rank
from whyso.plot.notebook import render_bars
from whyso.report.inputs import AttributedInputs, AttributedItems, AttributedTable
from whyso.report.overview import MIN_BIN_ROWS
from whyso.report.sections import Section, SectionBuilder
from whyso.results.frames import build_id_table

_FILE_SUFFIXES = (".html", ".htm")
_MAX_SAMPLED_BYTES = 4_000_000  # of the sections, unless the caller lists the rows
_TEMPLATE_OVERHEAD = 1.2  # a section's rendered size, relative to its content
_DECIMALS_BY_MIN_MAGNITUDE = ((100, 0), (10, 1), (0.1, 2), (0.01, 3))


def write_report(
    explainer: Explainer,
    X: Any,
    path: str | os.PathLike[str],
    is_table: bool,
    workers: Workers,
    select_target: Callable[[int], Mapping[str, int]],
    *,
    rows: int | Sequence[int] = 50,
    ids: object = None,
    title: str = "Why the model predicts what it does",
    output: int | str | None = None,
    frozen: object = None,
    timeout: float | None = 2.0,
    **attribute_options: Any,
) -> Path:
    """Write the page of `Explainer.report`, which documents `X`, `path` and the keyword parameters.

    Parameters
    ----------
    explainer : Explainer
        Only `attribute`, `attribute_each`, `reason`, `contrast` and `proves` are used.
    is_table : bool
        Whether `X` is a table of rows instead of a list of inputs.
    workers : Workers
        The threads and progress display for the sections.
    select_target : callable
        Maps the index of an attribution's output to the keyword arguments with which `reason` and `contrast` explain
        its target. They are empty for a model with one target.

    Returns
    -------
    Path
        The written file.
    """
    path = Path(path)
    require_output_path(path, _FILE_SUFFIXES)

    inputs: AttributedInputs
    target_options: Mapping[str, int] = {}
    if is_table:
        attribution = explainer.attribute(X, **attribute_options)
        _require_inputs(attribution)
        # An unknown name raises here, instead of becoming the answer of every row.
        Players(attribution.players).build_mask(frozen, "frozen")
        inputs = AttributedTable(attribution, output)
        target_options = select_target(attribution.outputs.index(inputs.output_name))
        if target_options:  # the values, the reason and the contrast must be about the same target
            output = inputs.output_name
    else:
        items = list(X)
        attributions = explainer.attribute_each(items, **attribute_options)
        _require_inputs(attributions)
        inputs = AttributedItems(items, attributions, output)

    input_count = len(inputs.predictions)
    id_table = None if ids is None else build_id_table(ids, input_count, X)
    is_sampled = np.ndim(rows) == 0
    if is_sampled:
        indices = _sample_inputs(inputs.predictions, require_count("rows", rows, 0))
    else:
        indices = np.arange(input_count)[inputs.resolve_rows(rows)]

    builder = SectionBuilder(explainer, output, target_options, frozen, timeout)
    sections = _build_sections(builder, inputs, indices, id_table, workers)
    if is_sampled:
        sections = sorted(_limit_total_size(sections), key=lambda section: -section.prediction)
    html = _render_page(title, inputs, sections, is_sampled)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, "utf-8", "backslashreplace")
    return path


def _require_inputs(results: Sized) -> None:
    if not len(results):
        raise WhysoError("There is nothing to report on: the data is empty.")


def _sample_inputs(predictions: Floats, count: int) -> Ints:
    """Return indices evenly spaced by prediction. They are shuffled, so that any prefix also covers the range."""
    if not count:
        return np.zeros(0, np.intp)
    return np.random.default_rng(0).permutation(sample_by_rank(-predictions, count))


def _build_sections(
    builder: SectionBuilder, inputs: AttributedInputs, indices: Ints, ids: Table | None, workers: Workers
) -> list[Section]:
    def build_section(positions: slice) -> Section:
        index = int(indices[positions.start])
        name = _format_input_name(ids, index)
        prediction = float(inputs.predictions[index])
        return builder.build_section(inputs.get_input(index), inputs.get_attribution(index), name, prediction)

    if not builder.explainer.proves:  # a search calls the model, which may not be thread-safe
        workers = replace(workers, threads=1)
    return workers.map(build_section, split_range(len(indices), 1), "answer")


def _format_input_name(ids: Table | None, index: int) -> str:
    if ids is None:
        return f"number {index}"
    row = ids.select_rows(slice(index, index + 1))
    cells = [row.get_column(column).tolist()[0] for column in range(row.width)]
    return ", ".join(f"{name} {format_value(cell)}" for name, cell in zip(row.names or (), cells))


def _limit_total_size(sections: list[Section]) -> list[Section]:
    """Return the longest prefix of `sections` whose estimated size is under `_MAX_SAMPLED_BYTES`."""
    cumulative_bytes = np.cumsum([_TEMPLATE_OVERHEAD * len(str(section).encode()) for section in sections])
    return sections[: np.searchsorted(cumulative_bytes, _MAX_SAMPLED_BYTES)]


def _format_mean(mean: float, max_magnitude: float) -> str:
    """Format `mean` with the precision that suits the largest mean of its column."""
    for min_magnitude, decimal_count in _DECIMALS_BY_MIN_MAGNITUDE:
        if max_magnitude >= min_magnitude:
            return f"{mean:+.{decimal_count}f}"
    return f"{mean:+.0e}"


def _render_page(title: str, inputs: AttributedInputs, sections: list[Section], is_sampled: bool) -> str:
    environment = Environment(
        loader=PackageLoader("whyso.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(format_count=format_count, format_value=format_value, format_mean=_format_mean)
    return environment.get_template("page.html").render(
        title=title,
        noun=inputs.noun,
        input_count=len(inputs.predictions),
        scale=inputs.scale,
        summary=inputs.summary,
        exact=inputs.exact,
        importance_html=Markup(render_bars(inputs.build_importance_data())),
        effects=inputs.compute_effects(),
        min_bin_rows=MIN_BIN_ROWS,
        sections=sections,
        badges={answer.badge for section in sections for answer in (section.reason, section.contrast)},
        is_sampled=is_sampled,
        positive_color=POSITIVE_COLOR,
        negative_color=NEGATIVE_COLOR,
    )
