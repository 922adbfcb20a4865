"""Loads Transformers models, and inspects their weights and configuration."""

from os import PathLike
from typing import Any

import torch

from whyso.core.errors import WhysoError, format_items
from whyso.neural.torch_internals import get_version


def load_checkpoint(auto_class: Any, name: str | PathLike[str], dtype: torch.dtype | str) -> Any:
    """Load a model by name or directory, and raise if the checkpoint lacks some of its weights."""
    network, report = auto_class.from_pretrained(name, dtype=dtype, output_loading_info=True)
    if report["missing_keys"]:
        raise WhysoError(
            f"The checkpoint {str(name)!r} is not a trained {type(network).__name__}: the weights "
            f"{format_items(sorted(report['missing_keys']), 3)} would be newly initialized."
        )
    return network


def count_layer_weights(network: torch.nn.Module) -> int:
    """Return about how many multiplications one token takes: the weights that are not in an embedding table."""
    embedding_ids = {id(module.weight) for module in network.modules() if isinstance(module, torch.nn.Embedding)}
    return sum(parameter.numel() for parameter in network.parameters() if id(parameter) not in embedding_ids)


def require_trained_head(network: Any) -> None:
    """Raise if `network` was loaded from a checkpoint of another class, and its new head was not trained since."""
    checkpoint_classes = getattr(network.config, "architectures", None)
    if not checkpoint_classes or any(cls.__name__ in checkpoint_classes for cls in type(network).__mro__):
        return
    layers = [module for module in network.modules() if isinstance(module, torch.nn.Linear)]
    if layers and _is_new_layer(layers[-1], next(network.parameters())):
        raise WhysoError(
            f"The checkpoint {network.name_or_path!r} is a {checkpoint_classes[0]}, so the head of this "
            f"{type(network).__name__} has newly initialized weights, and its outputs are random. "
            "Fine-tune it, or load a checkpoint that was trained for this task."
        )


def _is_new_layer(layer: torch.nn.Linear, loaded_parameter: torch.Tensor) -> bool:
    version = get_version(layer.weight)
    if layer.weight.is_meta or version is None:
        return False
    if layer.bias is not None:
        return not layer.bias.any()  # it starts at exactly 0, and any training step changes it
    # Transformers 5 marks the parameters that it loads, and writes a new one only once.
    is_unmarked = hasattr(loaded_parameter, "_is_hf_initialized") and not hasattr(layer.weight, "_is_hf_initialized")
    return is_unmarked and version <= 1 and layer.weight.grad is None
