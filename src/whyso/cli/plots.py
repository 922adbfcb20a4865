"""The commands `whyso report` and `whyso plot`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyso.cli.job import Job
from whyso.cli.options import (
    AsJson,
    BackgroundFile,
    BlankRows,
    Budget,
    DataFile,
    DecimalMark,
    Delimiter,
    DeviceName,
    EncodingName,
    Frozen,
    Groups,
    HasHeader,
    IdColumns,
    ModelName,
    OutputScale,
    Seed,
    ShowProgress,
    Threads,
    TrustPickle,
    resolve_progress,
)
from whyso.cli.printing import print_result, print_written_path
from whyso.core.errors import WhysoError
from whyso.io.text_table import TextFormat
from whyso.io.writing import require_output_path
from whyso.results.attribution import Attribution
from whyso.results.base import Result
from whyso.results.interactions import Interactions


def report(
    model: ModelName,
    data: DataFile,
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    background: BackgroundFile = None,
    rows: Annotated[int, Option(help="How many rows to embed, from the highest prediction to the lowest.")] = 50,
    row: Annotated[list[int] | None, Option(help="A row to embed instead, from 0. May be repeated.")] = None,
    ids: IdColumns = None,
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    frozen: Frozen = None,
    groups: Groups = None,
    output: OutputScale = "raw",
    budget: Budget = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: DeviceName = "auto",
    encoding: EncodingName = None,
    delimiter: Delimiter = None,
    decimal: DecimalMark = None,
    header: HasHeader = None,
    blank_rows: BlankRows = None,
    as_json: AsJson = False,
    progress: ShowProgress = None,
    trust_pickle: TrustPickle = False,
) -> None:
    """Write one HTML page: the importance over all rows, and values, reasons and contrasts for some rows."""
    require_output_path(out, (".html", ".htm"), (Path(model), data, background, Path(groups or data)))
    text_format = TextFormat(encoding, delimiter, decimal, header, blank_rows)
    job = Job(model, data, background, trust_pickle, ids, text_format)
    explainer = job.create_explainer(
        groups=groups, output=output, threads=threads, device=device, seed=seed, progress=resolve_progress(progress)
    )
    inputs, id_table = job.load_input()
    write_report = partial(explainer.report, title=title) if title else explainer.report
    write_report(inputs, out, rows=row or rows, ids=id_table, frozen=frozen, budget=budget)
    print_written_path(out, as_json)


def plot(
    result: Annotated[Path, Argument(help="A result that save() or --out wrote as .json.")],
    kind: Annotated[
        str | None, Argument(help="bar, beeswarm, waterfall, scatter, ... By default, chosen by result type.")
    ] = None,
    out: Annotated[Path, Option(help="A .png, .svg or .pdf file.")] = Path("plot.png"),
    row: Annotated[int | None, Option(help="Only this row or document, from 0.")] = None,
    player: Annotated[str | None, Option(help="For scatter: the column.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the plot's data, and draw nothing.")] = False,
) -> None:
    """Draw a saved result."""
    from whyso.plot import draw

    if player and kind != "scatter":
        raise WhysoError(f"--player is for the scatter plot; got the plot {kind!r}.")
    plots = _load_result(result, row).plot.data
    compute_data = getattr(plots, kind) if kind else plots
    plot_data = compute_data(player) if player else compute_data()
    if as_json:
        print_result(plot_data, as_json)
    else:
        draw(plot_data, path=out)
        print_written_path(out, as_json)


def _load_result(path: Path, row: int | None) -> Result:
    """Return the result that is saved at `path`, or its item at index `row`."""
    from whyso.storage import load

    result = load(path)
    if not isinstance(result, Result):
        raise WhysoError(f"{str(path)!r} has no result to plot.")
    if row is None:
        return result
    if not isinstance(result, Attribution | Interactions | Sequence) or not 0 <= row < len(result):
        raise WhysoError(f"{str(path)!r} has no row {row} to plot.")
    return result[row]
