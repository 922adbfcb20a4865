"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyso.core.workers import Progress

ModelName = Annotated[
    str, Argument(help="A saved booster, proxy or whyso.hmil model, a .skops file, module:function, or a pickle.")
]
DataFile = Annotated[
    Path, Argument(help="CSV, TSV, Parquet (a file or a directory), Feather, Excel, JSON or JSON Lines.")
]
BackgroundFile = Annotated[Path | None, Option(help="Rows whose values replace those of absent columns.")]
TrustPickle = Annotated[bool, Option("--trust-pickle", help="Allow a model file that can run code.")]
ShowProgress = Annotated[bool | None, Option(help="Show a progress bar on stderr. By default, only in a terminal.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
IdColumns = Annotated[list[str] | None, Option("--id", help="A column to copy to the output. May be repeated.")]
Groups = Annotated[
    str | None,
    Option(help="BY_SIGNAL, BY_SIGNAL_CATEG(_TREND), or a file of features and their groups, with a tab between."),
]
OutputScale = Annotated[str, Option("--output", help="What to explain: raw or probability.")]
Budget = Annotated[int | None, Option(help="The maximum model inputs per row, for a model that is called.")]
Seed = Annotated[int, Option(help="The random seed for sampling.")]
Threads = Annotated[int | None, Option(help="The number of threads. By default, one for each core.")]
DeviceName = Annotated[str, Option(help="Where a tree model's values are computed: auto, cpu or cuda.")]
EncodingName = Annotated[str | None, Option(help="The encoding of text files, such as cp1250. By default, detected.")]
Delimiter = Annotated[str | None, Option(help="Between the cells of a CSV file: a character, or tab.")]
DecimalMark = Annotated[str | None, Option(help="The decimal mark in text data files: a point or a comma.")]
HasHeader = Annotated[bool | None, Option(help="Whether the data files have a header. By default, detected.")]
BlankRows = Annotated[
    str | None, Option(help="keep or skip the rows in which every cell is empty. By default, inferred from the file.")
]
Frozen = Annotated[list[str] | None, Option(help="A column or path that may not change. May be repeated.")]


def resolve_progress(flag: bool | None) -> Progress:
    """Convert `--progress` or `--no-progress` to the `progress` option of `Explainer`."""
    return "auto" if flag is None else flag
