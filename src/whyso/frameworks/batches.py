"""Operations on a batch, which is one array, or a tuple, list or dict of arrays with the same number of rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.batching import is_out_of_memory
from whyso.core.errors import WhysoError


def map_arrays(function: Callable[[Any], object], batch: Any) -> Any:
    """Return `batch` with `function` applied to each of its arrays."""
    if isinstance(batch, dict):
        return {name: function(array) for name, array in batch.items()}
    if isinstance(batch, list | tuple):
        return type(batch)(map(function, batch))
    return function(batch)


def list_arrays(batch: Any) -> list[Any]:
    """Return the arrays of `batch`."""
    if isinstance(batch, dict):
        return list(batch.values())
    return list(batch) if isinstance(batch, list | tuple) else [batch]


def count_rows(batch: object) -> int:
    """Return the number of inputs in `batch`."""
    return len(list_arrays(batch)[0])


def pad_rows(array: Array, row_count: int) -> Array:
    """Return `array` with its last row repeated until it has `row_count` rows."""
    if len(array) == row_count:
        return array
    return array.take(np.arange(row_count), axis=0, mode="clip")


def flatten_outputs(outputs: Any, row_count: int, reshape: Callable[[Any, tuple[int, int]], Any]) -> Any:
    """Return a network's `outputs` as (rows, outputs). `reshape` is the function of its framework."""
    shape = getattr(outputs, "shape", None)
    if shape is None or (row_count > 1 and tuple(shape[:1]) != (row_count,)):
        actual = f"a {type(outputs).__name__}" if shape is None else f"the shape {tuple(shape)}"
        raise WhysoError(
            f"The network must return one array with a row for each input; got {actual} for {row_count} inputs."
        )
    return reshape(outputs, (row_count, -1))


@contextmanager
def translate_network_errors(batch: object, hint: str = "") -> Iterator[None]:
    """Raise a framework's exception as a `WhysoError` that describes `batch`, followed by `hint`."""
    try:
        yield
    except Exception as error:  # those of TensorFlow and ONNX Runtime have no other common base
        if isinstance(error, WhysoError) or is_out_of_memory(error):
            raise
        description = " and ".join(f"{array.shape} of {array.dtype}" for array in list_arrays(batch))
        raise WhysoError(f"The network failed on a batch of the shape {description}: {error} {hint}".strip()) from error
