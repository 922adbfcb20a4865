"""The command `whyso text`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from whyso import maskers
from whyso.cli.loading import import_object, is_import_path
from whyso.cli.options import AsJson, EncodingName, ShowProgress, resolve_progress
from whyso.cli.printing import print_result, print_written_path
from whyso.core.errors import WhysoError, require_choice
from whyso.explainer import Explainer
from whyso.io.decoding import read_text
from whyso.io.documents import read_documents
from whyso.io.text_table import TextFormat
from whyso.io.writing import require_output_path
from whyso.results.attribution import Attribution
from whyso.results.base import Result

_RESERVED_SETTINGS = ("url", "model", "api_key", "archive")


def text(
    model: Annotated[
        str, Argument(help="A Hugging Face model's name or directory, a server's model, or module:function.")
    ],
    prompt: Annotated[str | None, Argument(help="The text. For one in a file, use --file.")] = None,
    file: Annotated[Path | None, Option(help="A text file, or a .json list of messages with role and content.")] = None,
    verb: Annotated[str, Option(help="attribute, zoom (from coarse to fine), reason or contrast.")] = "attribute",
    by: Annotated[str | None, Option(help="word, sentence, line, paragraph or message.")] = None,
    role: Annotated[list[str] | None, Option(help="A role whose messages are explained. May be repeated.")] = None,
    answer: Annotated[str | None, Option(help="The answer to explain. By default, the model's own.")] = None,
    url: Annotated[str | None, Option(help="The address of an OpenAI-compatible server.")] = None,
    api_key: Annotated[str | None, Option(envvar="WHYSO_API_KEY", help="For the server.")] = None,
    setting: Annotated[
        list[str] | None,
        Option(help="NAME=VALUE for each request, such as max_completion_tokens=2000. May be repeated."),
    ] = None,
    archive: Annotated[Path | None, Option(help="An SQLite file that keeps a language model's calls.")] = None,
    device: Annotated[str | None, Option(help="The device for a Hugging Face model, such as cuda.")] = None,
    dtype: Annotated[str | None, Option(help="Its precision: float32, float64, bfloat16, float16 or auto.")] = None,
    budget: Annotated[int | None, Option(help="The maximum number of model calls.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds after which the best answer so far is given.")] = None,
    out: Annotated[Path | None, Option(help="A .json file for whyso.load, an .html report, or a .png or .svg.")] = None,
    encoding: EncodingName = None,
    as_json: AsJson = False,
    progress: ShowProgress = None,
    cost: Annotated[bool, Option("--cost", help="Only print upper bounds on the calls and tokens.")] = False,
) -> None:
    """Explain a text or a conversation."""
    require_choice("--verb", verb, ("attribute", "zoom", "reason", "contrast"))
    if (prompt is None) == (file is None):
        raise WhysoError("Pass either a text or --file.")
    if (device or dtype) and (url or is_import_path(model)):
        raise WhysoError("--device and --dtype are for a Hugging Face model's name or directory.")
    if setting and not url:
        raise WhysoError("--setting is for a server, so it needs --url.")
    if out:
        require_output_path(out, (".json", ".html", ".png", ".svg"), (file, archive))
    x = _read_input(file, encoding) if file else prompt
    masker = _create_masker(x, by, role)

    score: Any = None  # `llm` is imported only if it is needed
    if url:
        from whyso import llm

        loaded_model: object = llm.Server(url, model, api_key, archive=archive, **_parse_settings(setting or ()))
        score = llm.Similarity(answer)
    elif is_import_path(model):
        loaded_model = import_object(model)
    else:
        from whyso.cli.pretrained import load_pretrained_model

        loaded_model, score = load_pretrained_model(model, answer, archive, device, dtype)
    explainer = Explainer(loaded_model, masker=masker, output=score, progress=resolve_progress(progress))

    if cost:
        _print_cost(explainer, x, budget, as_json)
    elif out and out.suffix.lower() == ".html":
        explainer.report([x], out, budget=budget, timeout=timeout)
        print_written_path(out, as_json)
    else:
        result = getattr(explainer, verb)(x, budget=budget, timeout=timeout)
        _output_text_result(result, out, as_json)


def _read_input(path: Path, encoding: str | None) -> str | list[object]:
    """Return the messages of a JSON file, or the text of any other file."""
    codec_name = TextFormat(encoding).encoding
    if path.suffix.lower() in (".json", ".jsonl"):
        return read_documents(path, codec_name)
    return read_text(path, codec_name)


def _create_masker(x: object, unit: str | None, roles: list[str] | None) -> maskers.Text | maskers.Chat | None:
    if isinstance(x, str):
        return maskers.Text(unit) if unit else None
    return maskers.Chat(unit or "message", roles=roles or None)


def _parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse each `NAME=VALUE`. A value that is not valid JSON is a string."""
    settings = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator or name in _RESERVED_SETTINGS:
            raise WhysoError(f"--setting takes NAME=VALUE for a field of the request; got {name!r}.")
        try:
            settings[name] = json.loads(value)
        except ValueError:
            settings[name] = value
    return settings


def _print_cost(explainer: Explainer, x: object, budget: int | None, as_json: bool) -> None:
    call_count, token_count = explainer.cost(x, budget=budget)
    if as_json:
        print_result({"calls": call_count, "tokens": token_count}, as_json)
    elif token_count:
        print(f"At most {call_count:,} calls and {token_count:,} tokens.")
    else:
        print(f"At most {call_count:,} calls.")


def _output_text_result(result: Result, output_path: Path | None, as_json: bool) -> None:
    if output_path is None:
        if isinstance(result, Attribution) and sys.stdout.isatty() and not as_json:
            print(result.highlighted(), end="\n\n")
        print_result(result, as_json)
        return
    if output_path.suffix.lower() == ".json":
        result.save(output_path)
    else:
        result.plot.text(path=output_path)
    print_written_path(output_path, as_json)
