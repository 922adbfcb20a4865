"""The log-probabilities of an answer's tokens after each of many prompts, in packed or plain batches."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyso.core.arrays import Floats, Ints
from whyso.core.backends import get_torch_backend
from whyso.core.batching import DeviceMemoryError, is_out_of_memory
from whyso.core.forks import PerProcess
from whyso.llm.prefixes import Pack, build_packs, build_probe
from whyso.neural.inference import enter_prediction_mode
from whyso.neural.sequences import TokenBatcher, pad_sequences

Ids = list[int]
network_lock = PerProcess(threading.Lock)  # each input has a `Predictor` of its own, but they share the network

_PROBED_TOKENS = 4
# The largest relative error of a pack's logits. Rounding stays below these, and an ignored mask exceeds them.
_TOLERANCES = {torch.bfloat16: 0.1, torch.float16: 0.025}
_DEFAULT_TOLERANCE = 1e-3


class TeacherForcing:
    """Scores answers with a Transformers network. `shares_prefixes` is None until a pack has been verified."""

    def __init__(self, network: Any, pad_id: int) -> None:
        self.network = network
        self.pad_id = pad_id
        self.shares_prefixes: bool | None = None
        self._verified: tuple[torch.dtype | None, int, int] = None, 0, 0  # dtype, sequence length, pack length
        self._batcher = TokenBatcher()

    def compute_log_probs(self, answer: Ids, prompts: Sequence[Ids]) -> Iterator[tuple[int, list[float]]]:
        """Yield the index of each prompt with its log-probabilities, as soon as its batch is done."""
        is_causal = not self.network.config.is_encoder_decoder
        suffix = answer[:-1] if is_causal else []
        sequences = [prompt + suffix for prompt in prompts]
        # LongRoPE selects its frequencies by the longest sequence of a batch.
        switch_length = _get_rope_switch_length(self.network.config.get_text_config())
        for is_long in (True, False):
            group = [index for index, sequence in enumerate(sequences) if (len(sequence) > switch_length) == is_long]
            if not group:
                continue
            for position, log_probs in self._score_sequences([sequences[index] for index in group], answer):
                yield group[position], log_probs

    def _score_sequences(self, sequences: list[Ids], answer: Ids) -> Iterator[tuple[int, list[float]]]:
        is_causal = not self.network.config.is_encoder_decoder
        pending = dict(enumerate(sequences))
        with suppress(DeviceMemoryError):  # one sequence may fit where one pack does not
            packs = self._select_packs(sequences) if is_causal else []
            batches = self._batcher.run_batches(
                lambda indices: self._score_packs([packs[index] for index in indices], answer),
                [len(pack.tokens) for pack in packs],
                self.network.device,
            )
            for indices, log_probs in batches:
                members = [member for index in indices for member in packs[index].members]
                for member in members:
                    del pending[member]
                yield from zip(members, log_probs.tolist())
        members = list(pending)
        batches = self._batcher.run_batches(
            lambda indices: self._score_plain([pending[members[index]] for index in indices], answer),
            [len(sequence) for sequence in pending.values()],
            self.network.device,
        )
        for indices, log_probs in batches:
            yield from zip([members[index] for index in indices], log_probs.tolist())

    def _select_packs(self, sequences: list[Ids]) -> list[Pack]:
        """Return the packs that cost less than plain passes, if this network reads packs correctly."""
        if self.shares_prefixes is False:
            return []
        config = self.network.config.get_text_config()
        hidden_size = getattr(config, "hidden_size", 0)
        # A window is part of the mask that a pack replaces.
        windows = [getattr(config, name, None) or np.inf for name in ("sliding_window", "attention_chunk_size")]
        packs = [
            pack
            for pack in build_packs(sequences, hidden_size)
            if pack.is_cheaper_than_plain(hidden_size) and pack.positions.max() < min(windows)
        ]
        if packs:
            longest = max((sequences[member] for pack in packs for member in pack.members), key=len)
            self._verify_packing(longest, max(len(pack.tokens) for pack in packs))
        return packs if self.shares_prefixes else []

    def _verify_packing(self, sequence: Ids, pack_length: int) -> None:
        """Set `shares_prefixes`, unless a sequence and a pack of these lengths have passed already.

        Some architectures refuse a mask or positions, some ignore them, and some do so only past a window.
        """
        dtype, verified_sequence_length, verified_pack_length = self._verified
        if dtype == self.network.dtype and len(sequence) <= verified_sequence_length:
            if pack_length <= verified_pack_length:
                return
            sequence = np.resize(sequence, verified_sequence_length).tolist()
        pack_length = max(pack_length, verified_pack_length, len(sequence) + _PROBED_TOKENS)
        try:
            error = self._measure_packing_error(sequence, pack_length)
        except Exception as failure:
            if is_out_of_memory(failure):
                raise DeviceMemoryError(str(failure)) from failure
            error = np.inf
        self.shares_prefixes = error <= _TOLERANCES.get(self.network.dtype, _DEFAULT_TOLERANCE)
        self._verified = self.network.dtype, len(sequence), pack_length

    def _measure_packing_error(self, sequence: Ids, pack_length: int) -> float:
        """Return the largest relative difference between packed and plain logits, over the last few tokens."""
        tail_length = min(_PROBED_TOKENS, max(1, len(sequence) - 1))
        probe = build_probe(sequence, tail_length, pack_length)
        with network_lock.get(), enter_prediction_mode(self.network):
            plain = self._compute_plain_logits([sequence], tail_length)
            packed = self._compute_logits(self._build_pack_inputs([probe]), probe.paths[0][-tail_length:])
        # Standard deviations over the vocabulary, since a shift of all logits changes no probability.
        relative_errors = (packed - plain).std(1) / plain.std(1).clamp(min=1e-30)
        return float(relative_errors.max())

    def _score_packs(self, packs: list[Pack], answer: Ids) -> Floats:
        width = max(len(pack.tokens) for pack in packs)
        scored = [row * width + path[-len(answer) :] for row, pack in enumerate(packs) for path in pack.paths]
        token_indices, logit_rows = np.unique(scored, return_inverse=True)
        with network_lock.get(), enter_prediction_mode(self.network):
            logits = self._compute_logits(self._build_pack_inputs(packs), token_indices)
            return _select_log_probs(logits, logit_rows, answer)

    def _build_pack_inputs(self, packs: list[Pack]) -> dict[str, Tensor]:
        width = max(len(pack.tokens) for pack in packs)
        arrays = np.zeros((3, len(packs), width), np.int64)
        arrays[0] = self.pad_id
        arrays[2] = np.arange(1, width + 1)  # padding attends only to itself
        for row, pack in enumerate(packs):
            arrays[:, row, : len(pack.tokens)] = pack.tokens, pack.positions, pack.subtree_ends
        tokens, positions, subtree_ends = get_torch_backend(self.network.device).upload(arrays)
        indices = torch.arange(width, device=tokens.device)
        is_hidden = (indices[:, None] < indices) | (indices[:, None] >= subtree_ends[:, None, None])
        dtype = self.network.dtype
        mask = torch.zeros_like(is_hidden, dtype=dtype).masked_fill_(is_hidden, torch.finfo(dtype).min)
        return {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}

    def _score_plain(self, sequences: list[Ids], answer: Ids) -> Floats:
        with network_lock.get(), enter_prediction_mode(self.network):
            if self.network.config.is_encoder_decoder:
                inputs = pad_sequences(sequences, self.pad_id, self.network.device)
                labels = torch.tensor([answer] * len(sequences), device=self.network.device)
                logits = self.network(**inputs, labels=labels).logits.flatten(0, 1).float()
            else:
                logits = self._compute_plain_logits(sequences, len(answer))
            return _select_log_probs(logits, np.arange(len(logits)), answer)

    def _compute_plain_logits(self, sequences: list[Ids], tail_length: int) -> Tensor:
        """Return the logits after the last `tail_length` tokens of each sequence, one after another."""
        inputs = pad_sequences(sequences, self.pad_id, self.network.device)
        width = inputs["input_ids"].shape[1]
        ends = np.array([row * width + len(sequence) for row, sequence in enumerate(sequences)])
        return self._compute_logits(inputs, (ends[:, None] + np.arange(-tail_length, 0)).ravel())

    def _compute_logits(self, inputs: dict[str, Tensor], token_indices: Ints) -> Tensor:
        """Return float32 logits after the tokens at `token_indices` of the flattened batch.

        `logits_to_keep` takes the same indices for every row, so a hook on the output layer selects them instead.
        """
        indices = get_torch_backend(self.network.device).upload(token_indices)
        calling_thread = threading.get_ident()
        is_selected = False

        def select_tokens(layer: torch.nn.Module, arguments: tuple[Tensor, ...]) -> Tensor | None:
            nonlocal is_selected
            is_per_token = len(arguments) == 1 and arguments[0].shape[:-1] == inputs["input_ids"].shape
            if threading.get_ident() != calling_thread or not is_per_token:
                return None
            is_selected = True
            return arguments[0].flatten(0, 1)[None, indices.to(arguments[0].device)]

        output_layer = self.network.get_output_embeddings() or torch.nn.Identity()
        with output_layer.register_forward_pre_hook(select_tokens):
            logits: Tensor = self.network(**inputs, use_cache=False).logits.flatten(0, 1)
        return (logits if is_selected else logits[indices.to(logits.device)]).float()


def _get_rope_switch_length(config: Any) -> float:
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    if "long_factor" not in rope:
        return np.inf
    name = "original_max_position_embeddings"
    return float(getattr(config, name, None) or rope.get(name) or np.inf)


def _select_log_probs(logits: Tensor, logit_rows: Ints, answer: Ids) -> Floats:
    """Return (sequences, answer tokens), where `logit_rows` lists the row of `logits` that predicts each."""
    backend = get_torch_backend(logits.device)
    indices = np.stack(np.broadcast_arrays(logit_rows.reshape(-1, len(answer)), answer))
    rows, targets = backend.upload(indices)
    return backend.download(logits.log_softmax(1)[rows, targets])
