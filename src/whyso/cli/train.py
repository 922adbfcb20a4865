"""The command `whyso train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyso.cli.options import EncodingName, Seed, ShowProgress, resolve_progress
from whyso.core.formatting import format_count, format_value
from whyso.data.documents import format_path_segment
from whyso.io.documents import read_documents
from whyso.io.text_table import TextFormat
from whyso.io.writing import require_output_path


def train(
    data: Annotated[Path, Argument(help="A JSON or JSON Lines file of documents.")],
    label: Annotated[str, Option(help="The key under which each document holds its label.")],
    out: Annotated[Path, Option(help="The .npz file to save the model to.")] = Path("model.npz"),
    ignore: Annotated[
        list[str] | None, Option(help="A path not to learn from, such as an id. May be repeated.")
    ] = None,
    task: Annotated[str, Option(help="auto, classification or regression.")] = "auto",
    seed: Seed = 0,
    encoding: EncodingName = None,
    progress: ShowProgress = None,
) -> None:
    """Train a network on JSON documents, for `whyso reason` to explain."""
    require_output_path(out, (".npz",), (data,))
    documents = read_documents(data, TextFormat(encoding).encoding)
    from whyso import hmil

    extractors = dict.fromkeys(ignore or ())
    model = hmil.fit(documents, label, seed, task=task, extractors=extractors, progress=resolve_progress(progress))
    model.save(out)
    print(hmil.Schema(documents, {**extractors, format_path_segment(label, is_first=True): None}))
    target_description = "a number" if model.classes_ is None else f"one of {len(model.classes_)} classes"
    document_count = format_count(len(documents), "document")
    print(f"\nTrained on {document_count} to predict {format_value(label)}, {target_description}. Wrote {out}.")
