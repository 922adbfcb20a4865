"""Evaluates coalitions with as few model inputs as possible, in batches of bounded size."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.backends import HOST, Backend, BackendArray, get_backend
from whyso.core.batching import floor_power_of_two
from whyso.core.deadline import BatchPacer
from whyso.core.forks import unlocked_cached_property
from whyso.core.masks import pack_words
from whyso.core.workers import ProgressCallback
from whyso.data.mixing import MixtureRenderer
from whyso.games.coalition_cache import CoalitionCache
from whyso.games.game import Masked
from whyso.games.players import Players
from whyso.models.predictor import Predictor

BATCH_CELLS = 1 << 21
BATCH_INPUTS = 1 << 13
_BLOCK_INPUTS = 4 * BATCH_INPUTS
_MODEL_BATCH_INPUTS = 1 << 12  # amortizes the cost of a call, and keeps a network's activations near the CPU cache
# A `DeviceModel` divides its batches further to fit in memory.
_DEVICE_BATCH_CELLS = 1 << 28
_DEVICE_BATCH_INPUTS = 1 << 20

# Returns a slice of a sequence of coalitions, and the draw of each.
BatchBuilder = Callable[[slice], tuple[BackendArray, BackendArray]]
Transform = Callable[[Floats], Floats]


class Evaluator(ABC):
    """The game of one masked input, as estimators see it: each coalition has a value in each weighted draw.

    Coalitions are NumPy arrays or arrays of `backend`, and their values have the same type.

    Attributes
    ----------
    player_count : int
        The number of players.
    weights : ndarray of shape (draws,)
        The weights of the draws.
    live : ndarray of bool, shape (draws, players)
        Whether a player can affect the value in a draw.
    live_counts : ndarray of shape (draws,)
        The number of live players in each draw.
    batch_size : int
        The maximum number of coalitions in a call of `evaluate_batch`.
    inputs_per_value : int
        The number of model inputs that one value requires.
    """

    backend: Backend = HOST

    def __init__(
        self, masked: Masked, weights: Floats, live: Bools, batch_size: int, inputs_per_value: int = 1
    ) -> None:
        self.masked = masked
        self.players: Players = masked.players
        self.player_count = len(self.players)
        self.weights = weights
        self.live: Bools = np.broadcast_to(live, (len(weights), self.player_count))
        self.live_counts: Ints = np.broadcast_to(live.sum(1), len(weights))
        self.batch_size = batch_size
        self.inputs_per_value = inputs_per_value

    @abstractmethod
    def evaluate_batch(self, coalitions: Bools, draws: Ints) -> Floats:
        """Return the value of `coalitions[i]` in `draws[i]`, as (coalitions, outputs), for at most one batch."""

    @abstractmethod
    def _compute_end_values(self) -> tuple[Floats, Floats]: ...

    @unlocked_cached_property
    def end_values(self) -> tuple[Floats, Floats]:
        """Return the values of the full and the empty coalition. The first access calls the model."""
        return self._compute_end_values()

    @property
    def full_value(self) -> Floats:
        """The value of the full coalition, as (outputs,). It is the same in every draw."""
        return self.end_values[0]

    @property
    def empty_values(self) -> Floats:
        """The value of the empty coalition, as (draws, outputs)."""
        return self.end_values[1]

    @property
    def base_value(self) -> Floats:
        """The mean value of the empty coalition, as (outputs,)."""
        return self.weights @ self.empty_values

    @property
    def output_count(self) -> int:
        """The number of outputs."""
        return len(self.end_values[0])

    @property
    def overhead(self) -> int:
        """The number of model inputs for the full and the empty coalition, which every method needs."""
        input_count = 1 + len(self.masked.weights)
        if self.masked.baseline:
            input_count += 1 + len(self.masked.baseline.weights)
        return input_count

    def get_block_size(self, input_count: int, value_count: int, backend: Backend) -> int:
        """Return how many items to process at once, if each has that many model inputs and values per output."""
        input_limit = backend.block_scale * _BLOCK_INPUTS // max(1, input_count)
        value_limit = backend.block_scale * BATCH_CELLS // (value_count * self.output_count)
        return max(1, min(input_limit, value_limit))

    def evaluate_lazily(
        self, coalition_count: int, build_batch: BatchBuilder, out: BackendArray = None
    ) -> BackendArray:
        """Return the values of coalitions that are built one batch at a time. On a device, `out` is required."""
        values = np.empty((coalition_count, self.output_count)) if out is None else out
        for batch in split_range(coalition_count, self.batch_size):
            values[batch] = self.evaluate_batch(*build_batch(batch))
        return values

    def __call__(self, coalitions: Bools) -> Floats:
        """Return the mean value of each coalition over all draws, as (coalitions, outputs)."""
        means = np.zeros((len(coalitions), self.output_count))
        draws_per_block = max(1, BATCH_INPUTS // max(1, len(coalitions)))
        for draws in split_range(len(self.weights), draws_per_block):
            weights = self.weights[draws]
            build_batch = partial(_repeat_for_draws, coalitions, draws.start)
            values = self.evaluate_lazily(len(weights) * len(coalitions), build_batch)
            means += np.tensordot(weights, values.reshape(len(weights), *means.shape), 1)
        return means


def _repeat_for_draws(coalitions: Bools, first_draw: int, batch: slice) -> tuple[Bools, Ints]:
    """Return a slice of the sequence that has all `coalitions` in `first_draw`, then in the next draw, and so on."""
    draw_offsets, coalition_indices = np.divmod(np.arange(batch.start, batch.stop), len(coalitions))
    return coalitions[coalition_indices], first_draw + draw_offsets


class Calls(Evaluator):
    """Evaluates coalitions by calling the model. `evaluation_count` counts its inputs, which `advance` also receives.

    Coalitions in NumPy arrays that have the same live players share one model input. Coalitions on a device are not
    deduplicated, so estimators omit the empty and the full one.
    """

    def __init__(
        self, model: Predictor, masked: Masked, batch_size: int | None = None, advance: ProgressCallback | None = None
    ) -> None:
        player_count = len(masked.players)
        live = np.ones((1, player_count), bool) if masked.live is None else masked.live
        self._cell_count = max(player_count, masked.cell_count, 1)
        self._model_backend = _select_model_backend(model, masked)
        batch_size = batch_size or _select_batch_size(self._cell_count, self._model_backend)
        super().__init__(masked, masked.weights, live, batch_size)
        self.backend = self._model_backend
        self.model = model
        self.advance = advance
        self.evaluation_count = 0
        self._pacer = BatchPacer()
        live_words = pack_words(live)
        self._live_words = np.broadcast_to(live_words, (len(self.weights), live_words.shape[1]))

    @unlocked_cached_property
    def _cache(self) -> CoalitionCache:
        key_width = self._live_words.shape[1] + 1  # the last word is the draw
        return CoalitionCache(key_width, self.output_count)

    def _compute_end_values(self) -> tuple[Floats, Floats]:
        if self.masked.shared_cache is None and len(self.weights) == 1:  # one model call for both
            full_and_empty = np.repeat([[True], [False]], self.player_count, axis=1)
            values = self.call_model(full_and_empty, np.zeros(2, np.intp))
            return values[0], values[1:]
        full_value = self.call_model(np.ones((1, self.player_count), bool), np.zeros(1, np.intp))[0]
        shared_cache = {} if self.masked.shared_cache is None else self.masked.shared_cache
        if "empty" not in shared_cache:
            draws = np.arange(len(self.weights))
            shared_cache["empty"] = self.call_model(np.broadcast_to(False, (len(draws), self.player_count)), draws)
        return full_value, shared_cache["empty"]

    def evaluate_batch(self, coalitions: BackendArray, draws: BackendArray) -> BackendArray:
        """Return the value of each coalition in its draw, calling the model only for those that are not cached."""
        if get_backend(coalitions) is not HOST:
            return self.call_model(coalitions, draws)
        live_words = self._live_words.take(draws, axis=0)
        words = pack_words(coalitions) & live_words
        is_full = (words == live_words).all(1)
        values = np.where(is_full[:, None], self.full_value, self.empty_values.take(draws, axis=0))
        proper_indices = np.flatnonzero(words.any(1) & ~is_full)

        def compute_misses(miss_indices: Ints) -> BackendArray:
            indices = proper_indices[miss_indices]
            return self.call_model(coalitions.take(indices, axis=0), draws[indices])

        if len(proper_indices):
            keys = np.column_stack([words, draws.astype("<u8")]).take(proper_indices, axis=0)
            values[proper_indices] = self._cache.get_or_compute(keys, compute_misses)
        return values

    def call_model(self, coalitions: BackendArray, draws: BackendArray, bypass_cache: bool = False) -> BackendArray:
        """Call the model on every coalition. With `bypass_cache`, use the caller's input types, and skip its cache."""
        batch_values = []
        for chunk in self._pacer.iterate_batches(len(draws), self.batch_size):
            predict = partial(self._predict_batch, coalitions[chunk], draws[chunk], bypass_cache)
            batches = self.model.batch_limit.run_batches(predict, chunk.stop - chunk.start, self._cell_count)
            for _, (values, evaluation_count) in batches:
                batch_values.append(values)
                self.evaluation_count += evaluation_count
                if self.advance:
                    self.advance(evaluation_count)
        if len(batch_values) == 1:
            return batch_values[0]
        return get_backend(coalitions).xp.concatenate(batch_values)

    def _predict_batch(
        self, coalitions: BackendArray, draws: BackendArray, bypass_cache: bool, batch: slice
    ) -> tuple[BackendArray, int]:
        inputs = self.masked.render(coalitions[batch], draws[batch])
        input_count = batch.stop - batch.start
        if self._model_backend is HOST or bypass_cache:
            return self.model(inputs, input_count, bypass_cache)
        values = self.model.predict_on_device(inputs, self._model_backend)
        if get_backend(coalitions) is HOST:
            values = self._model_backend.download(values)
        return values, input_count


def _select_model_backend(model: Predictor, masked: Masked) -> Backend:
    # The model's cache is keyed by inputs in host memory.
    if model.device_model is None or model.cache_size or not isinstance(masked.render, MixtureRenderer):
        return HOST
    return model.device_model.select_backend(masked.render.row)


def _select_batch_size(cells_per_input: int, backend: Backend) -> int:
    if backend is HOST:
        return max(1, min(_MODEL_BATCH_INPUTS, BATCH_CELLS // cells_per_input))
    return floor_power_of_two(min(_DEVICE_BATCH_INPUTS, _DEVICE_BATCH_CELLS // cells_per_input))


class TransformedEvaluator(Evaluator):
    """Applies `transform` to the outputs of `inner` in each draw."""

    def __init__(self, inner: Evaluator, transform: Transform) -> None:
        super().__init__(inner.masked, inner.weights, inner.live, inner.batch_size)
        self.inner = inner
        self.transform = transform
        self.backend = inner.backend

    def _compute_end_values(self) -> tuple[Floats, Floats]:
        return self.transform(self.inner.full_value[None])[0], self.transform(self.inner.empty_values)

    def evaluate_batch(self, coalitions: Bools, draws: Ints) -> Floats:
        """Return the transformed value of each coalition in its draw."""
        return self.transform(self.inner.evaluate_batch(coalitions, draws))


class RebasedEvaluator(Evaluator):
    """The game of `inner`, except that the empty coalition has the base value of `baseline_game` in every draw."""

    def __init__(self, inner: Evaluator, baseline_game: Evaluator) -> None:
        super().__init__(inner.masked, inner.weights, inner.live, inner.batch_size)
        self.inner = inner
        self.baseline_game = baseline_game

    def _compute_end_values(self) -> tuple[Floats, Floats]:
        return self.inner.full_value, np.broadcast_to(self.baseline_game.base_value, self.inner.empty_values.shape)

    def evaluate_batch(self, coalitions: Bools, draws: Ints) -> Floats:
        """Return the value of each coalition in its draw, or the baseline's base value if it is empty."""
        is_nonempty = coalitions.any(1, keepdims=True)
        return np.where(is_nonempty, self.inner.evaluate_batch(coalitions, draws), self.empty_values[0])


def build_game(calls: Calls, transform: Transform | None) -> Evaluator:
    """Return the game of `calls`, with `transform` applied and with the base value that its masker defines."""
    game = TransformedEvaluator(calls, transform) if transform else calls
    if calls.masked.baseline is None:
        return game

    def add_evaluations(evaluation_count: int) -> None:
        calls.evaluation_count += evaluation_count

    baseline_calls = Calls(calls.model, calls.masked.baseline, calls.batch_size, add_evaluations)
    baseline_game = TransformedEvaluator(baseline_calls, transform) if transform else baseline_calls
    return RebasedEvaluator(game, baseline_game)
