"""Loads a language model of the Transformers library, and checks that it can be explained."""

from typing import Any

import torch
import transformers

from whyso.core.errors import WhysoError, require_choice
from whyso.neural.checkpoints import load_checkpoint, require_trained_head

_DTYPES = ("float32", "float64", "bfloat16", "float16", "auto")


def resolve_placement(
    device: str | torch.device | None, dtype: str | torch.dtype | None
) -> tuple[torch.device, torch.dtype | str]:
    """Validate the `device` and `dtype` of a model that is loaded by name. The defaults are the CPU and float32."""
    dtype_name = "float32" if dtype is None else str(dtype).removeprefix("torch.")
    require_choice("dtype", dtype_name, _DTYPES)
    try:
        resolved_device = torch.empty(0, device="cpu" if device is None else device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise WhysoError(f"device={device!r} is not available: {str(error).splitlines()[0]}") from error
    return resolved_device, "auto" if dtype_name == "auto" else getattr(torch, dtype_name)


def load_language_model(name: str, dtype: torch.dtype | str) -> Any:
    """Load the causal or sequence-to-sequence checkpoint `name`, a Hub name or a directory."""
    is_encoder_decoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    auto_class = transformers.AutoModelForSeq2SeqLM if is_encoder_decoder else transformers.AutoModelForCausalLM
    return load_checkpoint(auto_class, name, dtype)


def require_language_model(network: Any) -> None:
    """Raise unless `network` generates text from left to right, with a trained head."""
    if not hasattr(network, "generate"):
        raise WhysoError(f"A {type(network).__name__} generates no text. For a classifier, explain its pipeline.")
    config = network.config
    is_masked = any(name.endswith("ForMaskedLM") for name in config.architectures or ())
    if is_masked and not (getattr(config, "is_decoder", False) or config.is_encoder_decoder):
        raise WhysoError(
            f"{network.name_or_path!r} is a masked language model, in which a token sees those after it. "
            "llm.Transformers needs a causal or a sequence-to-sequence model."
        )
    require_trained_head(network)
