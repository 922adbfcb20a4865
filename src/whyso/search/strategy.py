"""The options of a search, and how it combines its moves."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats
from whyso.core.builtin_method import BuiltinMethod
from whyso.core.errors import BudgetExhaustedError, WhysoError, require_choice, require_count
from whyso.search import moves
from whyso.search.space import Space

ORDERS = ("auto", "split", "greedy", "scores")
DEFAULT_SAMPLES = 300

# The limits of order="auto".
_MAX_GREEDY_PARTS = 64
_MAX_CHEAP_GREEDY_PARTS = 1400
_CHEAP_BEAM = 2
_MAX_ACCEPTED_PARTS = 16  # if bisection leaves more maximal parts, a second order is tried


@dataclass(frozen=True, eq=False)
class Search(BuiltinMethod):
    """A strategy for the `method` of a searched reason or contrast.

    A search constructs a selection of parts by `order`, and then shrinks it by `removal` and `fine_tune`.

    Parameters
    ----------
    order : {"auto", "split", "greedy", "scores"}, default "auto"
        How the first selection is constructed. `"split"` bisects the input, and needs the fewest model inputs.
        `"greedy"` adds the best part at each step. `"scores"` takes the shortest prefix of the parts as `scorer` ranks
        them. `"auto"` is `"scores"` if `scorer` is given, `"greedy"` where that is cheap, and otherwise `"split"`.
    scorer : str, attribution method, Attribution, array-like or callable, default "mean-difference"
        How `order="scores"` ranks the parts: `"mean-difference"`, `"gradient"`, any attribution method or its name, an
        `Attribution` of the same input, or a number for each player. A function takes one input, and returns such an
        `Attribution` or such numbers.
    samples : int, default 300
        The number of masks on which `order="scores"` evaluates a scorer that samples. An attribution method gets at
        least its minimum budget. With any other order or scorer, another value is an error.
    beam : int, default 1
        The number of selections of each size that the greedy order extends, whether it is named or `"auto"` chooses
        it. It cannot be combined with `by_level`.
    by_level : bool, default False
        Whether `order` decides one depth of a nested input at a time.
    fine_tune : bool, default False
        Whether to swap parts while that makes the selection smaller.
    removal : {"greedy", "random", None}, default "greedy"
        The order in which redundant parts are removed. With None, the result's `minimality` is `"unproven"`.

    Raises
    ------
    WhysoError
        If an option is invalid, or has no effect with the other options.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> why = whyso.Explainer(lambda rows: rows[:, 1], background=np.zeros((1, 3)))
    >>> why.reason(np.ones((1, 3)), method=whyso.methods.Search("split")).names
    ['x1']
    """

    order: str = "auto"
    scorer: object = "mean-difference"
    samples: int = DEFAULT_SAMPLES
    beam: int = 1
    by_level: bool = False
    fine_tune: bool = False
    removal: str | None = "greedy"

    def __post_init__(self) -> None:
        require_choice("order", self.order, ORDERS)
        require_choice("removal", self.removal, ("random", "greedy", None))
        require_count("samples", self.samples, 2)
        require_count("beam", self.beam)
        for name, flag in (("by_level", self.by_level), ("fine_tune", self.fine_tune)):
            if not isinstance(flag, bool | np.bool_):
                raise WhysoError(f"{name} must be True or False; got {flag!r}.")
        has_scorer = not isinstance(self.scorer, str) or self.scorer != "mean-difference"
        if has_scorer and self.order == "auto":
            object.__setattr__(self, "order", "scores")
        if has_scorer and self.order != "scores":
            raise WhysoError(f"scorer= applies to order='scores'; got order={self.order!r}.")
        if self.order != "scores":
            self.reject_samples(f"order={self.order!r}")
        if self.beam > 1 and (self.order not in ("auto", "greedy") or self.by_level):
            raise WhysoError(
                f"beam={self.beam} applies to order='greedy' without by_level; "
                f"got order={self.order!r} and by_level={self.by_level}."
            )

    def reject_samples(self, setting: str) -> None:
        """Raise if `samples` is not its default, because it has no effect with `setting`."""
        if self.samples != DEFAULT_SAMPLES:
            raise WhysoError(
                f"samples={self.samples} applies to order='scores' with a scorer that samples masks, such as "
                f"'mean-difference' or 'kernel'; got {setting}."
            )


class StrategyRunner:
    """Runs `strategy` on one `space`.

    `compute_scores()` returns the importance of each part, and is called at most once. If the model `is_cheap`,
    thousands of masks cost little.
    """

    def __init__(
        self, strategy: Search, space: Space, compute_scores: Callable[[], Floats], is_cheap: bool, rng: Generator
    ) -> None:
        self._strategy = strategy
        self._space = space
        self._get_scores = cache(compute_scores if space.selectable.any() else lambda: np.zeros(space.part_count))
        self._is_cheap = is_cheap
        self._rng = rng
        self._irreducible_selections: set[bytes] = set()

    def find_selection(self) -> tuple[Bools | None, bool]:
        """Return the smallest passing selection that is found, if any, and whether it is irreducible."""
        space = self._space
        with suppress(BudgetExhaustedError):
            for order, beam in self._iterate_orders():
                selection = self._construct_selection(order, beam)
                if selection is None:
                    continue
                selection = self._remove_redundant_parts(selection)
                if self._strategy.fine_tune:
                    moves.shrink_by_swaps(space, selection)
            # Any move may have evaluated a smaller selection, which may have redundant parts too.
            while (best := space.best) is not None:
                if self._remove_redundant_parts(best) is best:
                    break
        return space.best, space.best is not None and space.best.tobytes() in self._irreducible_selections

    def _iterate_orders(self) -> Iterator[tuple[str, int]]:
        """Yield each (order, beam) to try. A later one depends on the result of the earlier."""
        space = self._space
        beam = self._strategy.beam
        part_count = int(space.selectable.sum())
        if self._strategy.order != "auto":
            yield self._strategy.order, beam
        elif self._is_cheap and part_count <= _MAX_CHEAP_GREEDY_PARTS:
            yield "greedy", max(beam, _CHEAP_BEAM)
        elif part_count <= _MAX_GREEDY_PARTS:
            yield "greedy", beam
        else:
            yield "split", 1
            if space.best is None or space.count_maximal_parts(space.best) > _MAX_ACCEPTED_PARTS:
                second_order = "greedy" if part_count <= _MAX_CHEAP_GREEDY_PARTS else "scores"
                yield second_order, beam

    def _construct_selection(self, order: str, beam: int) -> Bools | None:
        space = self._space
        by_level = self._strategy.by_level
        if order == "greedy" and not by_level:
            max_size = None if space.best is None else int(space.best.sum())
            return moves.select_by_beam_search(space, space.empty_selection, beam, max_size)
        levels = space.list_levels() if by_level and space.nesting else [space.selectable]
        if space.selects_removals:  # stop at the outermost depth whose parts can change the prediction
            selections = (self._select_in_level(order, level, space.empty_selection) for level in levels)
            return next((selection for selection in selections if selection is not None), None)
        selection = space.selectable
        for level in levels:
            narrowed_selection = self._select_in_level(order, level & selection, selection & ~level)
            if narrowed_selection is None:
                return None
            selection = narrowed_selection
        return selection

    def _select_in_level(self, order: str, candidates: Bools, other_parts: Bools) -> Bools | None:
        """Return a passing selection of some `candidates`, with those of `other_parts` that remain reachable."""
        space = self._space

        def complete_selection(chosen: Bools) -> Bools:
            if other_parts.any():
                return space.drop_unsupported(chosen | other_parts)
            return space.add_dependencies(chosen)

        parts = np.flatnonzero(candidates)
        if order == "scores":
            ranking = np.argsort(-self._get_scores()[parts], kind="stable")
            return moves.select_prefix(space, parts[ranking], complete_selection)
        if order == "greedy":
            return moves.select_forward(space, parts, complete_selection)
        if not space.is_passing(complete_selection(candidates)):
            return None
        return moves.select_by_bisection(space, space.sort_parts(candidates), complete_selection)

    def _remove_redundant_parts(self, selection: Bools) -> Bools:
        """Return a smaller passing selection, or the same object if no part is removed."""
        if self._strategy.removal is None or selection.tobytes() in self._irreducible_selections:
            return selection
        if self._strategy.removal == "random":
            selection = moves.shrink_randomly(self._space, selection, self._rng)
        else:
            selection = moves.shrink_greedily(self._space, selection)
        self._irreducible_selections.add(selection.tobytes())
        return selection
