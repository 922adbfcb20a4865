"""Functions of JAX arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.data.tensors import as_array
from whyso.frameworks.base import Model, OutputFunction
from whyso.frameworks.batches import count_rows, flatten_outputs, map_arrays, pad_rows, translate_network_errors

_GRADIENT_HINT = "method='gradient' needs a function that JAX can differentiate, so token ids need method='auto'."


@dataclass(eq=False)
class Jax(Model):
    """A function of JAX arrays, with gradients by JAX.

    JAX compiles for each shape, so every batch is padded to a power of two with copies of its last row.

    Parameters
    ----------
    function : callable
        Maps a batch to an array with one row per input. Several inputs arrive as one tuple, list or dict.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> model = whyso.frameworks.Jax(lambda rows: (rows**2).sum(axis=1))
    >>> whyso.Explainer(model, background=np.zeros((1, 2))).attribute([[1.0, 2.0]], "gradient")  # doctest: +SKIP
    """

    function: Callable[[Any], Any]

    def predict(self, batch: Any) -> Array:
        """Return the outputs, as (rows, outputs)."""
        with translate_network_errors(batch):
            outputs = self._compute_outputs(_upload_padded_batch(batch))
        return as_array(outputs)[: count_rows(batch)]

    def compute_gradients(self, batch: Any) -> Any:
        """Return the gradients, with one backward pass for each output."""
        import jax

        with translate_network_errors(batch, _GRADIENT_HINT):
            outputs, pull_back = jax.vjp(self._compute_outputs, _upload_padded_batch(batch))
            gradients_by_output = []
            for output_index in range(outputs.shape[1]):
                cotangent = np.zeros(outputs.shape, outputs.dtype)
                cotangent[:, output_index] = 1
                gradients_by_output.append(map_arrays(as_array, pull_back(cotangent)[0]))
        row_count = count_rows(batch)
        return jax.tree.map(lambda *gradients: np.stack(gradients, axis=-1)[:row_count], *gradients_by_output)

    def compose_output(self, output: OutputFunction) -> "Jax":
        """Return the model whose outputs are `output` of this model's, which it receives as a JAX array."""
        return Jax(lambda inputs: output(self._compute_outputs(inputs)))

    def _compute_outputs(self, inputs: object) -> Any:
        import jax

        return flatten_outputs(self.function(inputs), count_rows(inputs), jax.numpy.reshape)


def _upload_padded_batch(batch: object) -> object:
    import jax

    padded_count = 1 << (count_rows(batch) - 1).bit_length()
    return jax.device_put(map_arrays(partial(pad_rows, row_count=padded_count), batch))
