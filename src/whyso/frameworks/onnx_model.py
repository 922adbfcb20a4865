"""ONNX models, which ONNX Runtime evaluates."""

import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from whyso.core.arrays import Array, split_range
from whyso.core.errors import WhysoError, format_items, require_choice
from whyso.data.tables import Table
from whyso.frameworks.base import Model
from whyso.frameworks.batches import count_rows, flatten_outputs, list_arrays, pad_rows, translate_network_errors
from whyso.models.libraries import is_instance_of

_NUMPY_TYPE_NAMES = {"float": "float32", "double": "float64", "string": "object"}  # the other names are the same


class Onnx(Model):
    """An ONNX model. It has no gradients, so it is explained by calling it.

    An `Explainer` also takes `model` directly. This class is needed only to select among several outputs.

    Parameters
    ----------
    model : path, onnx.ModelProto or onnxruntime.InferenceSession
        The model. A path or a `ModelProto` runs on the CPU, and a session on its own providers.
    output : str, optional
        The name of the output to explain. By default it is the only floating-point output, such as a classifier's
        probabilities beside its label.

    Raises
    ------
    WhysoError
        If ONNX Runtime cannot load `model`, or `output` does not determine one output.

    Examples
    --------
    >>> import whyso
    >>> model = whyso.frameworks.Onnx("encoder.onnx", output="logits")  # doctest: +SKIP
    """

    def __init__(self, model: object, output: str | None = None) -> None:
        self._model = os.path.abspath(model) if isinstance(model, str | os.PathLike) else model
        self._session = _create_session(self._model)
        self._inputs = {node.name: node for node in self._session.get_inputs()}
        self._output_name = _select_output(self._session.get_outputs(), output)
        batch_sizes = (node.shape[0] for node in self._inputs.values() if node.shape)
        self._fixed_batch_size = next((size for size in batch_sizes if isinstance(size, int) and size > 0), None)

    def __reduce__(self) -> tuple[type, tuple[object, str]]:
        # A session cannot be pickled, so it is created again.
        return type(self), (self._model, self._output_name)

    def predict(self, batch: Any) -> Array:
        """Return the outputs, as (rows, outputs)."""
        feed = {name: _cast_input(array, self._inputs[name]) for name, array in self._name_inputs(batch).items()}
        row_count = count_rows(feed)
        batch_size = self._fixed_batch_size or row_count
        outputs = [
            self._run_session({name: pad_rows(array[rows], batch_size) for name, array in feed.items()})
            for rows in split_range(row_count, batch_size)
        ]
        return np.concatenate(outputs)[:row_count]

    def _convert_table(self, table: Table) -> object:
        """Return the columns by name if the model has an input for each, and otherwise one matrix."""
        names = table.names or ()
        if len(self._inputs) == 1 and tuple(self._inputs) != names:
            return table.to_matrix()
        self._require_input_names(names)
        columns = {name: table.get_column(column) for column, name in enumerate(names)}
        return {
            name: cells[:, None] if len(self._inputs[name].shape) == 2 else cells for name, cells in columns.items()
        }

    def _name_inputs(self, batch: object) -> dict[str, Array]:
        if isinstance(batch, dict):
            self._require_input_names(tuple(batch))
            return batch
        arrays = list_arrays(batch)
        if len(arrays) != len(self._inputs):
            raise WhysoError(
                f"The ONNX model has the inputs {format_items(self._inputs)}, but the number of arrays is "
                f"{len(arrays)}. Pass a tuple or a dict with an array for each, or a table with those columns."
            )
        return dict(zip(self._inputs, arrays))

    def _require_input_names(self, names: tuple[str, ...]) -> None:
        if set(names) != set(self._inputs):
            raise WhysoError(
                f"The ONNX model has the inputs {format_items(self._inputs)}, but the data has {format_items(names)}."
            )

    def _run_session(self, feed: dict[str, Array]) -> Array:
        with translate_network_errors(feed):
            (outputs,) = self._session.run([self._output_name], feed)
        if isinstance(outputs, list):  # a ZipMap node returns a dict from class to score for each row
            self.classes = list(outputs[0])
            outputs = np.array([[scores[label] for label in self.classes] for scores in outputs])
        return np.asarray(flatten_outputs(outputs, count_rows(feed), np.reshape))


def is_onnx_model(model: object) -> bool:
    """Return whether `model` is an ONNX Runtime session, a `ModelProto`, or the path of an `.onnx` file."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model).lower().endswith(".onnx")
    return is_instance_of(model, "onnxruntime", "InferenceSession") or is_instance_of(model, "onnx", "ModelProto")


def _create_session(model: Any) -> Any:
    if not find_spec("onnxruntime"):
        raise WhysoError("An ONNX model needs ONNX Runtime. Install whyso with its `onnx` extra.")
    import onnxruntime

    if isinstance(model, onnxruntime.InferenceSession):
        return model
    path_or_bytes = model.SerializeToString() if is_instance_of(model, "onnx", "ModelProto") else model
    try:
        return onnxruntime.InferenceSession(path_or_bytes, providers=["CPUExecutionProvider"])
    except Exception as error:  # those of ONNX Runtime have no other common base
        raise WhysoError(f"Cannot load the ONNX model: {error}") from error


def _select_output(nodes: list[Any], name: str | None) -> str:
    """Return `name`, or if it is None, the name of the only one of `nodes` that has floating-point scores."""
    if name is not None:
        require_choice("output", name, tuple(node.name for node in nodes))
        return name
    score_names = [str(node.name) for node in nodes if "float" in node.type or "double" in node.type]
    if len(score_names) != 1:
        raise WhysoError(
            f"The ONNX model has {len(score_names)} floating-point outputs among "
            f"{format_items(node.name for node in nodes)}. Select one with whyso.frameworks.Onnx(model, output=name)."
        )
    return score_names[0]


def _cast_input(array: Array, node: Any) -> Array:
    """Return `array` in the dtype of the input `node`. Only floating-point numbers may be rounded."""
    type_name = node.type.removeprefix("tensor(").removesuffix(")")
    try:
        with np.errstate(invalid="ignore"):
            cast_array = array.astype(_NUMPY_TYPE_NAMES.get(type_name, type_name), copy=False)
        if cast_array.dtype.kind in "iub" and not np.array_equal(cast_array, array):
            raise ValueError("a value is fractional, missing or out of range")
        if type_name == "string" and not all(isinstance(cell, str) for cell in cast_array.flat):
            raise ValueError("a value is not a str")
    except (TypeError, ValueError) as error:
        raise WhysoError(f"The ONNX input {node.name!r} takes a {node.type}; got {array.dtype}: {error}.") from None
    return cast_array
