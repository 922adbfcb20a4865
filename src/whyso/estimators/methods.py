"""The exact methods, the automatic choice of an estimator, and the names that `attribute(method=...)` accepts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from numpy.random import Generator

from whyso.core.builtin_method import BuiltinMethod
from whyso.estimators.estimate import Estimate, Estimator, IndexNames, Routes
from whyso.estimators.exact import compute_enumeration_cost, compute_exact_values, compute_omission_losses
from whyso.estimators.fitted_methods import (
    Complementary,
    GaussianProcess,
    Kernel,
    Lime,
    MeanDifference,
    Neyman,
    Stratified,
)
from whyso.estimators.fitting import Fitter
from whyso.estimators.permutation_methods import Owen, Permutation, Sampling
from whyso.estimators.process import MAX_PROCESS_PAIRS
from whyso.estimators.regression import compute_min_regression_budget
from whyso.estimators.shared_process import can_share_designs, get_shared_design
from whyso.games.evaluator import Evaluator

_MAX_REGRESSION_PLAYERS = 500  # the arithmetic per coalition grows with their square
_MIN_REGRESSION_BUDGET_FACTOR = 1.5  # closer to its minimum budget, a regression is noisier than permutations
_MAX_PROCESS_SECONDS = 1


@dataclass(frozen=True)
class Exact(BuiltinMethod):
    """Exact Shapley or Banzhaf values, by enumerating every coalition of the players that can affect the output.

    Enumeration is limited to `2**26` model inputs per row. Tree models use their exact kernels instead.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Exact()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("shapley", "banzhaf")

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the enumeration of `game`."""
        return Routes(
            compute_exact=lambda: Estimate.from_exact_values(compute_exact_values(game, index)),
            exact_cost=compute_enumeration_cost(game),
        )


@dataclass(frozen=True)
class LeaveOneOut(BuiltinMethod):
    """The output for the full input minus the output without each player. The values are not additive.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present.all(axis=1), players=3))
    >>> explainer.attribute(method=whyso.methods.LeaveOneOut()).values.ravel().tolist()
    [1.0, 1.0, 1.0]
    """

    indices: ClassVar[IndexNames] = ("leave-one-out",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the exact algorithm, which evaluates one coalition per live player and draw."""
        return Routes(
            compute_exact=lambda: Estimate.from_exact_values(compute_omission_losses(game), "leave-one-out"),
            exact_cost=int(game.live_counts.sum()),
        )


@dataclass(frozen=True)
class Auto(BuiltinMethod):
    """Enumerates if possible, and otherwise selects the most accurate estimator that the budget allows.

    With `uses_process`, that may be a Gaussian process. With `tunes_process` too, a game with one draw gets a process
    that is tuned to it, for up to about a second of arithmetic.
    """

    uses_process: bool = True
    tunes_process: bool = True
    indices: ClassVar[IndexNames] = ("shapley", "banzhaf")

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the enumeration of `game`, and a sampler that selects an estimator for each budget."""
        regression = Kernel().create_routes(game, index)
        if index == "banzhaf":
            alternatives = [regression]
        else:
            alternatives = [Permutation().create_routes(game, index), Sampling().create_routes(game, index)]
        select_routes = partial(self._select_routes, game, index, regression, alternatives)

        def sample(budget: int, rng: Generator) -> Estimate:
            selected = select_routes(budget)
            assert selected.sample
            return selected.sample(budget, rng)

        min_budget = min(alternative.min_budget for alternative in alternatives)
        return replace(Exact().create_routes(game, index), sample=sample, min_budget=min_budget)

    def _select_routes(
        self, game: Evaluator, index: str, regression: Routes, alternatives: list[Routes], budget: int
    ) -> Routes:
        can_fit = budget >= regression.min_budget and 0 < game.live_counts.max() <= _MAX_REGRESSION_PLAYERS
        if can_fit and self.uses_process and index == "shapley":
            live_counts = game.live_counts[game.live_counts > 0]
            is_affordable = _estimate_process_seconds(budget / 2) <= _MAX_PROCESS_SECONDS
            if self.tunes_process and len(live_counts) == 1 and is_affordable:
                return GaussianProcess().create_routes(game, index)
            if can_share_designs(live_counts, budget):
                fitter = Fitter("gaussian-process", get_shared_design, compute_min_regression_budget, relabel=True)
                return fitter.create_routes(game)
        if can_fit and budget >= _MIN_REGRESSION_BUDGET_FACTOR * regression.min_budget:
            return regression
        return next(alternative for alternative in alternatives if budget >= alternative.min_budget)


def _estimate_process_seconds(pair_count: float) -> float:
    """Return a fixed cost model for an untuned process, so that the selection never depends on the clock."""
    return 1e-3 + 6e-8 * pair_count * min(pair_count, MAX_PROCESS_PAIRS)


ESTIMATORS_BY_NAME: dict[str, type[Estimator]] = {
    "auto": Auto,
    "exact": Exact,
    "kernel": Kernel,
    "gaussian-process": GaussianProcess,
    "permutation": Permutation,
    "sampling": Sampling,
    "stratified": Stratified,
    "complementary": Complementary,
    "neyman": Neyman,
    "lime": Lime,
    "mean-difference": MeanDifference,
    "leave-one-out": LeaveOneOut,
    "owen": Owen,
}
