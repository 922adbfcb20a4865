"""ExplainMillX's default strategy, implemented from its documentation, with one mask per model call.

It scores the parts with random masks. Then, for each depth, it bisects the parts in order of score, removes parts in
random order, and fine-tunes the selection.
"""

import numpy as np

SCORING_MASK_COUNT = 300
MAX_FLIPS_PER_STEP = 5


class LevelSearch:
    """A search over the reachable `parts` of one depth, which modifies `mask` in place.

    A mask is sufficient if `compute_margin(mask)` is non-negative.
    """

    def __init__(self, compute_margin, mask, parts):
        self.compute_margin = compute_margin
        self.mask = mask
        self.parts = parts

    def get_kept_parts(self):
        return self.parts[self.mask[self.parts]]

    def get_removed_parts(self):
        return self.parts[~self.mask[self.parts]]

    def compute_flipped_margin(self, part):
        """Return the margin that flipping `part` would give."""
        self.mask[part] ^= True
        margin = self.compute_margin(self.mask)
        self.mask[part] ^= True
        return margin

    def flip_best_part(self, candidates):
        """Flip the candidate that gives the largest margin."""
        if len(candidates):
            best_part = max(candidates, key=self.compute_flipped_margin)
            self.mask[best_part] ^= True

    def bisect_by_score(self, scores):
        """Keep a sufficient prefix of the parts in descending order of score, whose length is found by bisection."""
        ranked_parts = self.parts[np.argsort(-scores[self.parts])]
        ranks = np.arange(len(ranked_parts))
        insufficient_count = -1
        sufficient_count = len(ranked_parts)
        while sufficient_count - insufficient_count > 1:
            count = (insufficient_count + sufficient_count) // 2
            self.mask[ranked_parts] = ranks < count
            if self.compute_margin(self.mask) >= 0:
                sufficient_count = count
            else:
                insufficient_count = count
        self.mask[ranked_parts] = ranks < sufficient_count

    def remove_redundant_parts(self, generator):
        """Remove parts in random order while the mask stays sufficient, until a pass removes none."""
        while True:
            kept_parts = self.get_kept_parts()
            for part in generator.permutation(kept_parts):
                self.mask[part] = self.compute_flipped_margin(part) < 0
            if len(self.get_kept_parts()) == len(kept_parts):
                return

    def fine_tune_selection(self):
        """Remove parts from a sufficient mask and add parts to an insufficient one, and keep the best state visited.

        The number of flips per step increases whenever a state repeats.
        """
        margin = self.compute_margin(self.mask)
        margins_by_state = {tuple(self.get_kept_parts()): margin}
        flip_count = 1
        for _ in range(len(self.parts)):
            for _ in range(flip_count):
                candidates = self.get_kept_parts() if margin >= 0 else self.get_removed_parts()
                self.flip_best_part(candidates)
            margin = self.compute_margin(self.mask)
            state = tuple(self.get_kept_parts())
            if state in margins_by_state:
                flip_count += 1
            margins_by_state[state] = margin
            if flip_count > MAX_FLIPS_PER_STEP:
                break
        sufficient_states = [state for state, margin in margins_by_state.items() if margin >= 0]
        best_state = min(sufficient_states, key=lambda state: (len(state), -margins_by_state[state]))
        self.mask[self.parts] = np.isin(self.parts, best_state)


def find_active_parts(nesting, masks):
    """Return whether all ancestors of each part are present, with the shape of `masks`, (masks, parts)."""
    # Top-level parts have the parent -1, which indexes the appended column.
    is_reachable = np.pad(nesting.find_reachable(masks), ((0, 0), (0, 1)), constant_values=True)
    return is_reachable[:, nesting.parents]


def score_parts(compute_margin, nesting, generator):
    """Return each part's mean margin when present minus its mean margin when absent, or 0 if either has no sample."""
    masks = generator.random((SCORING_MASK_COUNT, len(nesting.parents))) < 0.5
    margins = np.array([compute_margin(mask) for mask in masks])
    is_active = find_active_parts(nesting, masks)
    is_present = is_active & masks
    is_absent = is_active & ~masks
    present_means = margins @ is_present / np.maximum(is_present.sum(0), 1)
    absent_means = margins @ is_absent / np.maximum(is_absent.sum(0), 1)
    return (present_means - absent_means) * is_present.any(0) * is_absent.any(0)


def find_reason(predict_masks, nesting, seed, rel_tol=0.9):
    """Return a mask of parts that retains `rel_tol` of the confidence gap.

    `predict_masks` maps masks of shape (masks, parts) to class probabilities.
    """
    generator = np.random.default_rng(seed)
    part_count = len(nesting.parents)
    full_probabilities = predict_masks(np.ones((1, part_count), bool))[0]
    predicted_class = full_probabilities.argmax()

    def compute_gap(probabilities):
        return probabilities[predicted_class] - np.delete(probabilities, predicted_class).max()

    def compute_margin(mask):
        probabilities = predict_masks(mask[None])[0]
        return compute_gap(probabilities) - rel_tol * compute_gap(full_probabilities)

    scores = score_parts(compute_margin, nesting, generator)
    mask = np.ones(part_count, bool)
    for depth in range(nesting.depths.max() + 1):
        is_active = find_active_parts(nesting, mask[None])[0]
        search = LevelSearch(compute_margin, mask, np.flatnonzero(is_active & (nesting.depths == depth)))
        search.bisect_by_score(scores)
        search.remove_redundant_parts(generator)
        search.fine_tune_selection()
    return nesting.find_reachable(mask)
