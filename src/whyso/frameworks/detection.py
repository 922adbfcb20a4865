"""Recognizes the models of Keras, JAX and ONNX without importing those libraries."""

from typing import Any

from whyso.core.imports import is_imported
from whyso.data.tables import Table
from whyso.data.tables.stack import Stack
from whyso.data.tensors import is_jax_array
from whyso.frameworks.jax_model import Jax
from whyso.frameworks.keras_model import wrap_keras_model
from whyso.frameworks.onnx_model import Onnx, is_onnx_model
from whyso.models.libraries import is_instance_of


def wrap_framework_model(model: Any) -> object:
    """Return the adapter of an ONNX model, a Keras 3 model or a result of `jax.jit`, and any other `model` itself."""
    if is_onnx_model(model):
        return Onnx(model)
    if is_instance_of(model, "keras", "Model") and is_imported("keras.ops"):  # Keras 2 has no `ops`
        return wrap_keras_model(model)
    return Jax(model) if is_instance_of(model, "jax.stages", "Wrapped") else model


def find_jax_model(function: Any, row: Table) -> Jax | None:
    """Return the adapter of a plain `function` if it computes with JAX. `row` is one of its inputs."""
    if not is_imported("jax") or is_instance_of(function, "torch.nn", "Module"):
        return None
    structure = row.structure if isinstance(row, Stack) else None
    if structure and structure.device is not None:
        return None
    model = Jax(function)
    if not is_imported("torch") or (structure and structure.is_jax):
        return model
    import jax

    # With both frameworks loaded and data of neither, only a call can tell.
    inputs = jax.device_put(model.convert_batch(row))
    try:
        return model if is_jax_array(function(inputs)) else None
    except Exception:  # a function of tensors fails in its own way
        return None
