"""Increasing functions from a regression's raw output to its prediction, with their inverses."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from whyso.core.arrays import Floats

LinkName = Literal["identity", "exp", "sigmoid", "softplus", "signed square", "variance"]


class Link(NamedTuple):
    """A link function and its inverse. `invert` maps a value outside the range of `apply` to an infinity."""

    apply: Callable[[Floats], Floats]
    invert: Callable[[Floats], Floats]


def _compute_log(values: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0.0))


def _compute_softplus(values: Floats) -> Floats:
    return np.logaddexp(0.0, values)


def _invert_softplus(values: Floats) -> Floats:
    positive_values = np.maximum(values, 0.0)
    return positive_values + _compute_log(-np.expm1(-positive_values))


def _compute_sigmoid(values: Floats) -> Floats:
    from scipy.special import expit

    return np.asarray(expit(values))


def _compute_logit(values: Floats) -> Floats:
    from scipy.special import logit

    return np.asarray(logit(np.clip(values, 0.0, 1.0)))


def _compute_signed_square(values: Floats) -> Floats:
    return values * abs(values)


def _invert_signed_square(values: Floats) -> Floats:
    return np.sign(values) * np.sqrt(abs(values))


LINKS: dict[LinkName, Link] = {
    "identity": Link(lambda values: values, lambda values: values),
    "exp": Link(np.exp, _compute_log),
    "sigmoid": Link(_compute_sigmoid, _compute_logit),
    "softplus": Link(_compute_softplus, _invert_softplus),
    "signed square": Link(_compute_signed_square, _invert_signed_square),
    # The raw output is the logarithm of a standard deviation.
    "variance": Link(lambda values: np.exp(2 * values), lambda values: _compute_log(values) / 2),
}
