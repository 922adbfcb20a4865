"""The unlabelled arrays that an attribution method returns."""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.data.tables import Table
from whyso.games.players import Players
from whyso.results.attribution import Attribution
from whyso.results.semantics import Semantics

_FLOAT64_ZERO = bytes(8)
_NEGLIGIBLE_STDERR = 1e-150  # counts as converged even if all of the row's values are 0


class AttributionArrays(NamedTuple):
    """The output of an attribution method, before its players and outputs are named.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_players, n_outputs)
    base, prediction : ndarray of shape (n_rows, n_outputs)
    method : str
        The name of the algorithm.
    exact : bool
        Whether `values` are exact.
    stderr : ndarray of shape (n_rows, n_players, n_outputs) or None
        None if nothing was sampled.
    evaluations : int
        The number of inputs that the model evaluated.
    pairs : ndarray of shape (n_pairs, 2) or None
        `Interactions.pairs`, if interactions were requested.
    pair_values, pair_stderr : ndarray of shape (n_rows, n_pairs, n_outputs) or None
        `Interactions.values` and `Interactions.stderr`.
    """

    values: Floats
    base: Floats
    prediction: Floats
    method: str
    exact: bool = True
    stderr: Floats | None = None
    evaluations: int = 0
    pairs: Ints | None = None
    pair_values: Floats | None = None
    pair_stderr: Floats | None = None

    def to_attribution(
        self,
        players: list[str],
        outputs: list[str],
        semantics: Semantics,
        data: Table | None,
        parts: Players | None,
        precision: float,
    ) -> Attribution:
        """Return these arrays as an `Attribution`. `precision` is the relative standard error for convergence."""
        if self.stderr is None:
            # A read-only view of a single zero, which is faster to create than by `np.broadcast_to`.
            stderr: Floats = np.ndarray(self.values.shape, np.float64, _FLOAT64_ZERO, strides=(0, 0, 0))
            converged_rows = None
        else:
            stderr = self.stderr
            converged_rows = self._find_converged_rows(stderr, precision)
        return Attribution(
            self.values,
            self.base,
            self.prediction,
            stderr,
            players,
            outputs,
            self.exact,
            semantics,
            self.evaluations,
            data,
            converged_rows,
            parts,
        )

    def _find_converged_rows(self, stderr: Floats, precision: float) -> Bools:
        max_errors = stderr.max((1, 2), initial=0)
        if self.pair_stderr is not None:
            max_errors = np.maximum(max_errors, self.pair_stderr.max((1, 2), initial=0))
        max_values = np.abs(self.values).max((1, 2), initial=0)
        return np.asarray(max_errors <= precision * max_values + _NEGLIGIBLE_STDERR)
