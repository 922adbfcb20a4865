"""The steps that strategies combine: some construct a passing selection, and others make one smaller."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.search.space import Space

Completion = Callable[[Bools], Bools]  # turns the parts that a move has chosen into a valid selection

_PREFIX_LENGTH_COUNT = 32
_MAX_STRIDE_GROWTH = 4
_MIN_BATCHED_RUN = 16
_MAX_SWAP_FAILURES = 6
_MAX_RERANKED_PARTS = 100  # ranking all parts again after each deletion takes quadratically many tests


class Trials(NamedTuple):
    """For each candidate selection: whether it passes, its score and its number of parts."""

    passes: Bools
    scores: Floats
    sizes: Ints


def evaluate_candidates(space: Space, candidates: Ints, build_selections: Callable[[Ints], Bools]) -> Trials:
    """Evaluate the selection of each of `candidates`, in batches of bounded size."""
    batches = [(np.zeros(0, bool), np.zeros(0), np.zeros(0, np.intp))]
    for batch in split_range(len(candidates), space.batch_size):
        selections = build_selections(candidates[batch])
        passes, scores = space.evaluate_selections(selections)
        sizes = selections.view(np.uint8).sum(1, dtype=np.int32)
        batches.append((passes, scores, sizes))
    return Trials(*map(np.concatenate, zip(*batches)))


def _evaluate_deletions(space: Space, selection: Bools, parts: Ints) -> Trials:
    return evaluate_candidates(space, parts, partial(space.build_deletions, selection))


def find_passing_count(is_passing: Callable[[int], bool], failing: int, passing: int) -> int:
    """Bisect between a `failing` and a larger `passing` count, and return one that passes while one less fails."""
    while passing - failing > 1:
        middle = (failing + passing) // 2
        if is_passing(middle):
            passing = middle
        else:
            failing = middle
    return passing


def select_prefix(space: Space, order: Ints, complete: Completion) -> Bools | None:
    """Return a short passing prefix of `order`, or None. If all of it fails, a geometric series of lengths is tried."""

    def build_prefix(length: int) -> Bools:
        return complete(space.build_mask(order[:length]))

    def build_prefixes(lengths: Ints) -> Bools:
        return np.array([build_prefix(length) for length in lengths])

    passing_length = len(order)
    if not space.is_passing(build_prefix(passing_length)):
        lengths = np.unique(np.geomspace(1, max(1, len(order)), _PREFIX_LENGTH_COUNT).astype(np.intp))
        passes = evaluate_candidates(space, lengths, build_prefixes).passes
        if not passes.any():
            return None
        passing_length = int(lengths[passes.argmax()])
    min_length = find_passing_count(lambda length: space.is_passing(build_prefix(length)), -1, passing_length)
    return build_prefix(min_length)


def select_by_bisection(space: Space, order: Ints, complete: Completion) -> Bools:
    """Find the last required part of `order`, keep it, and repeat on the parts before it.

    Each round first steps back by the mean gap so far, so k parts of n take about k (log2(n / k) + 2) tests. After a
    long run of adjacent required parts, as many more are tested in one batch, at one test each.
    """
    required = space.empty_selection.copy()
    required_count = 0
    run_length = 0

    def is_passing(length: int) -> bool:
        return space.is_passing(complete(required | space.build_mask(order[:length])))

    length = stride = len(order)
    while length:
        if run_length >= _MIN_BATCHED_RUN:
            parts = order[:length][::-1][:run_length]
            count = _count_leading_required(space, required | space.build_mask(order[:length]), parts, complete)
            required[parts[:count]] = True
            required_count += count
            length -= count
            run_length = run_length + count if count == len(parts) else 0
            continue
        shorter_length = max(length - stride, 0)
        if is_passing(shorter_length):
            length = shorter_length
            stride += stride // 2 + 1
            run_length = 0
            continue
        passing_length = find_passing_count(is_passing, shorter_length, length)
        run_length = run_length + 1 if passing_length == length else 1
        length = passing_length - 1
        required[order[length]] = True
        required_count += 1
        mean_gap = (len(order) - length) // required_count
        stride = max(1, min(mean_gap, _MAX_STRIDE_GROWTH * stride))
    return complete(required)


def _count_leading_required(space: Space, chosen: Bools, parts: Ints, complete: Completion) -> int:
    """Return the number of `parts` before the first one whose deletion from `chosen` passes."""

    def build_selections(batch: Ints) -> Bools:
        return complete(chosen & (batch[:, None] != np.arange(space.part_count)))

    passes = evaluate_candidates(space, parts, build_selections).passes
    return int(np.append(passes, True).argmax())


def select_by_beam_search(space: Space, start: Bools, beam: int = 1, max_size: int | None = None) -> Bools | None:
    """Add one part at a time to `start`, with its dependencies, until a selection of at most `max_size` passes.

    The `beam` best selections of each size are extended, so that one deep path competes with several shallow ones.
    """
    if space.is_passing(start):
        return start
    if max_size is None:
        max_size = space.part_count
    pending: defaultdict[int, dict[float, Bools]] = defaultdict(dict)  # by size, and then by score
    pending[int(start.sum())][0.0] = start
    best = None
    while pending and min(pending) < max_size:
        selections_by_score = pending.pop(min(pending))
        for _, selection in sorted(selections_by_score.items(), key=lambda entry: -entry[0])[:beam]:
            parts = np.flatnonzero(space.selectable & ~selection)
            passes, scores, sizes = evaluate_candidates(space, parts, partial(space.build_additions, selection))
            order = np.lexsort([-scores, sizes])
            solutions = order[passes[order] & (sizes[order] <= max_size)]
            if len(solutions):
                best = space.build_additions(selection, parts[solutions[:1]])[0]
                max_size = int(sizes[solutions[0]]) - 1
            survivors = _prune_to_beam(order, scores, sizes, beam, max_size)
            for index, extension in zip(survivors, space.build_additions(selection, parts[survivors])):
                pending[int(sizes[index])].setdefault(float(scores[index]), extension)
    return best


def _prune_to_beam(order: Ints, scores: Floats, sizes: Ints, beam: int, max_size: int) -> Ints:
    """Return the first `beam` candidates of each size below `max_size`. `order` sorts by size, and then by score."""
    # Equivalent parts have equal scores, and one of them is enough.
    is_distinct = np.append(True, (np.diff(scores[order]) != 0) | (np.diff(sizes[order]) != 0))
    order = order[is_distinct[: len(order)]]
    sorted_sizes = sizes[order]
    ranks = np.arange(len(order)) - np.searchsorted(sorted_sizes, sorted_sizes)
    return np.asarray(order[(ranks < beam) & (sorted_sizes < max_size)])


def select_forward(space: Space, parts: Ints, complete: Completion) -> Bools | None:
    """Add the best-scoring one of `parts`, whatever size its completion has, until the selection passes."""
    chosen = space.empty_selection.copy()

    def build_selections(batch: Ints) -> Bools:
        return complete(chosen | (batch[:, None] == np.arange(space.part_count)))

    while not space.is_passing(complete(chosen)):
        parts = parts[~chosen[parts]]
        if not len(parts):
            return None
        scores = evaluate_candidates(space, parts, build_selections).scores
        chosen[parts[scores.argmax()]] = True
    return complete(chosen)


def delete_parts(selection: Bools, order: Iterable[int], can_delete: Callable[[Bools, int], bool]) -> None:
    """Delete each part in `order` for which `can_delete(remainder, part)` is true.

    `selection` is changed in place, so an interruption loses no progress.
    """
    for part in order:
        remainder = selection.copy()
        remainder[part] = False
        if selection[part] and can_delete(remainder, part):
            selection[part] = False


def shrink_randomly(space: Space, selection: Bools, rng: Generator) -> Bools:
    """Delete parts in a random order until none can be deleted.

    Each round tests all single deletions in one batch, and then applies those that passed one at a time.
    """
    while True:
        parts = rng.permutation(np.flatnonzero(selection))
        candidates = parts[_evaluate_deletions(space, selection, parts).passes]
        if not len(candidates):
            return selection
        selection = selection.copy()
        delete_parts(selection, candidates, lambda remainder, _: space.is_passing(space.drop_unsupported(remainder)))
        selection = space.drop_unsupported(selection)


def shrink_greedily(space: Space, selection: Bools) -> Bools:
    """Delete the part that leaves the highest score, until none can be deleted.

    In a large selection, each round also bisects the other parts that could be deleted, in the order of their scores.
    """
    while True:
        parts = np.flatnonzero(selection)
        passes, scores, _ = _evaluate_deletions(space, selection, parts)
        if not passes.any():
            return selection
        ranking = parts[passes][np.argsort(-scores[passes], kind="stable")]
        selection = space.build_deletions(selection, ranking[:1])[0]
        if len(parts) > _MAX_RERANKED_PARTS:
            selection = _delete_by_bisection(space, selection, ranking[selection[ranking]])


def _delete_by_bisection(space: Space, selection: Bools, ranking: Ints) -> Bools:
    """Return the passing `selection` without as many of `ranking` as bisection finds, deleting earlier ones first."""
    other_parts = selection & ~space.build_mask(ranking)
    return select_by_bisection(space, ranking[::-1], lambda chosen: space.drop_unsupported(chosen | other_parts))


def shrink_by_swaps(space: Space, selection: Bools) -> Bools:
    """Replace the one, two or more least important parts by the best others, while that makes `selection` smaller."""
    remainder = selection
    failure_count = 0
    while failure_count < _MAX_SWAP_FAILURES and remainder.any():
        parts = np.flatnonzero(remainder)
        _, scores, sizes = _evaluate_deletions(space, remainder, parts)
        least_important = np.lexsort([scores, sizes])[-1]
        remainder = space.build_deletions(remainder, parts[[least_important]])[0]
        smaller = select_by_beam_search(space, remainder, max_size=int(selection.sum()) - 1)
        if smaller is None:
            failure_count += 1
        else:
            selection = remainder = smaller
            failure_count = 0
    return selection
