"""Loads a Hugging Face model for `whyso text`."""

from pathlib import Path

from whyso import llm
from whyso.core.errors import WhysoError


def load_pretrained_model(
    name: str, answer: str | None, archive: Path | None, device: str | None, dtype: str | None
) -> tuple[object, llm.LogProb | None]:
    """Return a classification pipeline and None, or a language model and the score of `answer`."""
    language_model_class = llm.Transformers  # raises if the llm extra is missing
    import transformers

    try:
        architectures = transformers.AutoConfig.from_pretrained(name).architectures or ()
        if any(architecture.endswith("ForSequenceClassification") for architecture in architectures):
            return _load_classifier(name, device, dtype), None
    except (OSError, ValueError) as error:
        raise WhysoError(f"Cannot load {name!r}: {error}") from error
    return language_model_class(name, archive=archive, device=device, dtype=dtype), llm.LogProb(answer)


def _load_classifier(name: str, device: str | None, dtype: str | None) -> object:
    """Return a pipeline. Without `device` or `dtype`, its own defaults apply."""
    import transformers

    from whyso.llm.loading import resolve_placement
    from whyso.neural.checkpoints import load_checkpoint

    resolved_device, resolved_dtype = resolve_placement(device, dtype or "auto")
    network = load_checkpoint(transformers.AutoModelForSequenceClassification, name, resolved_dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    pipeline_device = resolved_device if device else None
    return transformers.pipeline("text-classification", network, tokenizer=tokenizer, device=pipeline_device)
