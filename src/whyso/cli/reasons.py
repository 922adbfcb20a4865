"""The commands `whyso reason` and `whyso contrast`."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from whyso.cli.job import Job
from whyso.cli.options import (
    AsJson,
    BackgroundFile,
    BlankRows,
    Budget,
    DataFile,
    DecimalMark,
    Delimiter,
    EncodingName,
    Frozen,
    HasHeader,
    IdColumns,
    ModelName,
    ShowProgress,
    TrustPickle,
    resolve_progress,
)
from whyso.cli.printing import get_result_fields, is_table_path, output_result, print_result, print_written_path
from whyso.explainer import Explainer
from whyso.io.text_table import TextFormat
from whyso.io.writing import FORMATS, require_output_path
from whyso.results.reasons import Reason
from whyso.streaming import METHOD_NAMES, write_results

RowIndex = Annotated[int, Option(help="The row or document to explain, from 0.")]
AllRows = Annotated[bool, Option("--all", help="Explain every row, and print what they have in common.")]
OutputPath = Annotated[
    Path | None, Option(help="A .csv or .parquet table with a line for each row, or .json for whyso.load.")
]
Timeout = Annotated[float | None, Option(help="Seconds. The answer is then still sound, but may not be minimal.")]
Within = Annotated[float | None, Option(help="For a regression: how far the prediction may move either way.")]
Threshold = Annotated[float | None, Option(help="The probability from which a binary model predicts its second class.")]
OutputName = Annotated[str | None, Option(help="For a model with several targets or labels: the name or index of one.")]
IsScore = Annotated[bool, Option("--score", help="The model is a function whose number is not a probability.")]


def reason(
    model: ModelName,
    data: DataFile,
    row: RowIndex = 0,
    all_rows: AllRows = False,
    background: BackgroundFile = None,
    out: OutputPath = None,
    ids: IdColumns = None,
    exclude: Annotated[
        list[str] | None, Option(help="A column or path that the reason may not use. May be repeated.")
    ] = None,
    smallest: Annotated[bool, Option("--smallest", help="Tree models: the fewest columns.")] = False,
    widen: Annotated[bool | None, Option(help="Tree models: widen each condition, as by default.")] = None,
    missing: Annotated[bool | None, Option(help="Tree models: whether the proof covers missing values.")] = None,
    rel_tol: Annotated[float | None, Option(help="Other models: the share of the confidence gap to keep.")] = None,
    budget: Budget = None,
    within: Within = None,
    threshold: Threshold = None,
    output: OutputName = None,
    is_score: IsScore = False,
    timeout: Timeout = None,
    encoding: EncodingName = None,
    delimiter: Delimiter = None,
    decimal: DecimalMark = None,
    header: HasHeader = None,
    blank_rows: BlankRows = None,
    as_json: AsJson = False,
    progress: ShowProgress = None,
    trust_pickle: TrustPickle = False,
) -> None:
    """Find a part of one input that is sufficient for its prediction."""
    if out:
        require_output_path(out, FORMATS, (Path(model), data, background))
    text_format = TextFormat(encoding, delimiter, decimal, header, blank_rows)
    job = Job(model, data, background, trust_pickle, ids, text_format)
    explainer = _create_explainer(job, threshold, is_score, progress)
    options = {
        "exclude": exclude,
        "interval": within,
        "timeout": timeout,
        "budget": budget,
        "smallest": smallest,
        "missing": missing,
        "rel_tol": rel_tol,
        "output": output,
        "widen": explainer.proves if widen is None else widen,
    }
    _run_verb(job, explainer, "reason", options, None if all_rows else row, out, as_json)


def contrast(
    model: ModelName,
    data: DataFile,
    row: RowIndex = 0,
    all_rows: AllRows = False,
    background: BackgroundFile = None,
    out: OutputPath = None,
    ids: IdColumns = None,
    frozen: Frozen = None,
    target: Annotated[str | None, Option(help="The class to reach. By default, any other.")] = None,
    budget: Budget = None,
    within: Within = None,
    threshold: Threshold = None,
    output: OutputName = None,
    is_score: IsScore = False,
    timeout: Timeout = None,
    encoding: EncodingName = None,
    delimiter: Delimiter = None,
    decimal: DecimalMark = None,
    header: HasHeader = None,
    blank_rows: BlankRows = None,
    as_json: AsJson = False,
    progress: ShowProgress = None,
    trust_pickle: TrustPickle = False,
) -> None:
    """Find a change to one input that alters its prediction."""
    if out:
        require_output_path(out, FORMATS, (Path(model), data, background))
    text_format = TextFormat(encoding, delimiter, decimal, header, blank_rows)
    job = Job(model, data, background, trust_pickle, ids, text_format)
    explainer = _create_explainer(job, threshold, is_score, progress)
    options = {
        "frozen": frozen,
        "target": target,
        "interval": within,
        "timeout": timeout,
        "budget": budget,
        "output": output,
    }
    _run_verb(job, explainer, "contrast", options, None if all_rows else row, out, as_json)


def _create_explainer(job: Job, threshold: float | None, is_score: bool, progress: bool | None) -> Explainer:
    output = "score" if is_score else None
    return job.create_explainer(progress=resolve_progress(progress), threshold=threshold, output=output)


def _run_verb(
    job: Job,
    explainer: Explainer,
    verb: str,
    options: Mapping[str, object],
    row: int | None,
    output_path: Path | None,
    as_json: bool,
) -> None:
    """Explain `row`, or every row if it is None, and print or write the results."""
    task = job.create_task(explainer, verb, options)
    writes_table = output_path is not None and is_table_path(output_path)
    if output_path and writes_table and row is None and not job.documents:
        workers = explainer.context.workers
        with workers.share_progress_bar(len(job)):
            write_results(job.iterate_results(task), None, output_path, verb)
        print_written_path(output_path, as_json)
        return

    explain_inputs = partial(getattr(explainer, METHOD_NAMES[verb]), **task.options)
    results = job.load_input(row).explain(explain_inputs)
    if row is None or writes_table:
        output_result(results, output_path, as_json, row_offset=row or 0)
    elif output_path:
        output_result(results[0], output_path, as_json)
    elif as_json:
        id_fields = {"ids": results.ids} if results.ids else {}
        print_result(get_result_fields(results[0]) | id_fields, as_json)
    else:
        print(results[0])
        if job.documents and isinstance(results[0], Reason):
            print(json.dumps(results[0].pruned, indent=2))
