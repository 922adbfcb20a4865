"""What the adapters of called models share."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from whyso.adapters.protocol import CallOptions
from whyso.core.forks import PerProcess
from whyso.data.columns import Columns
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor

BatchFunction = Callable[[Any], Any]  # a method of the user's model


class CallingAdapter:
    """Keeps each predictor, so that its cache outlives a call, and limits concurrent calls across all of them."""

    columns: Columns | None = None

    def __init__(self, options: CallOptions) -> None:
        self.options = options
        self._predictors: dict[str, Predictor] = {}
        self._semaphore = PerProcess(partial(threading.Semaphore, options.threads))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_predictors", "_semaphore")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        CallingAdapter.__init__(self, self.options)

    def limit_calls(self, function: BatchFunction) -> BatchFunction:
        """Return `function` under this adapter's limit on concurrent calls."""
        return partial(call_under_semaphore, self._semaphore, function)

    def get_or_create_predictor(
        self, key: str, function: BatchFunction, describe: Callable[[int], Outputs]
    ) -> Predictor:
        """Return the predictor named `key`. `describe` names the outputs of `function`, given their number."""
        if key not in self._predictors:
            limited_function = self.limit_calls(function)
            self._predictors[key] = Predictor(
                limited_function, lru_cache(maxsize=1)(describe), self.columns, self.options.threads, self.options.cache
            )
        return self._predictors[key]


def call_under_semaphore(semaphore: PerProcess[threading.Semaphore], function: BatchFunction, batch: object) -> object:
    """Return `function(batch)`, computed while holding `semaphore`."""
    with semaphore.get():
        return function(batch)
