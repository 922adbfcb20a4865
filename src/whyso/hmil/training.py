"""Fits a network to labeled documents."""

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch.nn import functional
from torch.optim import swa_utils

from whyso.core.arrays import Array, Ints, split_range
from whyso.core.errors import WhysoError, require_choice, require_count
from whyso.core.workers import Progress, Workers
from whyso.data.tables import align_rows
from whyso.hmil.encoding import EncodedDocuments, Vocabulary, build_batch, prune_batch
from whyso.hmil.extractors import Extractor
from whyso.hmil.model import Model
from whyso.hmil.network import Network
from whyso.hmil.schema import NO_PARENT, Schema

_BATCH_SIZE = 32
_EVALUATION_BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.1
_AVERAGING_DECAY = 0.98
_MAX_MASKING_RATE = 0.5
_MIN_STEPS = 200
_MAX_STEPS_WITHOUT_VALIDATION = 1500
_MAX_EPOCHS = 100
_MIN_DOCUMENTS_FOR_VALIDATION = 300
_INITIAL_LOSS_DOCUMENTS = 1024
_MAX_INTEGER_CLASSES = 20  # or the square root of the number of documents, if that is larger


def fit(
    documents: Iterable[object],
    labels: Iterable[object] | str,
    seed: int = 0,
    *,
    task: str = "auto",
    extractors: Mapping[str, Extractor | None] | None = None,
    width: int = 32,
    epochs: int | None = None,
    patience: int = 5,
    progress: Progress = "auto",
) -> Model:
    """Train a hierarchical multi-instance network on JSON documents.

    With 300 documents or more, a tenth are held out for early stopping. With fewer, training stops once the training
    loss has halved. Neither rule applies during the first 200 steps.

    Parameters
    ----------
    documents : iterable
        At least 2 JSON documents, as dicts, lists and scalars.
    labels : iterable or str
        One label per document, all strings or all finite numbers; or the key under which each document has its label.
    seed : int, default 0
        Seeds the initial weights, the batches and the random masking.
    task : {"auto", "classification", "regression"}, default "auto"
        "auto" is a regression if the labels are numbers with fractions or with many distinct values.
    extractors : mapping, optional
        Maps a path such as `atoms[*].charge` to the extractor to use, or to None to ignore the path.
    width : int, default 32
        The length of each part's vector.
    epochs : int, optional
        The maximum number of epochs. Defaults to 100 with held-out documents, and otherwise to 1,500 steps.
    patience : int, default 5
        The number of epochs without a lower held-out loss after which training stops.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar. "auto" shows one in a terminal or notebook.

    Returns
    -------
    Model
        The trained model.

    Raises
    ------
    WhysoError
        If a document is not JSON, a label is missing or invalid, or all labels of a classification are equal.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> documents = [{"events": ["login"], "risky": False}, {"events": ["login", "fail"], "risky": True}]
    >>> hmil.fit(documents, "risky").classes_.tolist()  # doctest: +SKIP
    [False, True]
    """
    labels = align_rows(labels, documents, "labels")
    documents = list(documents)
    label_key = labels if isinstance(labels, str) else None
    if label_key is not None:
        documents, labels = _split_labels(documents, label_key)
    classes, targets = _encode_labels(list(labels), len(documents), task)
    center = 0.0
    scale = 1.0
    if classes is None:
        center = float(targets.mean())
        scale = float(targets.std()) or 1.0
        targets = ((targets - center) / scale).astype(np.float32)
    schema = Schema(documents, extractors)
    vocabulary = Vocabulary(schema.nodes, schema.fit_extractors(), label_key)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(require_count("seed", seed, 0))
        network = Network(vocabulary, require_count("width", width), 1 if classes is None else len(classes))
        encoded = vocabulary.encode_documents(documents)
        trainer = _Trainer(encoded, torch.from_numpy(targets), np.random.default_rng(seed))
        max_epochs = epochs and require_count("epochs", epochs)
        trainer.train_network(network, max_epochs, require_count("patience", patience), Workers(1, progress))
    return Model(vocabulary, network, classes, center, scale, label_key)


def _split_labels(documents: list[object], label_key: str) -> tuple[list[object], list[object]]:
    """Return copies of the documents without `label_key`, and their labels."""
    unlabeled_documents: list[object] = []
    labels = []
    for index, document in enumerate(documents):
        if not isinstance(document, Mapping) or label_key not in document:
            raise WhysoError(f"Document {index} has no label under the key {label_key!r}.")
        unlabeled_documents.append({key: value for key, value in document.items() if key != label_key})
        labels.append(document[label_key])
    return unlabeled_documents, labels


def _encode_labels(labels: list[Any], document_count: int, task: str) -> tuple[list[object] | None, Array]:
    """Return the classes and each label's class index; or, for a regression, None and the labels as floats."""
    require_choice("task", task, ("auto", "classification", "regression"))
    if len(labels) != document_count or document_count < 2:
        raise WhysoError(
            f"There are {len(labels)} labels for {document_count} documents. "
            "labels must have one label for each of at least 2 documents."
        )
    for index, label in enumerate(labels):
        is_finite_scalar = np.isscalar(label) and label == label and label not in (math.inf, -math.inf)
        if not is_finite_scalar or isinstance(label, str) != isinstance(labels[0], str):
            raise WhysoError(
                f"Document {index} has the label {label!r}. labels must be all text or all finite numbers."
            )
    label_array = np.array(labels)
    classes, class_indices = np.unique(label_array, return_inverse=True)
    is_numeric = label_array.dtype.kind in "iuf"
    max_class_count = max(_MAX_INTEGER_CLASSES, document_count**0.5)
    is_continuous = is_numeric and ((classes % 1).any() or len(classes) > max_class_count)
    if task == "regression" and not is_numeric:
        raise WhysoError(f"task='regression' needs labels that are numbers; got {labels[0]!r}.")
    if task == "regression" or (task == "auto" and is_continuous):
        return None, label_array.astype(np.float64)
    if len(classes) < 2:
        raise WhysoError(f"Every document has the label {labels[0]!r}, so there is nothing to learn.")
    return classes.tolist(), class_indices


class _Trainer:
    def __init__(self, encoded: EncodedDocuments, targets: torch.Tensor, rng: Generator) -> None:
        self._encoded = encoded
        self._targets = targets
        self._rng = rng

    def train_network(self, network: Network, max_epochs: int | None, patience: int, workers: Workers) -> None:
        """Train `network` in place, and leave it with the averaged weights that had the lowest loss."""
        order = self._rng.permutation(len(self._targets))
        has_validation = len(order) >= _MIN_DOCUMENTS_FOR_VALIDATION
        validation_indices, training_indices = np.split(order, [len(order) // 10 if has_validation else 0])
        monitored_indices = validation_indices if has_validation else training_indices
        steps_per_epoch = max(1, len(training_indices) // _BATCH_SIZE)
        max_epochs = max_epochs or (_MAX_EPOCHS if has_validation else _MAX_STEPS_WITHOUT_VALIDATION // steps_per_epoch)

        optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
        # A moving average of the weights predicts better, and with less variance, than the latest weights.
        update_average = swa_utils.get_ema_multi_avg_fn(_AVERAGING_DECAY)  # type: ignore[no-untyped-call]
        averager = swa_utils.AveragedModel(network, multi_avg_fn=update_average)
        averaged_network = averager.module
        assert isinstance(averaged_network, Network)
        initial_loss = self._compute_mean_loss(averaged_network, order[:_INITIAL_LOSS_DOCUMENTS])
        best_weights = averaged_network.state_dict()  # not a copy, so it is the latest until a loss is measured
        best_loss = math.inf
        epochs_without_improvement = 0
        with workers.track_progress(max_epochs, "epoch") as advance:
            for epoch in range(1, max_epochs + 1):
                for batch_indices in np.array_split(self._rng.permutation(training_indices), steps_per_epoch):
                    optimizer.zero_grad()
                    batch_loss = self._compute_loss(network, batch_indices, mask_randomly=True)
                    batch_loss.backward()  # type: ignore[no-untyped-call]
                    optimizer.step()
                    averager.update_parameters(network)
                advance(1)
                if epoch * steps_per_epoch < _MIN_STEPS:
                    continue
                loss = self._compute_mean_loss(averaged_network, monitored_indices)
                epochs_without_improvement += 1
                if loss < best_loss:
                    best_weights = deepcopy(averaged_network.state_dict())
                    best_loss = loss
                    epochs_without_improvement = 0
                should_stop = epochs_without_improvement >= patience if has_validation else loss < initial_loss / 2
                if should_stop:
                    break
        network.load_state_dict(best_weights)

    def _compute_loss(self, network: Network, document_indices: Ints, mask_randomly: bool) -> torch.Tensor:
        """Return the mean loss of a batch. Random masking trains the network on absent parts."""
        document_indices = np.sort(document_indices)
        offsets = self._encoded.offsets
        parts = np.concatenate([np.arange(offsets[index], offsets[index + 1]) for index in document_indices])
        batch = build_batch(self._encoded, parts)
        if mask_randomly:
            masking_rates = _MAX_MASKING_RATE * self._rng.random(len(document_indices))
            entry_to_document = np.cumsum(batch.parents == NO_PARENT) - 1
            batch = prune_batch(batch, self._rng.random(len(batch.parts)) >= masking_rates[entry_to_document])
        embeddings = network.embed_parts(self._encoded.features[batch.parts])
        outputs = network(embeddings, batch._replace(parts=np.arange(len(batch.parts))))
        targets = self._targets[document_indices]
        if targets.is_floating_point():
            return functional.mse_loss(outputs[:, 0], targets)
        return functional.cross_entropy(outputs, targets)

    def _compute_mean_loss(self, network: Network, document_indices: Ints) -> float:
        with torch.no_grad():
            batches = [document_indices[batch] for batch in split_range(len(document_indices), _EVALUATION_BATCH_SIZE)]
            losses = [len(batch) * float(self._compute_loss(network, batch, mask_randomly=False)) for batch in batches]
        return sum(losses) / len(document_indices)
