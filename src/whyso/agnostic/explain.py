"""Runs an estimator on the game of each input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Floats, Ints, allocate_zeros, split_range
from whyso.core.backends import HOST, BackendArray, get_backend
from whyso.core.batching import is_out_of_memory
from whyso.core.deadline import Deadline, apply_deadline
from whyso.core.masks import hash_bytes
from whyso.core.workers import ProgressCallback, Workers
from whyso.estimators.averaging import compute_small_sample_factor
from whyso.estimators.coarse_to_fine import estimate_coarse_to_fine
from whyso.estimators.estimate import Estimate, Routes, StoppingCriteria, run_estimator
from whyso.estimators.projection import add_projection_fallback
from whyso.estimators.timed import estimate_in_time
from whyso.games.draw_error import ReplicatedEvaluator
from whyso.games.evaluator import Calls, Evaluator, TransformedEvaluator, build_game
from whyso.games.game import GameSet
from whyso.games.nonlinear import LinkedEvaluator, NonlinearResidualEvaluator
from whyso.models.output_transform import OutputTransform, compute_logit
from whyso.results.arrays import AttributionArrays

_MAX_DEVICE_THREADS = 4  # enough to overlap host work with one device; more contend for the GIL
_SHARED_TIME_FRACTION = 0.8  # of the remaining time; the rest is a reserve for the first estimates of later rows


class _RowGame(NamedTuple):
    """`game` wraps `calls`. `player_indices` are its players among those of all rows, or None if it has all."""

    calls: Calls
    game: Evaluator
    player_indices: Ints | None


class _RowResult(NamedTuple):
    estimate: Estimate
    player_indices: Ints | None
    base: Floats
    prediction: Floats
    evaluation_count: int
    on_device: bool


class _RowSummary(NamedTuple):
    method: str
    exact: bool
    evaluation_count: int


class _RowPairs(NamedTuple):
    """The nonzero interactions of a row. A key is `first player * number of players + second player`."""

    keys: Ints
    values: Floats
    stderr: Floats


@dataclass(frozen=True, eq=False)
class AttributionRun:
    """The attribution of `inputs` by calling their model.

    `create_routes` returns a game's algorithms. With `include_pairs`, their estimates also contain the interactions.
    `output_offsets[row]` is added to the model's outputs, and `labels[row]` is the row's true class.
    With `uses_screening`, `create_routes` only serves a game in which many players are relevant.
    """

    inputs: GameSet
    create_routes: Callable[[Evaluator], Routes]
    index: str
    include_pairs: bool
    criteria: StoppingCriteria
    output_transform: OutputTransform
    labels: list[Any] | None
    output_offsets: Floats | None
    seed: int
    batch_size: int | None
    uses_screening: bool = False

    def __call__(self, workers: Workers) -> AttributionArrays:
        """Return the values of all rows."""
        row_count = self.inputs.row_count
        player_count = len(self.inputs.players)
        self._require_sufficient_budget()
        first_result = self._solve_first_row(workers) if row_count else None
        if first_result:
            output_count = len(first_result.base)
        else:
            output_count = len(self.output_transform.describe_outputs(self.inputs.predictor.outputs, 1).names)
        values = allocate_zeros((row_count, player_count, output_count), "The values")
        stderr = allocate_zeros(values.shape, "The values")
        base, prediction = np.zeros((2, row_count, output_count))
        pairs_by_row = {}
        workers = self._limit_threads(workers, on_device=first_result is not None and first_result.on_device)

        def write_row(rows: slice) -> _RowSummary:
            row = rows.start
            later_rounds = (row_count - 1 - row) // workers.thread_count
            result = first_result if first_result and row == 0 else self._solve_row(row, later_rounds)
            players = np.arange(player_count) if result.player_indices is None else result.player_indices
            base[row] = result.base
            prediction[row] = result.prediction
            values[row, players] = result.estimate.values[: len(players)]
            stderr[row, players] = np.sqrt(result.estimate.variance[: len(players)])
            if self.include_pairs:
                pairs_by_row[row] = _extract_pairs(result.estimate, players, player_count)
            return _RowSummary(result.estimate.method, result.estimate.exact, result.evaluation_count)

        row_slices = split_range(row_count, 1)
        summaries = workers.map(write_row, row_slices) if row_count > 1 else list(map(write_row, row_slices))
        is_exact = all(summary.exact for summary in summaries)
        method_names = {summary.method for summary in summaries if is_exact or not summary.exact}
        method = " and ".join(sorted(method_names)) or "exact"
        evaluation_count = sum(summary.evaluation_count for summary in summaries)
        arrays = AttributionArrays(values, base, prediction, method, is_exact, stderr, evaluation_count)
        return _attach_pairs(arrays, pairs_by_row) if self.include_pairs else arrays

    def _solve_first_row(self, workers: Workers) -> _RowResult:
        """Solve row 0 alone, because it determines the outputs and evaluates the background for all rows."""
        if self.inputs.row_count > 1 and workers.progress:
            workers = replace(workers, progress="auto")
        with workers.track_progress(self.criteria.budget, "input") as advance:
            return self._solve_row(0, self.inputs.row_count - 1, advance)

    def _limit_threads(self, workers: Workers, on_device: bool) -> Workers:
        if on_device:
            workers = replace(workers, threads=min(workers.thread_count, _MAX_DEVICE_THREADS))
        if self.criteria.deadline.is_finite:  # a thread that waits for the model cannot time it
            workers = replace(workers, threads=min(workers.thread_count, self.inputs.predictor.max_concurrency))
        return workers

    def _build_row_game(self, row: int, advance: ProgressCallback | None = None, on_host: bool = False) -> _RowGame:
        masked, player_indices = self.inputs.split_row(row)
        calls = Calls(self.inputs.predictor, masked, self.batch_size, advance)
        if on_host:
            calls.backend = HOST
        is_raw_output = not self.output_transform.output and self.output_offsets is None
        game = build_game(calls, None if is_raw_output else partial(self._transform_outputs, row))
        if masked.draw_units is not None:
            game = ReplicatedEvaluator(game, masked.draw_units)
        if self.output_transform.link:
            game = LinkedEvaluator(game, compute_logit)
        return _RowGame(calls, game, player_indices)

    def _transform_outputs(self, row: int, values: BackendArray) -> BackendArray:
        backend = get_backend(values)
        outputs = self.inputs.predictor.outputs
        if backend is not HOST and self.output_transform.output == "probability" and outputs.activation == "softmax":
            return (outputs.multiplier * values).softmax(1)
        if backend is not HOST:  # an output function takes NumPy arrays
            return backend.upload(self._transform_outputs(row, backend.download(values)))
        shifted_values = values if self.output_offsets is None else values + self.output_offsets[row]
        return self.output_transform.transform_values(outputs, self.labels and self.labels[row], shifted_values)

    def _require_sufficient_budget(self) -> None:
        """Raise before any model call if the budget is too small, naming one that suffices for every row."""
        costliest: tuple[Routes, Evaluator] | None = None
        for row in range(self.inputs.row_count):
            game = self._build_row_game(row).game
            routes = build_routes(self.create_routes, game, self.criteria)
            if self.criteria.budget is None and routes.sample:
                return
            if costliest is None or routes.min_cost > costliest[0].min_cost:
                costliest = routes, game
            if game.live_counts.min() == len(self.inputs.players):  # no row can cost more
                break
        if costliest:
            self.criteria.compute_budget(*costliest)

    def _solve_row(self, row: int, later_rounds: int, advance: ProgressCallback | None = None) -> _RowResult:
        """Estimate one row. Under a timeout, it shares the remaining time with `later_rounds` of rows."""
        time_fraction = _SHARED_TIME_FRACTION / (1 + later_rounds) if later_rounds else 1
        row_deadline = self.criteria.deadline.take_fraction(time_fraction)
        with apply_deadline(self.criteria.deadline):
            try:
                return self._estimate_row(row, row_deadline, self._build_row_game(row, advance))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # Model calls recover by themselves, so it was the estimator's arrays that did not fit on the device.
            return self._estimate_row(row, row_deadline, self._build_row_game(row, advance, on_host=True))

    def _estimate_row(self, row: int, deadline: Deadline, row_game: _RowGame) -> _RowResult:
        calls, game, player_indices = row_game
        sampled_game, known_values = self._split_linear_part(row, calls, game)
        if game.player_count:
            rng = np.random.default_rng([self.seed, hash_bytes(game.masked.key)])
            routes = build_routes(self.create_routes, sampled_game, self.criteria)
            estimate_game = partial(estimate_in_time, deadline=deadline) if deadline.is_finite else run_estimator
            # A separate generator leaves the samples of `routes` independent of the screening.
            screened = estimate_coarse_to_fine(game, self.index, rng.spawn(1)[0]) if self.uses_screening else None
            result = screened or estimate_game(routes, sampled_game, self.criteria, rng, known_values)
        else:
            result = Estimate.from_exact_values(np.zeros((0, game.output_count)))
        result = result._replace(values=result.values + known_values)
        base = game.base_value
        prediction = game.full_value
        unlinked_game = game.inner if isinstance(game, LinkedEvaluator) else game
        if isinstance(unlinked_game, ReplicatedEvaluator):
            result = _add_draw_variance(result, unlinked_game, shares_coalitions=unlinked_game is not game)
            base = unlinked_game.select_outputs(base)
            prediction = unlinked_game.select_outputs(prediction)
        return _RowResult(result, player_indices, base, prediction, calls.evaluation_count, game.backend is not HOST)

    def _split_linear_part(self, row: int, calls: Calls, game: Evaluator) -> tuple[Evaluator, Floats]:
        """Return the game to sample, and the exact values of the part that it omits."""
        is_applicable = (
            self.index in ("shapley", "banzhaf")
            and not self.include_pairs
            and self.output_transform.needs_probabilities
        )
        if not (is_applicable and self.inputs.compute_exact_values and isinstance(game, TransformedEvaluator)):
            return game, np.zeros(1)
        residual_game = NonlinearResidualEvaluator(calls, game.transform)
        slopes = residual_game.slopes
        raw_values = self.inputs.compute_exact_values(row, self.index)
        return residual_game, np.einsum("d,dtk,dpk->pt", game.weights, slopes, raw_values)


def build_routes(create_routes: Callable[[Evaluator], Routes], game: Evaluator, criteria: StoppingCriteria) -> Routes:
    """Return `create_routes(game)`, with the projection estimator as a fallback if `criteria` allows one."""
    routes = create_routes(game)
    return add_projection_fallback(routes, game) if criteria.has_fallback else routes


def _add_draw_variance(result: Estimate, game: ReplicatedEvaluator, shares_coalitions: bool) -> Estimate:
    """Return the estimate for the original outputs, with the variance that the random draws add."""
    coalition_variance = game.select_outputs(result.variance)
    draw_variance = game.compute_variance(result.values) * compute_small_sample_factor(game.group_count - 1)
    # If each draw samples separate coalitions, the variance over the draws already includes theirs.
    combine = np.add if shares_coalitions else np.maximum
    return Estimate(game.select_outputs(result.values), combine(coalition_variance, draw_variance), result.method)


def _extract_pairs(result: Estimate, player_indices: Ints, player_count: int) -> _RowPairs:
    pair_values = result.values[len(player_indices) :]
    pair_variance = result.variance[len(player_indices) :]
    is_nonzero = pair_values.any(1)
    first_indices, second_indices = np.triu_indices(len(player_indices), 1)
    keys = player_indices[first_indices[is_nonzero]] * player_count + player_indices[second_indices[is_nonzero]]
    return _RowPairs(keys, pair_values[is_nonzero], np.sqrt(pair_variance[is_nonzero]))


def _attach_pairs(arrays: AttributionArrays, pairs_by_row: dict[int, _RowPairs]) -> AttributionArrays:
    """Return `arrays` with the pairs that interact in at least one row."""
    row_count, player_count, output_count = arrays.values.shape
    row_keys = [row_pairs.keys for row_pairs in pairs_by_row.values()]
    keys = np.unique(np.concatenate([np.zeros(0, np.intp), *row_keys]))
    pair_values = allocate_zeros((row_count, len(keys), output_count), "The interactions")
    pair_stderr = allocate_zeros(pair_values.shape, "The interactions")
    for row, row_pairs in pairs_by_row.items():
        pair_indices = np.searchsorted(keys, row_pairs.keys)
        pair_values[row, pair_indices] = row_pairs.values
        pair_stderr[row, pair_indices] = row_pairs.stderr
    pairs = np.column_stack(np.divmod(keys, player_count))
    return arrays._replace(pairs=pairs, pair_values=pair_values, pair_stderr=pair_stderr)
