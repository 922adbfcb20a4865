"""The interface between whyso and a network of any framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from whyso.core.errors import WhysoError
from whyso.data.batches import to_native
from whyso.data.tables import Table, as_table
from whyso.data.tensors import as_array, is_array
from whyso.frameworks.batches import list_arrays, map_arrays
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor

OutputFunction = Callable[[Any], Any]  # of a framework's arrays


class Model(ABC):
    """The base class of an adapter for a framework. Pass an instance of a subclass as the model of an `Explainer`.

    Only `predict` is required. `compute_gradients` enables `method="gradient"`, and `compute_multipliers` enables
    `method="deep"`. A batch is a NumPy array with one row per input, or a tuple, list or dict of such arrays if the
    explained data is one.

    Attributes
    ----------
    classes : sequence or None
        The class that each output scores. By default the outputs are numbered.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> class SumOfSquares(whyso.frameworks.Model):
    ...     def predict(self, batch):
    ...         return (batch**2).sum(axis=1)
    ...
    ...     def compute_multipliers(self, batch, references):
    ...         return batch + references
    >>> explainer = whyso.Explainer(SumOfSquares(), background=np.ones((1, 2)))
    >>> explainer.attribute(np.array([[2.0, 3.0]]), "deep").values.ravel().tolist()
    [3.0, 8.0]
    """

    classes: Sequence[Hashable] | None = None

    @abstractmethod
    def predict(self, batch: Any) -> Any:
        """Evaluate the network.

        Parameters
        ----------
        batch : ndarray, or tuple, list or dict of ndarray
            The inputs.

        Returns
        -------
        array-like of shape (n_inputs,) or (n_inputs, n_outputs)
            The outputs.
        """

    def compute_gradients(self, batch: Any) -> Any:
        """Differentiate each input's outputs with respect to its cells.

        Parameters
        ----------
        batch : ndarray, or tuple, list or dict of ndarray
            The inputs, as floating-point numbers.

        Returns
        -------
        array-like, or tuple, list or dict of array-like
            An array for each of `batch`, with its shape and then an axis of outputs, which one output may omit.
        """
        raise WhysoError(
            f"method='gradient' needs compute_gradients, which this {type(self).__name__} model does not implement. "
            "Use method='auto'."
        )

    def compute_multipliers(self, batch: Any, references: Any) -> Any:
        """Compute the DeepLIFT multipliers of each input against the reference at the same index.

        For each output, the sum of `multipliers * (input - reference)` must be the difference between the outputs of
        the input and the reference.

        Parameters
        ----------
        batch, references : ndarray, or tuple, list or dict of ndarray
            The inputs and their background rows, as floating-point numbers of the same shapes.

        Returns
        -------
        array-like, or tuple, list or dict of array-like
            The multipliers, with the shapes that `compute_gradients` returns.
        """
        raise WhysoError(
            "method='deep' is for a PyTorch network, or a whyso.frameworks.Model with compute_multipliers, which "
            f"this {type(self).__name__} model does not implement. Use method='gradient' or 'auto'."
        )

    def __call__(self, batch: object) -> object:
        """Return the outputs for a batch in any form that a masker produces."""
        if not isinstance(batch, list):
            return self.predict(self.convert_batch(batch))
        items = [as_array(item) for item in batch]
        if len({item.shape for item in items}) == 1:
            return self.predict(np.stack(items))
        return np.concatenate([as_array(self.predict(item[None])) for item in items])  # token ids of different lengths

    def convert_batch(self, batch: object) -> Any:
        """Return a table, or a batch in the caller's type, as NumPy arrays."""
        native_batch = to_native(batch)
        if all(map(is_array, list_arrays(native_batch))):
            return map_arrays(as_array, native_batch)
        return self._convert_table(batch if isinstance(batch, Table) else as_table(native_batch))

    def compose_output(self, output: OutputFunction) -> "Model":
        """Return the differentiable model whose outputs are `output` of this model's."""
        raise WhysoError(
            f"With this method, a {type(self).__name__} model must itself give the output to explain; "
            "got a function as output=."
        )

    def to_predictor(self) -> Predictor:
        """Return the predictor that calls this model."""
        return Predictor(self, self._describe_outputs)

    def _convert_table(self, table: Table) -> object:
        return table.to_matrix()

    def _describe_outputs(self, output_count: int) -> Outputs:
        if self.classes is None:
            return Outputs.from_count(output_count, "output")
        if len(self.classes) != max(output_count, 2):
            raise WhysoError(f"The model has {len(self.classes)} classes, but {output_count} outputs.")
        return Outputs.from_classes(self.classes, output_count, "output", None)
