"""The moves of a search, applied in place to a `MaskView`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.errors import WhysoError, require_count
from whyso.data.batches import to_native
from whyso.games.evaluator import Calls
from whyso.models.predictor import Predictor
from whyso.pruning.view import MaskView
from whyso.requests import PlayerSelection
from whyso.search import moves
from whyso.search.goals import compute_margins
from whyso.search.mean_differences import compute_mean_differences
from whyso.search.space import Space
from whyso.search.strategy import DEFAULT_SAMPLES

Objective = Callable[[Any], ArrayLike]


class Pruner:
    """Applies the moves of `Explainer.reason` to `view`, one at a time.

    A move adds a part with its ancestors, and removes a part with its descendants. It tests its candidates in batches.
    `parts` is always a selection that `MaskView.find_indices` accepts.

    Parameters
    ----------
    view : MaskView
        The mask that the moves change in place.
    objective : callable
        Maps a list of masked inputs to one margin for each, which passes at 0 or more, or to booleans. It must be
        deterministic, because its results are cached.
    seed : int, default 0
        Seeds `compute_scores` and `shrink_randomly`.

    Examples
    --------
    >>> from whyso.pruning import MaskView, Pruner
    >>> view = MaskView({"id": 7, "prices": [3, 80, 5]})
    >>> pruner = Pruner(view, lambda documents: [sum(item.get("prices", ())) - 50 for item in documents])
    >>> pruner.shrink_greedily()
    >>> view.render_input()
    {'prices': [80]}
    """

    def __init__(self, view: MaskView, objective: Objective, seed: int = 0) -> None:
        if not isinstance(view, MaskView):
            raise WhysoError(f"view must be a MaskView; got a {type(view).__name__}.")
        if not callable(objective):
            raise WhysoError(f"objective must be a function of a list of inputs; got {objective!r}.")
        self.view = view
        self._rng = np.random.default_rng(require_count("seed", seed, 0))
        self._calls = Calls(Predictor(partial(_call_objective, objective)), view.masked)
        selectable = np.ones(len(view), bool)
        self._space = Space(self._test_selections, selectable, view.masked.players.nesting, selects_removals=False)

    @property
    def evaluations(self) -> int:
        """The number of inputs that `objective` has evaluated."""
        return self._calls.evaluation_count

    def compute_margin(self) -> float:
        """Return the objective of the current mask."""
        _, margins = self._space.evaluate_selections(self.view.reachable[None])
        return float(margins[0])

    def compute_scores(self, samples: int = DEFAULT_SAMPLES) -> Floats:
        """Return each part's mean objective when present minus that when absent. The mask does not change.

        Parameters
        ----------
        samples : int, default 300
            The number of uniformly random masks. A part is counted in those in which its parent is reachable.

        Returns
        -------
        ndarray of shape (n_parts,)
            0 for a part that was not counted both as present and as absent.
        """
        return compute_mean_differences(self._space, require_count("samples", samples, 2), self._rng)

    def add_best_part(self, parts: PlayerSelection | None = None) -> bool:
        """Add the absent one of `parts`, by default of all, that gives the highest objective.

        Returns
        -------
        bool
            False if none of `parts` is absent.
        """
        selection = self.view.reachable
        candidates = self._find_candidates(parts)
        return self._apply_best(candidates[~selection[candidates]], partial(self._space.build_additions, selection))

    def remove_best_part(self, parts: PlayerSelection | None = None) -> bool:
        """Remove the present one of `parts`, by default of all, that leaves the highest objective, even if it fails.

        Returns
        -------
        bool
            False if none of `parts` is present.
        """
        selection = self.view.reachable
        candidates = self._find_candidates(parts)
        return self._apply_best(candidates[selection[candidates]], partial(self._space.build_deletions, selection))

    def select_prefix(self, parts: PlayerSelection) -> bool:
        """Keep a passing prefix of the ordered `parts`, found by bisection, and remove the rest of them.

        The prefix is the shortest if adding a part never lowers the objective. Other parts stay while reachable.

        Returns
        -------
        bool
            False if no passing prefix was found. The mask is then unchanged.
        """
        order = self._find_candidates(parts)
        return self._apply_selection(moves.select_prefix(self._space, order, self._create_completion(order)))

    def select_forward(self, parts: PlayerSelection | None = None) -> bool:
        """Remove `parts`, by default all, and add back the best one at a time until the mask passes.

        Other parts stay while reachable.

        Returns
        -------
        bool
            False if the mask never passed. It is then unchanged.
        """
        candidates = self._find_candidates(parts)
        return self._apply_selection(moves.select_forward(self._space, candidates, self._create_completion(candidates)))

    def select_by_bisection(self, parts: PlayerSelection | None = None) -> bool:
        """Keep only the required ones of `parts`, by default of all. k of n take about k (log2(n / k) + 2) inputs.

        Other parts stay while reachable.

        Returns
        -------
        bool
            False if the mask fails with all of `parts`. It is then unchanged.
        """
        candidates = self._space.build_mask(self._find_candidates(parts))
        order = self._space.sort_parts(candidates)
        complete = self._create_completion(order)
        if not self._space.is_passing(complete(candidates)):
            return False
        return self._apply_selection(moves.select_by_bisection(self._space, order, complete))

    def shrink_randomly(self) -> None:
        """Remove parts in a random order while the mask passes. Raise `WhysoError` if it fails at the start."""
        self.view.mask = moves.shrink_randomly(self._space, self._get_passing_selection(), self._rng)

    def shrink_greedily(self) -> None:
        """Remove the least important part while the mask passes. Raise `WhysoError` if it fails at the start."""
        self.view.mask = moves.shrink_greedily(self._space, self._get_passing_selection())

    def shrink_by_swaps(self) -> None:
        """Swap parts for fewer others while the mask passes. Raise `WhysoError` if it fails at the start."""
        self.view.mask = moves.shrink_by_swaps(self._space, self._get_passing_selection())

    def restore_best(self) -> bool:
        """Set the mask to the smallest passing one that was evaluated. The higher objective breaks a tie.

        Returns
        -------
        bool
            False if no mask has passed. The mask is then unchanged.
        """
        return self._apply_selection(self._space.best)

    def _test_selections(self, selections: Bools) -> tuple[Floats, Floats]:
        if self._calls.output_count != 1:
            raise WhysoError(f"objective must return 1 number for each input; got {self._calls.output_count}.")
        margins = self._calls(selections)[:, 0]
        return margins, margins

    def _find_candidates(self, parts: PlayerSelection | None) -> Ints:
        return np.arange(len(self.view)) if parts is None else self.view.find_indices(parts)

    def _create_completion(self, candidates: Ints) -> moves.Completion:
        """Return the function that adds to chosen `candidates` their ancestors, and the mask's other parts."""
        space = self._space
        other_parts = self.view.mask & ~space.build_mask(candidates)
        return lambda chosen: space.drop_unsupported(space.add_dependencies(chosen) | other_parts)

    def _get_passing_selection(self) -> Bools:
        margin = self.compute_margin()
        if margin < 0:
            raise WhysoError(f"The mask must pass before it is shrunk; got the margin {margin:.4g}, which is below 0.")
        return self.view.reachable

    def _apply_best(self, candidates: Ints, build_selections: Callable[[Ints], Bools]) -> bool:
        if not len(candidates):
            return False
        scores = moves.evaluate_candidates(self._space, candidates, build_selections).scores
        return self._apply_selection(build_selections(candidates[[scores.argmax()]])[0])

    def _apply_selection(self, selection: Bools | None) -> bool:
        if selection is not None:
            self.view.mask = selection
        return selection is not None


def _call_objective(objective: Objective, batch: object) -> Floats:
    inputs = to_native(batch)
    return compute_margins(objective(inputs), len(inputs), "objective")
