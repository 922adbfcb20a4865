"""Runs a sequence classifier on batches in which each input gets the logits that it would get alone."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from whyso.core.arrays import Floats
from whyso.core.backends import get_torch_backend
from whyso.neural.sequences import TokenBatcher

Encoding = Mapping[str, torch.Tensor]  # one input, with a batch axis of 1

# In these, masked padding on the right changes nothing. Others mix positions without the mask (FNet, ConvBERT) or
# pool the last position (XLNet), so only inputs of equal length share a batch.
_PADDED_MODEL_TYPES = frozenset(
    {
        *("albert", "bert", "camembert", "distilbert", "electra", "modernbert", "mpnet", "roberta", "xlm-roberta"),
        *("gpt2", "llama", "mistral", "qwen2", "qwen3"),
    }
)


def compute_logits(network: Any, encodings: Sequence[Encoding], batcher: TokenBatcher) -> Floats:
    """Return the logits of a Transformers sequence classifier, as (encodings, labels)."""
    pad_id = getattr(network.config.get_text_config(), "pad_token_id", None)
    options = {"use_cache": False} if "use_cache" in inspect.signature(network.forward).parameters else {}

    def run_batch(group: list[int], positions: list[int]) -> Floats:
        inputs = _collate_encodings([encodings[group[position]] for position in positions], pad_id, network.device)
        return np.asarray(network(**inputs, **options).logits.cpu().double().numpy())

    logits = np.empty((len(encodings), network.config.num_labels))
    for group in _group_encodings(network.config, encodings, pad_id):
        lengths = [encodings[index]["input_ids"].shape[-1] for index in group]
        for positions, batch_logits in batcher.run_batches(partial(run_batch, group), lengths, network.device):
            logits[[group[position] for position in positions]] = batch_logits
    return logits


def _group_encodings(config: Any, encodings: Sequence[Encoding], pad_id: int | None) -> list[list[int]]:
    """Return groups of indices of the encodings that may share a batch."""
    if pad_id is None:  # a decoder then refuses a batch, since it cannot find the last token
        return [[index] for index in range(len(encodings))]
    has_custom_code = hasattr(config, "auto_map")
    can_pad = config.model_type in _PADDED_MODEL_TYPES and not has_custom_code
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for index, encoding in enumerate(encodings):
        is_paddable = can_pad and "attention_mask" in encoding
        shapes = None if is_paddable else tuple(tensor.shape for tensor in encoding.values())
        groups[tuple(encoding), shapes].append(index)
    return list(groups.values())


def _collate_encodings(
    encodings: Sequence[Encoding], pad_id: int | None, device: torch.device
) -> dict[str, torch.Tensor]:
    """Stack the inputs, with padding on the right."""
    inputs = {}
    for name in encodings[0]:
        rows = [encoding[name][0] for encoding in encodings]
        padding = (pad_id or 0) if name == "input_ids" else 0
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)
        inputs[name] = get_torch_backend(device).upload(padded.numpy())
    return inputs
