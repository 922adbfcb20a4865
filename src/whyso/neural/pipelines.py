"""A Hugging Face pipeline that classifies texts or images, run in batches on its own preprocessor and network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import ImageClassificationPipeline, TextClassificationPipeline
from transformers.modeling_outputs import SequenceClassifierOutput

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError, format_items
from whyso.data.batches import to_native
from whyso.data.images import ImageConverter
from whyso.maskers.passages import require_text
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor
from whyso.neural.checkpoints import count_layer_weights, require_trained_head
from whyso.neural.inference import enter_prediction_mode
from whyso.neural.sequences import (
    TokenBatcher,
    get_context_length,
    require_prefix_within_context,
    require_within_context,
)
from whyso.neural.text_batches import Encoding, compute_logits

_PAIR_FIELDS = ("text", "text_pair")
_CUSTOM_PIPELINE = "The pipeline's scores are not those of its network. Pass a function that calls it."


@dataclass(eq=False)
class PipelineClassifier:
    """Computes a classification pipeline's scores for batches of texts or images."""

    pipeline: Any
    _activation: str | None = None
    _batcher: TokenBatcher = field(default_factory=TokenBatcher)

    def to_predictor(self) -> Predictor:
        """Return the predictor, or raise unless the pipeline is a trained classifier."""
        if not isinstance(self.pipeline, TextClassificationPipeline | ImageClassificationPipeline):
            raise WhysoError(
                f"A {type(self.pipeline).__name__} is not a classifier. For a language model, use whyso.llm."
            )
        require_trained_head(self.pipeline.model)
        return Predictor(self, self._describe_outputs)

    @property
    def _labels(self) -> list[str]:
        config = self.pipeline.model.config
        return [config.id2label[index] for index in range(config.num_labels)]

    def _describe_outputs(self, output_count: int) -> Outputs:
        if self._activation == "softmax":
            return Outputs.from_classes(self._labels, output_count, "probability", "identity")
        return Outputs(tuple(self._labels), "output")

    def __call__(self, batch: Any) -> Floats:
        """Return the scores, as (inputs, labels)."""
        if isinstance(self.pipeline, TextClassificationPipeline):
            texts = to_native(batch)
            return self._compute_scores(self._compute_text_logits(texts), texts[0])
        images = batch if isinstance(batch, list) else list(map(_to_pil_image, to_native(batch)))
        return self._compute_scores(self._compute_image_logits(images), images[0])

    def _compute_image_logits(self, images: list[Any]) -> Floats:
        network = self.pipeline.model
        pixels = torch.cat([self.pipeline.preprocess(image)["pixel_values"] for image in images])
        with enter_prediction_mode(network):
            logits = network(pixel_values=pixels.to(network.device)).logits
        return np.asarray(logits.double().cpu().numpy())

    def count_multiplications(self, text: str | Mapping[str, str]) -> int:
        """Return the approximate number of multiplications in one forward pass on `text`."""
        token_count = self._encode_text(text)["input_ids"].numel()
        return token_count * count_layer_weights(self.pipeline.model)

    def _encode_text(self, text: str | Mapping[str, str]) -> Encoding:
        """Preprocess one text or pair as the pipeline does, with its truncation, padding and token types."""
        tokenizer = self.pipeline.tokenizer
        options = self.pipeline._preprocess_params
        fields = text if isinstance(text, Mapping) else {"text": text}
        if "text" not in fields or not fields.keys() <= set(_PAIR_FIELDS):
            raise WhysoError(
                f"A pair of texts has the fields {format_items(_PAIR_FIELDS)}; got {format_items(fields)}."
            )
        limit = get_context_length(self.pipeline.model, tokenizer)
        truncation = options.get("truncation", "max_length" in options)
        for field_text in fields.values():
            require_text(field_text, "The input of a text pipeline")
            if truncation in (None, False, "do_not_truncate"):
                require_prefix_within_context(tokenizer, field_text, limit)
        encoding: Encoding = self.pipeline.preprocess(text, **options)
        if not encoding["input_ids"].numel():  # a decoder adds no special token, and cannot read an empty sequence
            encoding = self.pipeline.preprocess(tokenizer.bos_token or tokenizer.eos_token or "", **options)
        if not encoding["input_ids"].numel():
            raise WhysoError("This model cannot read an empty text. Use a masker with absent='pad'.")
        require_within_context([encoding["input_ids"].shape[-1]], limit)
        return encoding

    def _compute_text_logits(self, texts: list[str | Mapping[str, str]]) -> Floats:
        encodings = [self._encode_text(text) for text in texts]
        with enter_prediction_mode(self.pipeline.model):
            return compute_logits(self.pipeline.model, encodings, self._batcher)

    def _compute_scores(self, logits: Floats, first_input: Any) -> Floats:
        """Apply the activation. On the first call, compare the scores of `first_input` with the pipeline's."""
        if self._activation is not None:
            return _apply_activation(self._activation, logits)
        activation = self._find_activation()
        scores = _apply_activation(activation, logits)
        with enter_prediction_mode(self.pipeline.model):
            expected = self.pipeline([first_input], top_k=len(self._labels))[0]
        is_half_precision = self.pipeline.model.dtype.itemsize < 4
        if not _match_scores(scores[0], expected, tolerance=3e-2 if is_half_precision else 1e-4):
            raise WhysoError(_CUSTOM_PIPELINE)
        self._activation = activation
        return scores

    def _find_activation(self) -> str:
        """Return what the pipeline applies to logits. Real ones may be so large that softmax and sigmoid agree."""
        logits = np.linspace(0.5, 1.5, len(self._labels))[None]
        _, _, all_labels_options = self.pipeline._sanitize_parameters(top_k=logits.size)
        options = self.pipeline._postprocess_params | all_labels_options
        expected = self.pipeline.postprocess(SequenceClassifierOutput(logits=torch.tensor(logits)), **options)
        for activation in ("softmax", "sigmoid", "none"):
            if _match_scores(_apply_activation(activation, logits)[0], expected, 1e-5):
                return activation
        raise WhysoError(_CUSTOM_PIPELINE)


def _apply_activation(activation: str, logits: Floats) -> Floats:
    from scipy.special import expit, softmax

    if activation == "none":
        return logits
    return np.asarray(softmax(logits, axis=1) if activation == "softmax" else expit(logits))


def _match_scores(scores: Floats, results: list[dict[str, Any]], tolerance: float) -> bool:
    expected = sorted(result["score"] for result in results)
    return len(expected) == len(scores) and np.allclose(np.sort(scores), expected, rtol=tolerance, atol=tolerance)


def _to_pil_image(image: Any) -> Any:
    from PIL import Image

    pixels = ImageConverter(image).pixels
    if pixels.dtype != np.uint8:
        raise WhysoError(f"An image pipeline takes PIL images, or uint8 arrays; got {pixels.dtype}.")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
