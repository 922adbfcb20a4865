"""Keras 3 models, each through the framework that is its backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError
from whyso.frameworks.base import Model, OutputFunction
from whyso.frameworks.batches import count_rows, flatten_outputs, map_arrays, translate_network_errors
from whyso.frameworks.jax_model import Jax


def wrap_keras_model(model: Any) -> object:
    """Return an object that runs `model` in inference mode: a `Model`, or a PyTorch module for that backend."""
    import keras

    if not model.built:  # a call would create random weights
        raise WhysoError(f"The Keras model {model.name!r} is not built, so it has no weights. Fit or load it first.")
    function = partial(model, training=False)
    backend = keras.backend.backend()
    if backend == "torch":
        from whyso.frameworks.keras_module import KerasModule

        return KerasModule(model)
    return Jax(function) if backend == "jax" else Keras(function)


@dataclass(eq=False)
class Keras(Model):
    """A `function` of Keras tensors, for backends other than JAX and PyTorch. Only TensorFlow has gradients."""

    function: Callable[[Any], Any]

    def predict(self, batch: Any) -> Array:
        """Return the outputs, as (rows, outputs)."""
        import keras

        with translate_network_errors(batch):
            outputs = self._compute_outputs(map_arrays(keras.ops.convert_to_tensor, batch))
        return np.asarray(keras.ops.convert_to_numpy(outputs), np.float64)

    def compute_gradients(self, batch: Any) -> Any:
        """Return the gradients, with one backward pass for each output."""
        import keras

        if keras.backend.backend() != "tensorflow":
            return super().compute_gradients(batch)
        import tensorflow as tf

        with translate_network_errors(batch):
            inputs = map_arrays(tf.convert_to_tensor, batch)
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                totals = tf.unstack(tf.reduce_sum(self._compute_outputs(inputs), axis=0))
            gradients_by_output = [tape.gradient(total, inputs, unconnected_gradients="zero") for total in totals]
        return tf.nest.map_structure(lambda *gradients: tf.stack(gradients, axis=-1).numpy(), *gradients_by_output)

    def compose_output(self, output: OutputFunction) -> "Keras":
        """Return the model whose outputs are `output` of this model's, which it receives as a tensor."""
        return Keras(lambda inputs: output(self._compute_outputs(inputs)))

    def _compute_outputs(self, inputs: object) -> Any:
        import keras

        return flatten_outputs(self.function(inputs), count_rows(inputs), keras.ops.reshape)
