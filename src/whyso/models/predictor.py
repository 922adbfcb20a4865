"""Calls a model with output validation, a concurrency limit and an optional cache."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Protocol

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.backends import Backend, BackendArray
from whyso.core.batching import BatchLimit
from whyso.core.errors import WhysoError
from whyso.core.forks import PerProcess
from whyso.data.batches import LazyBatch, to_native
from whyso.data.columns import Columns
from whyso.data.mixing import Mixture
from whyso.data.tables import Table
from whyso.data.tables.stack import as_stack_or_table
from whyso.data.tensors import as_array, is_cupy
from whyso.models.outputs import Outputs


class DeviceModel(Protocol):
    """A tensor model that mixes its inputs on its own device."""

    def select_backend(self, row: Table) -> Backend:
        """Return the backend of the device on which the model takes `row`."""

    def predict_mixture(self, mixture: Any) -> BackendArray:
        """Return the outputs for a `Mixture`, as a tensor of shape (inputs, outputs)."""


class _OutputCache:
    """A thread-safe cache of the outputs for the `max_size` most recently used inputs."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._entries: OrderedDict[Hashable, Floats] = OrderedDict()
        self._lock = PerProcess(threading.Lock)

    def get_entries(self, keys: Iterable[Hashable]) -> dict[Hashable, Floats]:
        """Return the entries for those `keys` that are cached."""
        with self._lock.get():
            return {key: self._entries[key] for key in keys if key in self._entries}

    def store_entries(self, entries: Mapping[Hashable, Floats]) -> None:
        """Store `entries` as the most recently used, and evict the least recently used."""
        with self._lock.get():
            for key, values in entries.items():
                self._entries[key] = values
                self._entries.move_to_end(key)
            while len(self._entries) > self._max_size:
                self._entries.popitem(last=False)


@dataclass(eq=False)
class Predictor:
    """A model as a function from a batch to a validated matrix of outputs.

    Attributes
    ----------
    function : callable
        Takes a batch, which is a list, an array or a `Table`, and returns its outputs.
    describe_outputs : callable
        Takes the number of outputs and returns their `Outputs`.
    columns : Columns or None
        The columns that the model reads, if they are known.
    max_concurrency : int
        The maximum number of concurrent calls of `function`.
    cache_size : int
        The number of distinct inputs whose outputs are cached.
    gradient : callable or None
        For a model that accepts soft masks: takes the unmasked input and a score function, and returns the derivative
        of the score with respect to each player.
    accepts_mixtures : bool
        Whether `function` accepts a `Mixture` of rows.
    device_model : DeviceModel or None
        The model, if it can mix rows on its own device.
    output_count : int or None
        The number of outputs, which the first call determines.
    batch_limit : BatchLimit
        The maximum number of cells in a batch, which out-of-memory errors lower.
    """

    function: Callable[[Any], object]
    describe_outputs: Callable[[int], Outputs] = Outputs.from_count
    columns: Columns | None = None
    max_concurrency: int = 1
    cache_size: int = 0
    gradient: Callable[..., Floats] | None = None
    accepts_mixtures: bool = False
    device_model: DeviceModel | None = None
    output_count: int | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._semaphore = PerProcess(partial(threading.Semaphore, self.max_concurrency))
        self._output_cache = _OutputCache(self.cache_size)
        self.batch_limit = BatchLimit(sys.maxsize)

    def __reduce__(self) -> tuple[type["Predictor"], tuple[object, ...]]:
        # Locks cannot be pickled, so only the constructor's arguments are.
        arguments = tuple(getattr(self, parameter.name) for parameter in fields(self) if parameter.init)
        return type(self), arguments

    @property
    def outputs(self) -> Outputs:
        """The description of the outputs. Before the first call it assumes a single output."""
        return self.describe_outputs(self.output_count or 1)

    def __call__(self, batch: object, input_count: int, bypass_cache: bool = False) -> tuple[Floats, int]:
        """Return the outputs of shape (input_count, outputs), and the number of inputs that the model evaluated.

        With `bypass_cache`, the model evaluates every input, and a lazy batch is first built in the caller's types.
        """
        if isinstance(batch, LazyBatch) and (bypass_cache or self.cache_size):
            batch = batch.table if isinstance(batch, Mixture) else batch.native
        if bypass_cache or not self.cache_size:
            return self._evaluate_batch(batch, input_count), input_count
        return self._evaluate_with_cache(batch)

    def predict_on_device(self, mixture: LazyBatch, backend: Backend) -> BackendArray:
        """Return the float64 outputs for a `Mixture`, on the device of `backend`."""
        assert self.device_model
        with self._semaphore.get():
            values = self.device_model.predict_mixture(mixture).to(backend.xp.float64)
        self._require_output_count(values.shape[1])
        _require_finite(values, backend.xp, "The model")
        return values

    def _evaluate_batch(self, batch: object, input_count: int) -> Floats:
        with self._semaphore.get():
            values = validate_outputs(self.function(batch), input_count, "The model")
        self._require_output_count(values.shape[1])
        return values

    def _evaluate_with_cache(self, batch: Any) -> tuple[Floats, int]:
        table = None if isinstance(batch, list) else as_stack_or_table(batch, "A batch")
        keys = [_compute_cache_key(item) for item in batch] if table is None else table.compute_row_keys()
        entries = self._output_cache.get_entries(keys)
        uncached_indices = {key: index for index, key in enumerate(keys) if key not in entries}
        if uncached_indices:
            uncached_batch = _select_inputs(batch, table, list(uncached_indices.values()))
            values = self._evaluate_batch(uncached_batch, len(uncached_indices))
            # A view of one row would keep the whole matrix alive.
            entries.update(zip(uncached_indices, map(np.copy, values)))
        self._output_cache.store_entries(entries)
        return np.array([entries[key] for key in keys]), len(uncached_indices)

    def _require_output_count(self, output_count: int) -> None:
        self.output_count = self.output_count or output_count
        if output_count != self.output_count:
            raise WhysoError(f"The model changed its output width from {self.output_count} to {output_count}.")


def validate_outputs(result: Any, input_count: int, source_name: str) -> Floats:
    """Return a copy of `result` as finite numbers of shape (input_count, outputs), or raise naming `source_name`."""
    if hasattr(result, "detach"):
        result = result.detach().cpu().double().numpy()
    elif is_cupy(result):
        result = as_array(result)
    try:
        values = np.array(result, np.float64)
    except (TypeError, ValueError) as error:
        raise WhysoError(f"{source_name} must return numbers, such as scores or probabilities: {error}.") from None
    require_output_shape(values.shape, input_count, source_name)
    _require_finite(values, np, source_name)
    return values.reshape(input_count, -1)


def require_output_shape(shape: tuple[int, ...], input_count: int, source_name: str) -> None:
    """Raise unless `shape` is (input_count,) or (input_count, outputs), with at least one output."""
    if len(shape) not in (1, 2) or shape[0] != input_count or 0 in shape:
        raise WhysoError(
            f"{source_name} returned the wrong length: shape {shape} for {input_count} inputs; "
            f"expected ({input_count},) or ({input_count}, outputs)."
        )


def call_with_native_batch(function: Callable[[Any], object], batch: object) -> object:
    """Call `function` with `batch` converted to the caller's own types."""
    return function(to_native(batch))


def _require_finite(values: BackendArray, xp: Any, source_name: str) -> None:
    if not xp.isfinite(values).all():
        invalid_value = "NaN" if xp.isnan(values).any() else "infinity"
        raise WhysoError(f"{source_name} returned {invalid_value} for a masked input.")


def _select_inputs(batch: Any, table: Table | None, indices: list[int]) -> object:
    """Return the inputs at `indices`, in the type of `batch`. `table` is the batch as rows, or None for a list."""
    if table is None:
        return [batch[index] for index in indices]
    rows = table.select_rows(np.array(indices))
    return rows if batch is table else rows.native


def _compute_cache_key(item: Any) -> Hashable:
    if hasattr(item, "tobytes"):
        return np.shape(item), item.tobytes()
    return repr(item)
