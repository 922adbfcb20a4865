"""A causal or sequence-to-sequence language model, scored by teacher forcing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from whyso.core.arrays import Floats
from whyso.core.deadline import get_deadline
from whyso.core.errors import WhysoError
from whyso.core.masks import hash_bytes
from whyso.data.messages import Message, format_answer
from whyso.llm.archive import ArchivePath, get_or_compute_results
from whyso.llm.base import LanguageModel
from whyso.llm.continuation import (
    encode_continuation,
    encode_target,
    format_chat_answer,
    format_plain_answer,
    render_conversations,
)
from whyso.llm.loading import load_language_model, require_language_model, resolve_placement
from whyso.llm.scores import LogProb
from whyso.llm.teacher_forcing import Ids, TeacherForcing, network_lock
from whyso.neural.checkpoints import count_layer_weights
from whyso.neural.inference import enter_prediction_mode
from whyso.neural.sequences import get_context_length, require_prefix_within_context, require_within_context

_ANSWER_MARGIN_TOKENS = 16
_FINGERPRINT_SAMPLE_SIZE = 8  # weights from each parameter
# Generation settings that do not change which token is the greedy one, or that are set for each call.
_NEUTRAL_SETTINGS = frozenset(
    {
        *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id"),
        *("do_sample", "temperature", "top_k", "top_p", "min_p", "num_beams", "length_penalty", "early_stopping"),
        *("max_length", "max_new_tokens", "use_cache", "cache_implementation"),
        *("output_attentions", "output_hidden_states", "transformers_version", "_from_model_config"),
    }
)


class Transformers(LanguageModel):
    """A language model of the Transformers library.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A name on the Hugging Face Hub, a directory, or a loaded model, which runs on its own device.
    tokenizer : optional
        Defaults to the tokenizer with the model's name.
    chat : bool, default True
        Whether a text is a user's message, if the tokenizer has a chat template.
    archive : path, optional
        An SQLite file that stores every result.
    device : str or torch.device, optional
        For a name or a directory, the device to load onto, such as "cuda". Defaults to the CPU.
    dtype : str or torch.dtype, optional
        For a name or a directory: "float32" (the default), "float64", "bfloat16", "float16", or "auto" for the
        checkpoint's own.

    Attributes
    ----------
    network : torch.nn.Module
        The loaded model.
    tokenizer : transformers.PreTrainedTokenizerBase
        Its tokenizer.

    Raises
    ------
    WhysoError
        If the model cannot be loaded, does not generate text, or has newly initialized weights.

    Examples
    --------
    >>> model = llm.Transformers("HuggingFaceTB/SmolLM2-135M-Instruct")  # doctest: +SKIP
    >>> Explainer(model, output=llm.LogProb("Paris")).attribute("Name the capital of France.")  # doctest: +SKIP
    """

    default_score = LogProb()
    has_log_probs = True

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        chat: bool = True,
        archive: ArchivePath = None,
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
    ) -> None:
        self.archive = archive
        is_loaded = isinstance(model, torch.nn.Module)
        if is_loaded and (device is not None or dtype is not None):
            raise WhysoError("device and dtype are for a model that is loaded by name. Convert this one with .to().")
        device, dtype = resolve_placement(device, dtype)
        try:
            if not is_loaded:
                model = load_language_model(model, dtype).to(device)
            self.network: Any = model
            self.tokenizer: Any = tokenizer or transformers.AutoTokenizer.from_pretrained(self.network.name_or_path)
        except (OSError, ValueError) as error:
            raise WhysoError(f"Cannot load the language model or its tokenizer: {error}") from error
        require_language_model(self.network)
        self.chat = chat and bool(self.tokenizer.chat_template)
        self.context_length = get_context_length(self.network, self.tokenizer)
        self._scorer = TeacherForcing(self.network, self._pad_id)

    @property
    def shares_prefixes(self) -> bool | None:
        """Whether packed prompts have matched plain passes; None until some have been compared."""
        return self._scorer.shares_prefixes

    @property
    def _fingerprint(self) -> object:
        """The archive's key for the model. A sample of the weights tells a fine-tuned network from its namesake."""
        if self.archive is None:
            return None
        sample = []
        for parameter in self.network.parameters():
            stride = 1 + parameter.numel() // _FINGERPRINT_SAMPLE_SIZE
            sample.append(parameter.detach().reshape(-1)[::stride].tolist())
        return self.network.name_or_path, str(self.network.dtype), hash_bytes(str(sample).encode())

    def count_tokens(self, prompt: object) -> int:
        """Return the number of tokens of `prompt`, with its chat template."""
        return len(self.encode(prompt))

    def count_answer_tokens(self, answer: str) -> int:
        """Return an upper bound, with room for a leading space and for the template's form of a tool call."""
        return len(self.tokenizer(answer, verbose=False)["input_ids"]) + _ANSWER_MARGIN_TOKENS

    def count_layer_weights(self) -> int:
        """Return the number of weights that each token is multiplied by."""
        return count_layer_weights(self.network)

    def get_token_limit(self, max_tokens: int) -> int:
        """Return `max_tokens`, since a local model has no limit setting of its own."""
        return max_tokens

    def encode(self, prompt: object) -> Ids:
        """Return the token ids after which the answer to `prompt` starts."""
        return self.encode_batch([prompt])[0]

    def encode_batch(self, prompts: Sequence[object], trim_spaces: bool = False) -> list[Ids]:
        """Return each prompt's token ids.

        With `trim_spaces`, a plain text loses its trailing spaces, which `encode_answer` gives to the answer.
        """
        tokenizer = self.tokenizer
        texts = self._render_prompts(prompts, trim_spaces)
        for text in texts:
            require_prefix_within_context(tokenizer, text, self.context_length)
        options = {"verbose": False, "return_attention_mask": False, "return_token_type_ids": False}
        sequences = tokenizer(texts, add_special_tokens=not self.chat, **options)["input_ids"]
        start_id = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return [ids or [start_id] for ids in sequences]

    def _render_prompts(self, prompts: Sequence[object], trim_spaces: bool) -> list[str]:
        if self.chat:
            return render_conversations(self.tokenizer, prompts)
        texts = [prompt for prompt in prompts if isinstance(prompt, str)]
        if len(texts) < len(prompts):
            raise WhysoError("This model has no chat template, so it takes a text and not a conversation.")
        is_trimmed = trim_spaces and not self.network.config.is_encoder_decoder
        return [text.rstrip(" ") for text in texts] if is_trimmed else texts

    def encode_answer(self, prompt: object, message: Message) -> Ids:
        """Return the ids of an assistant's `message` as the continuation of `prompt`."""
        answer = format_answer(message) or message["content"]
        (prompt_text,) = self._render_prompts([prompt], trim_spaces=True)
        if self.network.config.is_encoder_decoder:
            ids = encode_target(self.tokenizer, answer)
        elif self.chat:
            continuation = format_chat_answer(self.tokenizer, prompt, prompt_text, message)
            ids = encode_continuation(self.tokenizer, prompt_text, continuation)
        else:
            continuation = format_plain_answer(str(prompt), answer)
            ids = encode_continuation(self.tokenizer, prompt_text, continuation)
        if not ids:
            raise WhysoError(f"The answer {answer!r} has no tokens.")
        return ids

    def generate_answers(self, prompts: Sequence[object], max_tokens: int) -> list[str]:
        """Return the text of the greedy answer to each prompt."""
        return [
            self.tokenizer.decode(self.generate(prompt, max_tokens), skip_special_tokens=True) for prompt in prompts
        ]

    def generate(self, prompt: object, max_tokens: int) -> Ids:
        """Return the ids of the greedy answer: the argmax at each step, without the checkpoint's penalties."""
        ids = self.encode(prompt)
        # The first release applied the penalties, so its answers are reused only where there are none.
        decoding_tag = "argmax" if self._find_penalty_resets() else "generate"
        settings = [self._fingerprint, decoding_tag, max_tokens]
        answers = get_or_compute_results(
            self.archive, settings, [ids], lambda _: [(0, self._generate_greedy(ids, max_tokens))]
        )
        return list(answers[0])

    def _find_penalty_resets(self) -> dict[str, object]:
        """Return the library's default for each generation setting of the checkpoint that would alter the logits."""
        defaults = transformers.GenerationConfig()
        names = self.network.generation_config.to_diff_dict().keys() - _NEUTRAL_SETTINGS
        return {name: getattr(defaults, name) for name in names if hasattr(defaults, name)}

    def _generate_greedy(self, ids: Ids, max_tokens: int) -> Ids:
        network = self.network
        get_deadline().raise_if_expired()
        require_within_context([len(ids) + 1], self.context_length)
        is_encoder_decoder = network.config.is_encoder_decoder
        inputs = torch.tensor([ids], device=network.device)
        options = self._find_penalty_resets() | {
            "max_new_tokens": max_tokens if is_encoder_decoder else min(max_tokens, self.context_length - len(ids)),
            "do_sample": False,
            "num_beams": 1,
        }
        with network_lock.get(), enter_prediction_mode(network):
            output = network.generate(
                inputs, attention_mask=torch.ones_like(inputs), pad_token_id=self._pad_id, **options
            )
        answer_start = 1 if is_encoder_decoder else len(ids)  # a decoder's output begins with its start token
        answer: Ids = output[0, answer_start:].tolist()
        has_end_token = len(answer) > 1 and answer[-1] in self.tokenizer.all_special_ids
        return answer[:-1] if has_end_token else answer

    @property
    def _pad_id(self) -> int:
        return int(self.tokenizer.pad_token_id or 0)

    def log_probs(self, prompts: Sequence[Ids], answer: Ids) -> Floats:
        """Return the log-probability of each token of `answer` after each prompt, of shape (prompts, tokens)."""
        appended_length = 0 if self.network.config.is_encoder_decoder else len(answer)
        require_within_context([len(prompt) + appended_length for prompt in prompts], self.context_length)
        compute = partial(self._scorer.compute_log_probs, answer)
        return np.array(get_or_compute_results(self.archive, [self._fingerprint, answer], prompts, compute))
