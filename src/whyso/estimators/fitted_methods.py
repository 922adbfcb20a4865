"""The methods that sample a design of coalitions and fit an estimate to their values."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from numpy.random import Generator

from whyso.core.builtin_method import BuiltinMethod
from whyso.core.errors import require_choice
from whyso.estimators.estimate import Estimate, IndexNames, Routes
from whyso.estimators.fitting import Fitter
from whyso.estimators.process import MAX_PROCESS_PAIRS, create_process_design
from whyso.estimators.regression import (
    compute_min_regression_budget,
    create_banzhaf_design,
    create_kernel_design,
    create_lime_design,
)
from whyso.estimators.strata import (
    StratifiedDesigner,
    compute_min_mean_difference_budget,
    compute_min_stratified_budget,
    create_mean_difference_design,
)
from whyso.games.evaluator import Evaluator

_PILOT_BUDGET_DIVISOR = 5


@dataclass(frozen=True)
class Kernel(BuiltinMethod):
    """Shapley or Banzhaf values from a weighted regression on paired coalitions (Lundberg and Lee, 2017).

    Parameters
    ----------
    solver : {"normal", "qr"}, default "normal"
        Whether to solve the normal equations or to use a QR decomposition.

    Raises
    ------
    WhysoError
        If `solver` is not one of these.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Kernel(solver="qr")).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    solver: str = "normal"
    indices: ClassVar[IndexNames] = ("shapley", "banzhaf")

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, ("normal", "qr"))

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the regression sampler for `game`."""
        is_shapley = index == "shapley"
        create_design = partial(create_kernel_design if is_shapley else create_banzhaf_design, self.solver)
        fitter = Fitter("kernel", create_design, compute_min_regression_budget, index, relabel=is_shapley)
        return fitter.create_routes(game)


@dataclass(frozen=True)
class Lime(Kernel):
    """The regression of `Kernel` without the additivity constraint (Ribeiro, Singh and Guestrin, 2016).

    Parameters
    ----------
    solver : {"normal", "qr"}, default "normal"
        Whether to solve the normal equations or to use a QR decomposition.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Lime()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("lime",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the unconstrained regression sampler for `game`."""
        fitter = Fitter("lime", partial(create_lime_design, self.solver), compute_min_regression_budget, index=None)
        return fitter.create_routes(game)


@dataclass(frozen=True)
class GaussianProcess(BuiltinMethod):
    """The Shapley values of a Gaussian process that is fitted to paired coalitions.

    Parameters
    ----------
    tune : bool, default True
        Whether to learn each player's interaction strength from the marginal likelihood.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.GaussianProcess()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    tune: bool = True
    indices: ClassVar[IndexNames] = ("shapley",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the Gaussian process sampler for `game`."""
        fitter = Fitter(
            "gaussian-process",
            partial(create_process_design, self.tune),
            compute_min_regression_budget,
            relabel=True,
            max_design_size=2 * MAX_PROCESS_PAIRS,
            columnwise=False,
        )
        return fitter.create_routes(game)


@dataclass(frozen=True)
class Stratified(BuiltinMethod):
    """Shapley values by Monte Carlo sampling, with the same number of coalitions of each size.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Stratified()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("shapley",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the stratified sampler for `game`."""
        return _create_stratified_fitter("stratified", StratifiedDesigner(paired=False)).create_routes(game)


@dataclass(frozen=True)
class Complementary(BuiltinMethod):
    """`Stratified`, with each coalition compared to its complement (Zhang et al., 2023).

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Complementary()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("shapley",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the paired stratified sampler for `game`."""
        return _create_stratified_fitter("complementary", StratifiedDesigner(paired=True)).create_routes(game)


@dataclass(frozen=True)
class Neyman(BuiltinMethod):
    """`Complementary`, with more coalitions of the sizes that have a high variance in a pilot sample.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.Neyman()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("shapley",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the two-stage sampler for `game`."""
        min_stage_budget = Complementary().create_routes(game, index).min_budget

        def sample(budget: int, rng: Generator) -> Estimate:
            pilot_budget = int(max(min_stage_budget, budget // _PILOT_BUDGET_DIVISOR))
            pilot_designer = StratifiedDesigner(paired=True)
            pilot_estimate = _create_stratified_fitter("neyman", pilot_designer).sample(game, pilot_budget, rng)
            main_designer = StratifiedDesigner(paired=True, pilot=pilot_designer)
            main_estimate = _create_stratified_fitter("neyman", main_designer).sample(game, budget - pilot_budget, rng)
            return pilot_estimate.pool_with(main_estimate, 1 - pilot_budget / max(budget, 1))

        return Routes(sample=sample, min_budget=2 * min_stage_budget)


@dataclass(frozen=True)
class MeanDifference(BuiltinMethod):
    """Banzhaf values: the mean output with a player minus the mean without it, over uniformly random coalitions.

    Examples
    --------
    >>> import whyso
    >>> explainer = whyso.Explainer(whyso.Game(lambda present: present @ [1.0, 2.0, 3.0], players=3))
    >>> explainer.attribute(method=whyso.methods.MeanDifference()).values.ravel().round(6).tolist()
    [1.0, 2.0, 3.0]
    """

    indices: ClassVar[IndexNames] = ("banzhaf",)

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the mean-difference sampler for `game`."""
        fitter = Fitter("mean-difference", create_mean_difference_design, compute_min_mean_difference_budget, index)
        return fitter.create_routes(game)


def _create_stratified_fitter(name: str, designer: StratifiedDesigner) -> Fitter:
    return Fitter(name, designer.create_design, compute_min_stratified_budget)
