"""Builds a `Context` from the arguments of `Explainer`."""

from collections.abc import Sequence
from typing import Any

from whyso import maskers
from whyso.adapters.protocol import CallOptions
from whyso.core.errors import WhysoError, require_count, require_names
from whyso.core.imports import is_imported
from whyso.core.workers import Workers
from whyso.dispatch.context import Context
from whyso.dispatch.model import LoadedModel, identify_model
from whyso.dispatch.selection import require_binary_classifier
from whyso.games.game import Game, Masker
from whyso.games.layout import LayoutResolver
from whyso.maskers.base import TableMasker
from whyso.maskers.text import TextMasker
from whyso.models.output_transform import OutputTransform

_MAX_BATCH_SIZE = 1 << 22


def create_context(
    model: object,
    background: object,
    masker: Masker | TableMasker | None,
    *,
    resolver: LayoutResolver,
    transform: OutputTransform,
    workers: Workers,
    call_options: CallOptions,
    seed: int,
    batch_size: int | None,
    output_names: Sequence[str] | None,
) -> Context:
    """Validate the arguments of `Explainer`, read the model, and return the context."""
    seed = require_count("seed", seed, 0)
    if output_names is not None:
        output_names = require_names("output_names", output_names)
    if batch_size is not None:
        batch_size = min(require_count("batch_size", batch_size), _MAX_BATCH_SIZE)

    loaded_model = identify_model(model, call_options)
    _validate_masker_arguments(loaded_model, background, masker)
    if loaded_model.proxy:  # its inner model reads encoded rows
        background = loaded_model.proxy.encode_background(background)
    loaded_model = loaded_model.read_ensemble(has_masker=background is not None or masker is not None)

    context = Context(
        model=loaded_model,
        masker=_resolve_masker(loaded_model, background, masker, resolver),
        has_explicit_masker=masker is not None,
        resolver=resolver,
        transform=transform,
        workers=workers,
        seed=seed,
        batch_size=batch_size,
        output_names=output_names,
    ).prepare_model()
    require_binary_classifier(context)
    return context


def bind_language_score(model: Any, output: Any) -> tuple[object, Any]:
    """Return the `model` and `output` to use. For a language model, they merge into one model that returns a score."""
    if not is_imported("whyso.llm"):
        return model, output
    from whyso.llm.base import LanguageModel
    from whyso.llm.scores import Score

    is_language_model = isinstance(model, LanguageModel)
    score = model.default_score if is_language_model and output is None else output
    if isinstance(score, Score):
        return score.create_scorer(model), None
    if is_language_model:
        raise WhysoError(
            f"output must be whyso.llm's LogProb, Similarity or Judged for a language model; got {output!r}."
        )
    return model, output


def _validate_masker_arguments(model: LoadedModel, background: object, masker: object) -> None:
    if background is not None and masker is not None:
        raise WhysoError("Pass a background or a masker, not both. A masker holds its own data.")
    if masker is not None and not hasattr(masker, "absence"):
        raise WhysoError(f"A {type(masker).__name__} is not a masker: it needs `absence` and `split`.")
    if model.surrogate is None:
        return
    if masker is not None:
        raise WhysoError(f"A {type(model.surrogate).__name__} takes no masker.")
    if background is not None and model.surrogate.absence:
        raise WhysoError(f"A {type(model.surrogate).__name__} takes no background.")


def _resolve_masker(
    model: LoadedModel, background: object, masker: Masker | TableMasker | None, resolver: LayoutResolver
) -> Masker | TableMasker | None:
    if isinstance(model.source, Game):
        return model.source
    if isinstance(masker, TextMasker):
        return masker.adopt_mask_token(model.tokenizer)
    if background is None:
        return masker
    if isinstance(background, maskers.Background):
        return background
    return maskers.Background(resolver.convert_table(background, model.source_columns, "The background"))
