"""Scores the parts of a search space by sampling random masks."""

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats
from whyso.search.space import Space


def compute_mean_differences(space: Space, sample_count: int, rng: Generator) -> Floats:
    """Return each part's mean score when chosen minus that when not, over the random masks in which it matters."""
    score_sums, counts = np.zeros((2, 2, space.part_count))  # row 0 is for masks without the part
    for start in range(0, sample_count, space.batch_size):
        batch_size = min(space.batch_size, sample_count - start)
        chosen = (rng.random((batch_size, space.part_count)) < 0.5) & space.selectable
        selections = space.add_dependencies(chosen) if space.selects_removals else space.drop_unsupported(chosen)
        _, scores = space.evaluate_selections(selections)
        has_effect = np.ones_like(chosen)
        if space.nesting:  # a part matters only if its parent is present
            is_present = np.pad(selections != space.selects_removals, ((0, 0), (0, 1)), constant_values=True)
            has_effect = is_present[:, space.nesting.parents]
        for row, is_counted in enumerate((has_effect & ~chosen, has_effect & chosen)):
            score_sums[row] += scores @ is_counted
            counts[row] += is_counted.sum(0)
    means = score_sums / np.maximum(counts, 1)
    return np.asarray((means[1] - means[0]) * counts.all(0))
