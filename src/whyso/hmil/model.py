"""A trained network, its predictions for documents and for masks of one document, and its file format."""

import json
import os
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from whyso.core.arrays import Array, Floats
from whyso.core.errors import WhysoError
from whyso.core.registry import Registry, SavedClass
from whyso.data.documents import Document, MaskedDocumentBatch
from whyso.hmil.encoding import IGNORED, Vocabulary, build_batch
from whyso.hmil.network import Network
from whyso.hmil.schema import SchemaNode
from whyso.io.writing import write_atomically
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor

FORMAT_VERSION = 1
SAVED_EXTRACTORS = Registry(
    {
        "Number": SavedClass("hmil.extractors:Number", "center scale"),
        "Category": SavedClass("hmil.extractors:Category", "values"),
        "NGram": SavedClass("hmil.extractors:NGram", "n size"),
        "Object": SavedClass("hmil.extractors:Object", "keys"),
        "Array": SavedClass("hmil.extractors:Array", ""),
        "Map": SavedClass("hmil.extractors:Map", "key_size"),
    }
)
_BATCH_DOCUMENTS = 128
_GRADIENT_POINT_COUNT = 8
_RELATIVE_STEP = 1e-6  # of a finite difference


class Model:
    """A trained hierarchical multi-instance network, as `fit` and `load` return it.

    It predicts in float64, so that the batch has no significant effect on a result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or None
        The class labels, or None for a regression.
    label : str or None
        The key that held the training labels, if any. It is not part of the input.
    center, scale : float
        A regression predicts `center + scale * network output`.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.fit([{"size": 1}, {"size": 9}], ["small", "large"])  # doctest: +SKIP
    >>> model.predict([{"size": 8}]).tolist()  # doctest: +SKIP
    ['large']
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        network: Network,
        classes: Sequence[object] | None,
        center: float = 0,
        scale: float = 1,
        label: str | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.network = network.double().requires_grad_(False)
        self.classes_ = None if classes is None else np.array(classes)
        self.center = center
        self.scale = scale
        self.label = label
        self._cached_forward: MaskedForward | None = None

    def __repr__(self) -> str:
        task = "regression" if self.classes_ is None else f"{len(self.classes_)} classes"
        return f"hmil.Model({len(self.vocabulary.nodes)} schema nodes, {task})"

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_cached_forward": None}

    def predict(self, documents: Iterable[object]) -> Array:
        """Predict the class or the number of each document.

        Parameters
        ----------
        documents : iterable
            JSON documents. Nulls, and keys or types that training did not have, count as absent.

        Returns
        -------
        ndarray of shape (n_documents,)
            Elements of `classes_`, or numbers for a regression.
        """
        outputs = self._compute_outputs(documents)
        return outputs[:, 0] if self.classes_ is None else np.asarray(self.classes_[outputs.argmax(1)])

    def predict_proba(self, documents: Iterable[object]) -> Floats:
        """Predict the class probabilities of each document.

        Parameters
        ----------
        documents : iterable
            JSON documents.

        Returns
        -------
        ndarray of shape (n_documents, n_classes)
            The probabilities, in the order of `classes_`.

        Raises
        ------
        WhysoError
            If the model is a regression.
        """
        if self.classes_ is None:
            raise WhysoError("A regression has no probabilities. Use predict.")
        return self._compute_outputs(documents)

    def masked(self, document: object) -> "MaskedForward":
        """Encode a document once, and return the model as a function of masks over its parts.

        Parameters
        ----------
        document : dict or list
            A JSON document. Its parts are the players of `maskers.Json()`.

        Returns
        -------
        callable
            Maps masks of shape (n_masks, n_parts) to outputs of shape (n_masks, n_outputs). For boolean masks it
            equals the model on the pruned document. Masks from 0 to 1 are soft, and differentiable as a tensor.
        """
        forward = self._cached_forward
        if forward is None or forward.document is not document:
            forward = MaskedForward(self, document if isinstance(document, Document) else Document(document))
            self._cached_forward = forward
        return forward

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a NumPy `.npz` file, without pickle. `hmil.load` reads it.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace.

        Raises
        ------
        WhysoError
            If the file cannot be written, or an extractor is a subclass of whyso's.
        """
        description = {
            "whyso.hmil": FORMAT_VERSION,
            "places": self.vocabulary.nodes,
            "extractors": [_serialize_extractor(extractor) for extractor in self.vocabulary.extractors],
            "classes": None if self.classes_ is None else self.classes_.tolist(),
            "center": self.center,
            "scale": self.scale,
            "label": self.label,
        }
        weights = {name: tensor.float().numpy() for name, tensor in self.network.state_dict().items()}
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, description=np.array(json.dumps(description).encode()), **weights)

    def to_predictor(self) -> Predictor:
        """Return the predictor that an explainer calls, which also has gradients for soft masks."""
        return Predictor(self._compute_outputs, self._describe_outputs, gradient=self._compute_mask_gradient)

    def convert_outputs(self, raw_outputs: torch.Tensor) -> torch.Tensor:
        """Convert the network's outputs to probabilities, or to the scale of a regression's labels."""
        return self.center + self.scale * raw_outputs if self.classes_ is None else raw_outputs.softmax(1)

    def _compute_outputs(self, documents: Iterable[object] | MaskedDocumentBatch) -> Floats:
        if isinstance(documents, MaskedDocumentBatch):
            if documents.document.depth is None:
                return self.masked(documents.document).predict_masked_batch(documents)
            documents = documents.native
        if isinstance(documents, dict | str):
            raise WhysoError(f"documents must be a list of documents, even for one; got a {type(documents).__name__}.")
        batch_outputs = [np.zeros((0, self.network.head.out_features))]
        document_iterator = iter(documents)
        while batch_documents := list(islice(document_iterator, _BATCH_DOCUMENTS)):
            encoded = self.vocabulary.encode_documents(batch_documents)
            batch = build_batch(encoded, np.arange(len(encoded.nodes)))
            raw_outputs = self.network(self.network.embed_parts(encoded.features), batch)
            batch_outputs.append(self.convert_outputs(raw_outputs).numpy())
        return np.concatenate(batch_outputs)

    def _describe_outputs(self, output_count: int) -> Outputs:
        if self.classes_ is None:
            return replace(Outputs.from_count(1), target_std=self.scale)
        return Outputs.from_classes(self.classes_.tolist(), len(self.classes_), "probability", "identity")

    def _compute_mask_gradient(self, batch: MaskedDocumentBatch, score: Callable[[Floats], Floats]) -> Floats:
        """Return the gradient of `score` with respect to each part's presence, averaged over uniform soft masks."""
        if batch.document.depth is not None:
            raise WhysoError("scorer='gradient' needs the document split in full, with no depth=.")
        levels = torch.linspace(1 / _GRADIENT_POINT_COUNT, 1, _GRADIENT_POINT_COUNT, dtype=torch.float64)
        masks = levels[:, None].repeat(1, len(batch.document)).requires_grad_()
        with torch.enable_grad():
            outputs = self.masked(batch.document)(masks)
        # `score` takes NumPy arrays, so its gradient is a finite difference.
        values = outputs.detach().numpy()
        perturbations = _RELATIVE_STEP * np.eye(values.shape[1])[:, None] * (np.abs(values) + 1e-30)
        score_gradients = np.column_stack(
            [(score(values + perturbation) - score(values)) / perturbation.sum(1) for perturbation in perturbations]
        )
        (mask_gradients,) = torch.autograd.grad(outputs, masks, torch.from_numpy(score_gradients))
        return np.asarray(mask_gradients.mean(0).numpy())


class MaskedForward:
    """A model as a function of masks over `document`. The time per boolean mask grows with its present parts."""

    def __init__(self, model: Model, document: Document) -> None:
        self.document = document
        self._model = model
        self._encoded = model.vocabulary.encode_documents([document])
        self._embeddings = model.network.embed_parts(self._encoded.features)

    def __call__(self, masks: Any) -> Any:
        """Return the outputs for `masks` of shape (masks, parts): a tensor for soft tensor masks, else an array."""
        if np.ndim(masks) != 2 or masks.shape[1] != len(self.document):
            raise WhysoError(f"masks must have the shape (count, {len(self.document)}); got {np.shape(masks)}.")
        if masks.dtype == bool:
            return self.predict_masked_batch(MaskedDocumentBatch(self.document, masks))
        masks_with_root = torch.nn.functional.pad(torch.as_tensor(masks).double(), (1, 0), value=1.0)
        copies, parts = np.divmod(np.arange(masks_with_root.numel()), masks_with_root.shape[1])
        batch = build_batch(self._encoded, parts, copies)
        presence = masks_with_root[:, torch.from_numpy(self._encoded.nodes != IGNORED)].reshape(-1)
        outputs = self._model.convert_outputs(self._model.network(self._embeddings, batch, presence))
        return outputs if isinstance(masks, torch.Tensor) else outputs.numpy()

    def predict_masked_batch(self, masked_batch: MaskedDocumentBatch) -> Floats:
        """Return the outputs for boolean masks of this document, as (masks, outputs)."""
        copies, parts = masked_batch.find_present_parts()
        # The masks omit the root, which is part 0 of every copy.
        all_copies = np.arange(len(masked_batch.masks))
        root_positions = np.searchsorted(copies, all_copies)
        copies = np.insert(copies, root_positions, all_copies)
        parts = np.insert(parts + 1, root_positions, 0)
        with torch.inference_mode():
            raw_outputs = self._model.network(self._embeddings, build_batch(self._encoded, parts, copies))
            return np.asarray(self._model.convert_outputs(raw_outputs).numpy())


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. No code from the file is executed.

    Parameters
    ----------
    path : str or path-like
        The `.npz` file.

    Returns
    -------
    Model
        The saved model.

    Raises
    ------
    WhysoError
        If the file cannot be read, is not such a model, or has a newer format.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.load("model.npz")  # doctest: +SKIP
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        description = json.loads(arrays.pop("description").item())
        if description["whyso.hmil"] > FORMAT_VERSION:
            raise WhysoError(f"{str(path)!r} was saved by a newer whyso, in format {description['whyso.hmil']}.")
        return _build_model(description, arrays)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise WhysoError(f"Cannot read {str(path)!r} as a whyso.hmil model: {error}") from error


def _build_model(description: dict[str, Any], weights: dict[str, Array]) -> Model:
    nodes = [SchemaNode(*fields) for fields in description["places"]]
    extractors = [SAVED_EXTRACTORS.classes[tag].build_instance(fields) for tag, fields in description["extractors"]]
    vocabulary = Vocabulary(nodes, extractors, description["label"])
    output_count, width = weights["head.weight"].shape
    with torch.random.fork_rng([]):  # the initialization must not advance the caller's generator
        network = Network(vocabulary, width, output_count)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    return Model(
        vocabulary, network, description["classes"], description["center"], description["scale"], description["label"]
    )


def _serialize_extractor(extractor: object) -> tuple[str, dict[str, object]]:
    tag = SAVED_EXTRACTORS.find_tag(type(extractor))
    if tag is None:
        raise WhysoError(f"Cannot save an extractor of type {type(extractor).__name__} without pickle.")
    return tag, SAVED_EXTRACTORS.classes[tag].get_fields(extractor)
