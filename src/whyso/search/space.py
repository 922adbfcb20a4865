"""The selections that a search may make, and the test that they must pass."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.data.nesting import Nesting
from whyso.games.evaluator import BATCH_CELLS


class Space:
    """A search space. A selection is a boolean mask over the parts, of which only `selectable` ones may be set.

    A reason selects the parts to keep, and a kept part depends on its ancestors. With `selects_removals`, a selection
    has the parts to remove, and a removed part depends on its descendants.

    `test(selections)` returns each selection's margin, which passes at zero or more, and a score that guides the
    search. `best` is the smallest selection that has passed so far.
    """

    def __init__(
        self,
        test: Callable[[Bools], tuple[Floats, Floats]],
        selectable: Bools,
        nesting: Nesting | None,
        selects_removals: bool,
    ) -> None:
        self._test = test
        self.nesting = nesting
        self.selects_removals = selects_removals
        self.part_count = len(selectable)
        self.selectable = self.drop_unsupported(selectable)
        self.empty_selection = np.zeros(self.part_count, bool)
        self.batch_size = max(1, BATCH_CELLS // max(1, self.part_count))
        self.best: Bools | None = None
        self._best_rank = (np.inf, 0.0)

    def evaluate_selections(self, selections: Bools) -> tuple[Bools, Floats]:
        """Return which of `selections` pass, and their scores."""
        margins, scores = self._test(selections)
        self.update_best(selections, margins, scores)
        return margins >= 0, scores

    def update_best(self, selections: Bools, margins: Floats, scores: Floats) -> None:
        """Replace `best` by a passing selection that is smaller, or equally small with a higher score."""
        passing = np.flatnonzero(margins >= 0)
        if not len(passing):
            return
        sizes = np.count_nonzero(selections[passing], axis=1)
        first = np.lexsort([-scores[passing], sizes])[0]
        rank = (sizes[first], -scores[passing[first]])
        if rank < self._best_rank:
            self.best = selections[passing[first]].copy()
            self._best_rank = rank

    def is_passing(self, selection: Bools) -> bool:
        """Return whether one `selection` passes the test."""
        passes, _ = self.evaluate_selections(selection[None])
        return bool(passes[0])

    def add_dependencies(self, masks: Bools) -> Bools:
        """Return `masks` with every part that their parts depend on."""
        if self.nesting is None:
            return masks
        return ~self.nesting.find_reachable(~masks) if self.selects_removals else self.nesting.add_ancestors(masks)

    def drop_unsupported(self, masks: Bools) -> Bools:
        """Return `masks` without the parts that depend on an unselected one."""
        if self.nesting is None:
            return masks
        return ~self.nesting.add_ancestors(~masks) if self.selects_removals else self.nesting.find_reachable(masks)

    def build_mask(self, parts: Ints) -> Bools:
        """Return the mask that has only `parts`."""
        mask = self.empty_selection.copy()
        mask[parts] = True
        return mask

    def build_additions(self, selection: Bools, parts: Ints) -> Bools:
        """Return, for each of `parts`, `selection` with that part and its dependencies."""
        if self.part_count <= self.batch_size:
            return self._dependencies.take(parts, axis=0) | selection
        return self.add_dependencies(parts[:, None] == np.arange(self.part_count)) | selection

    def build_deletions(self, selection: Bools, parts: Ints) -> Bools:
        """Return, for each of `parts`, `selection` without that part and those that depend on it."""
        return self.drop_unsupported((parts[:, None] != np.arange(self.part_count)) & selection)

    @cached_property
    def _dependencies(self) -> Bools:
        return self.add_dependencies(np.eye(self.part_count, dtype=bool))

    def count_maximal_parts(self, selection: Bools) -> int:
        """Return the number of selected parts on which no other selected part depends."""
        if self.nesting is None:
            return int(selection.sum())
        parents = self.nesting.parents[selection]
        has_selected_parent = np.append(selection, False)[parents]
        if self.selects_removals:
            return len(parents) - int(has_selected_parent.sum())
        return len(parents) - len(np.unique(parents[has_selected_parent]))

    def sort_parts(self, mask: Bools) -> Ints:
        """Return the indices of the parts in `mask`, each after its dependencies."""
        parts = np.flatnonzero(mask)
        return parts[::-1] if self.selects_removals and self.nesting else parts

    def list_levels(self) -> list[Bools]:
        """Return a mask of the selectable parts at each depth, outermost first."""
        depths = np.zeros(self.part_count, np.intp) if self.nesting is None else self.nesting.depths
        return [self.selectable & (depths == depth) for depth in np.unique(depths[self.selectable])]
