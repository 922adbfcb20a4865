"""The `timeout` option and its fallback, the projection estimator, on a clock that only model calls advance."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from tabulated_games import build_game

from whyso import Explainer, Game, WhysoError, methods
from whyso.core import deadline
from whyso.estimators import timed
from whyso.estimators.estimate import Routes
from whyso.estimators.projection import add_projection_fallback
from whyso.games.evaluator import Calls
from whyso.models.predictor import Predictor

PLAYER_COUNT = 30
INTERACTING_PLAYER_COUNT = 5
WEIGHTS = np.linspace(-1, 1, PLAYER_COUNT)
# For a row of ones against zeros. The interaction term adds 1 to the value of each of its players.
EXPECTED_VALUES = WEIGHTS + (np.arange(PLAYER_COUNT) < INTERACTING_PLAYER_COUNT)
SECONDS_PER_ROW = 0.01
MAX_OVERRUN_SECONDS = 0.011  # one row, plus rounding error
UNREACHABLE_BUDGET = 10**6
Z_SCORE_95 = 1.96


class SimulatedClock:
    """A replacement for the `time` module."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    simulated_clock = SimulatedClock()
    for module in (deadline, timed):
        monkeypatch.setattr(module, "time", simulated_clock)
    return simulated_clock


def predict_rows(rows):
    linear_term = rows @ WEIGHTS[: rows.shape[1]]
    interaction_term = INTERACTING_PLAYER_COUNT * rows[:, :INTERACTING_PLAYER_COUNT].prod(axis=1)
    return linear_term + interaction_term


def add_latency(function, clock, get_seconds_per_row=lambda: SECONDS_PER_ROW):
    """Return a wrapper of `function` that advances `clock` for each row."""

    def call_with_latency(rows):
        clock.now += get_seconds_per_row() * len(rows)
        return function(rows)

    return call_with_latency


def build_slow_game(clock, player_count=PLAYER_COUNT):
    return Game(add_latency(predict_rows, clock), player_count)


@pytest.mark.parametrize("method", ["auto", "permutation", "kernel"])
@pytest.mark.parametrize("row_count", [1, 3])
def test_sampling_uses_most_of_the_timeout_without_exceeding_it(clock, method, row_count):
    explainer = Explainer(add_latency(predict_rows, clock), np.zeros((1, PLAYER_COUNT)), threads=4)
    rows = np.ones((row_count, PLAYER_COUNT))
    timeout = 20 * row_count

    result = explainer.attribute(rows, method, budget=UNREACHABLE_BUDGET, timeout=timeout)

    assert 0.6 * timeout < clock.now <= timeout
    assert not result.exact
    errors = np.abs(result.values[:, :, 0] - EXPECTED_VALUES)
    assert np.mean(errors <= 3 * result.stderr[:, :, 0] + 1e-9) > 0.9
    assert result.stderr.max() < 0.4  # 65 permutations give 2 / sqrt(65)
    result.check_additivity()


@pytest.mark.parametrize(
    ("timeout", "expected_methods"), [(1, {"projection"}), (2, {"permutation", "sampling", "kernel"})]
)
def test_projection_is_used_only_if_no_other_estimator_fits_the_timeout(clock, timeout, expected_methods):
    result = Explainer(build_slow_game(clock)).attribute(timeout=timeout)

    assert 0.6 * timeout < clock.now <= timeout
    assert result.semantics.method in expected_methods


def test_last_estimate_is_returned_if_the_model_slows_down(clock):
    def get_seconds_per_row():
        return SECONDS_PER_ROW if clock.now < 2.5 else 10 * SECONDS_PER_ROW

    game = Game(add_latency(predict_rows, clock, get_seconds_per_row), PLAYER_COUNT)

    result = Explainer(game, batch_size=8).attribute(budget=UNREACHABLE_BUDGET, timeout=10)

    assert 10 <= clock.now < 11
    assert result.stderr.any()
    assert not result.converged


@pytest.mark.parametrize(("method", "timeout"), [("auto", 0.1), ("exact", 3), ("leave-one-out", 0.05)])
def test_timeout_before_the_first_estimate_raises(clock, method, timeout):
    explainer = Explainer(build_slow_game(clock, player_count=20))

    with pytest.raises(WhysoError, match=f"timeout={timeout} expired before a first estimate"):
        explainer.attribute(method=method, timeout=timeout)

    assert clock.now <= timeout + MAX_OVERRUN_SECONDS


def test_leave_one_out_on_a_table_respects_the_timeout(clock):
    explainer = Explainer(add_latency(predict_rows, clock), np.zeros((1, PLAYER_COUNT)))

    with pytest.raises(WhysoError, match="expired"):
        explainer.attribute(np.ones((9, PLAYER_COUNT)), "leave-one-out", timeout=1)

    assert clock.now <= 1 + MAX_OVERRUN_SECONDS


def test_long_timeout_allows_exact_enumeration(clock):
    result = Explainer(build_slow_game(clock, player_count=8)).attribute(budget=2**8, timeout=100)

    assert result.exact
    assert result.evaluations == 2**8
    assert_allclose(result.values.ravel(), EXPECTED_VALUES[:8], atol=1e-12)


def test_budget_and_precision_stop_sampling_before_a_long_timeout(clock):
    explainer = Explainer(build_slow_game(clock))

    budget_result = explainer.attribute(budget=600, timeout=100)
    precision_result = explainer.attribute(precision=0.1, timeout=1000)

    assert 400 < budget_result.evaluations <= 600
    assert precision_result.converged


def test_interactions_respect_the_timeout(clock):
    result = Explainer(build_slow_game(clock, player_count=14)).interactions(timeout=30)

    assert clock.now <= 30
    assert not result.attribution.exact


def test_gradient_method_respects_the_timeout(clock):
    background = np.random.default_rng(0).normal(size=(5, 3))
    explainer = Explainer(lambda rows: np.sin(rows).sum(axis=1), background)
    method = methods.Gradient(add_latency(np.cos, clock))
    expected = np.sin(1) - np.sin(background).mean(axis=0)

    result = explainer.attribute(np.ones((1, 3)), method, budget=UNREACHABLE_BUDGET, timeout=10)

    assert 5 < clock.now <= 10
    assert_allclose(result.values[0, :, 0], expected, atol=0.02)


@pytest.mark.parametrize("timeout", [0, -1, "3", True, float("nan")])
def test_invalid_timeout_is_rejected(timeout):
    with pytest.raises(WhysoError, match="timeout must be a positive number"):
        Explainer(Game(predict_rows, 5)).attribute(timeout=timeout)


def test_projection_is_unbiased_calibrated_and_additive():
    repeat_count = 300
    budget = 200
    rng = np.random.default_rng(0)
    coalitions = oracles.enumerate_coalitions(7)
    noisy_values = predict_rows(coalitions) + rng.normal(size=len(coalitions))
    table = noisy_values[:, None]
    game = build_game(table)
    evaluator = Calls(Predictor(game), game.split())
    projection = add_projection_fallback(Routes(), evaluator).fallback

    estimates = [projection.sample(budget, rng) for _ in range(repeat_count)]

    errors = np.array([estimate.values for estimate in estimates]) - oracles.compute_values(table)
    bias = errors.mean(axis=0)
    bias_stderr = errors.std(axis=0) / np.sqrt(repeat_count)
    assert np.all(np.abs(bias) < 4 * bias_stderr)

    reported_stderr = np.sqrt([estimate.variance for estimate in estimates])
    coverage = np.mean(np.abs(errors) <= Z_SCORE_95 * reported_stderr)
    assert 0.93 < coverage < 0.97

    assert_allclose(errors.sum(axis=1), 0, atol=1e-9)
