"""The commands `whyso attribute` and `whyso interactions`."""

from dataclasses import replace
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
    DeviceName,
    EncodingName,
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
from whyso.cli.printing import output_result
from whyso.cli.tables import explain_table
from whyso.core.errors import WhysoError
from whyso.io.text_table import TextFormat
from whyso.io.writing import FORMATS, require_output_path
from whyso.results.contributors import Filters

OutputPath = Annotated[
    Path | None, Option(help="A .csv or .parquet table, or .json for whyso.load. Else prints a summary.")
]


def attribute(
    model: ModelName,
    data: DataFile,
    background: BackgroundFile = None,
    out: OutputPath = None,
    ids: IdColumns = None,
    top: Annotated[int | None, Option(help="Output only this many contributors of each row.")] = None,
    groups: Groups = None,
    output: OutputScale = "raw",
    method: Annotated[str, Option(help="auto, exact, kernel, permutation, saabas, ...")] = "auto",
    index: Annotated[str, Option(help="shapley or banzhaf.")] = "shapley",
    budget: Budget = None,
    config: Annotated[Path | None, Option(help="A JSON configuration, fitted to the background.")] = None,
    outcome: Annotated[str | None, Option(help="For a configuration: the background's column of outcomes.")] = None,
    save_fitted: Annotated[Path | None, Option(help="Save the fitted configuration as .json, for --config.")] = None,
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
    """Compute how much each column contributed to each row's prediction."""
    input_paths = (Path(model), data, background, config, Path(groups or data))
    if out:
        require_output_path(out, FORMATS, input_paths)
    if (save_fitted or outcome) and not config:
        raise WhysoError("--save-fitted and --outcome are for a --config.")
    if config and (groups, output, method, index, budget, seed) != (None, "raw", "auto", "shapley", None, 0):
        raise WhysoError("With --config, the groups, output, method, budget and seed belong in the configuration.")
    if save_fitted:
        require_output_path(save_fitted, (".json",), (*input_paths, out))
    text_format = TextFormat(encoding, delimiter, decimal, header, blank_rows)
    job = Job(model, data, background, trust_pickle, ids, text_format, requires_table=bool(config))
    filters = None if top is None else Filters(top)

    if config:
        configured = job.fit_configuration(config, outcome, threads=threads, device=device, progress=False)
        if save_fitted:
            configured.save(save_fitted)
        if filters is None and "filters" in configured.fitted_configuration.settings:
            filters = configured.fitted_configuration.build_filters()
        has_pair_players = bool(configured.fitted_configuration.get_setting("interaction_shap"))
        task = replace(job.create_task(configured, "attribute", {}), has_pair_players=has_pair_players)
        explain_table(job, task, filters, out, as_json, resolve_progress(progress))
        return

    item_progress = resolve_progress(progress) if job.documents else False  # a table has one bar for all its chunks
    explainer = job.create_explainer(
        groups=groups, output=output, threads=threads, device=device, seed=seed, progress=item_progress
    )
    if job.documents:
        attribute_documents = partial(explainer.attribute_each, method=method, index=index, budget=budget)
        output_result(job.load_input().explain(attribute_documents), out, as_json)
    else:
        task = job.create_task(explainer, "attribute", {"method": method, "index": index, "budget": budget})
        explain_table(job, task, filters, out, as_json, resolve_progress(progress))


def interactions(
    model: ModelName,
    data: DataFile,
    background: BackgroundFile = None,
    out: OutputPath = None,
    ids: IdColumns = None,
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
    """Compute pairwise interactions. A table has a line for each row and pair, with half of the interaction."""
    if out:
        require_output_path(out, FORMATS, (Path(model), data, background, Path(groups or data)))
    text_format = TextFormat(encoding, delimiter, decimal, header, blank_rows)
    job = Job(model, data, background, trust_pickle, ids, text_format)
    item_progress = resolve_progress(progress) if job.documents else False
    explainer = job.create_explainer(
        groups=groups, output=output, threads=threads, device=device, seed=seed, progress=item_progress
    )
    if not job.documents:
        task = job.create_task(explainer, "interactions", {"budget": budget})
        explain_table(job, task, None, out, as_json, resolve_progress(progress))
        return
    documents = job.load_input().inputs
    if not isinstance(documents, list) or len(documents) > 1:
        raise WhysoError(f"interactions takes a table, or a file with one document; got {len(documents)} documents.")
    output_result(explainer.interactions(documents[0], budget=budget), out, as_json)
