"""Runs a network on sequences of different lengths."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from whyso.core.backends import HOST, get_torch_backend, select_backend
from whyso.core.batching import BatchLimit
from whyso.core.errors import WhysoError

T = TypeVar("T")
_BATCH_TOKENS = 1024  # on the CPU, and in the first batch on a device
_MAX_BATCH_TOKENS = 1 << 15
_CHARACTERS_PER_TOKEN = 6  # more than most texts have
_BOUNDARY_TOKENS = 32  # an upper bound on the tokens that splitting a word adds
_MAX_PADDING = 0.15  # of the longest sequence in a batch
_DEVICE_PADDING_TOKENS = 2048  # take about as long on a GPU as launching one more batch


def get_context_length(network: Any, tokenizer: Any) -> int:
    """Return the maximum number of tokens in an input."""
    config = network.config.get_text_config()
    limits = getattr(config, "max_position_embeddings", None), tokenizer.model_max_length
    return int(min(limit for limit in limits if limit and limit > 0))  # XLNet has -1


def require_within_context(lengths: Sequence[int], limit: int) -> None:
    """Raise if any of the token counts in `lengths` exceeds `limit`."""
    max_length = max(lengths)
    if max_length > limit:
        raise WhysoError(
            f"An input has {max_length:,} tokens, and the model's context holds {limit:,}. Nothing is cut off."
        )


def require_prefix_within_context(tokenizer: Any, text: str, limit: int) -> None:
    """Refuse a text whose beginning exceeds `limit` tokens. To tokenize all of it could take many seconds."""
    length = _CHARACTERS_PER_TOKEN * limit
    while length < len(text):
        prefix_ids = tokenizer(text[:length], verbose=False)["input_ids"]
        if len(prefix_ids) > limit + _BOUNDARY_TOKENS:
            raise WhysoError(
                f"An input has {len(text):,} characters, and the model's context holds {limit:,} tokens. "
                "Nothing is cut off."
            )
        length *= 2


def pad_sequences(sequences: Sequence[Sequence[int]], pad_id: int, device: torch.device) -> dict[str, torch.Tensor]:
    """Return `input_ids`, padded on the right, and their `attention_mask`."""
    arrays = np.zeros((2, len(sequences), max(map(len, sequences))), np.int64)
    arrays[0] = pad_id
    for row, sequence in enumerate(sequences):
        arrays[0, row, : len(sequence)] = sequence
        arrays[1, row, : len(sequence)] = 1
    input_ids, attention_mask = get_torch_backend(device).upload(arrays)
    return {"input_ids": input_ids, "attention_mask": attention_mask}


class TokenBatcher:
    """Groups sequences of similar length into batches, with a limit on the tokens for each device."""

    def __init__(self) -> None:
        self._limits: dict[torch.device, BatchLimit] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def run_batches(
        self, function: Callable[[list[int]], T], lengths: Sequence[int], device: torch.device
    ) -> Iterator[tuple[list[int], T]]:
        """Yield the indices of each batch of sequences, with the result of `function` for them."""
        limit = self._limits.setdefault(device, BatchLimit(_BATCH_TOKENS, _MAX_BATCH_TOKENS, select_backend(device)))
        max_padding = 0 if limit.backend is HOST else _DEVICE_PADDING_TOKENS
        pending = sorted(range(len(lengths)), key=lambda index: -lengths[index])
        while pending:
            width = lengths[pending[0]]
            padding = width - np.array([lengths[index] for index in pending])
            is_in_group = (padding <= _MAX_PADDING * width) | (padding.cumsum() <= max_padding)
            group_size = np.count_nonzero(is_in_group)
            group = pending[:group_size]
            pending = pending[group_size:]
            run_batch = partial(_call_on_slice, function, group)
            for batch, result in limit.run_batches(run_batch, len(group), max(1, width)):
                yield group[batch], result


def _call_on_slice(function: Callable[[list[int]], T], indices: list[int], batch: slice) -> T:
    return function(indices[batch])
