"""Method objects for the `method` argument. Unlike a method's name, an object can carry options."""

from whyso.estimators.fitted_methods import (
    Complementary,
    GaussianProcess,
    Kernel,
    Lime,
    MeanDifference,
    Neyman,
    Stratified,
)
from whyso.estimators.gradients import Gradient
from whyso.estimators.methods import Exact, LeaveOneOut
from whyso.estimators.permutation_methods import Causal, Owen, Permutation, Sampling
from whyso.linear.explain import Linear
from whyso.search.strategy import Search

__all__ = [
    "Causal",
    "Complementary",
    "Exact",
    "GaussianProcess",
    "Gradient",
    "Kernel",
    "LeaveOneOut",
    "Lime",
    "Linear",
    "MeanDifference",
    "Neyman",
    "Owen",
    "Permutation",
    "Sampling",
    "Search",
    "Stratified",
]
