"""The flat mask view and the moves of `whyso.pruning`, against enumeration and closed forms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from whyso import WhysoError, maskers
from whyso.pruning import MaskView, Pruner

DOCUMENT = {"id": 1, "lines": [{"n": 2}, {"n": 8, "tax": 4}], "fee": 16}


def sum_leaves(value):
    if isinstance(value, dict):
        return sum(map(sum_leaves, value.values()))
    return sum(map(sum_leaves, value)) if isinstance(value, list) else value


def create_pruner(minimum, document=DOCUMENT, seed=0):
    return Pruner(MaskView(document), lambda documents: [sum_leaves(item) - minimum for item in documents], seed)


def test_view_describes_and_writes_the_parts():
    view = MaskView(DOCUMENT)
    mask = view.mask
    assert view.names == ["id", "lines", "lines[0]", "lines[0].n", "lines[1]", "lines[1].n", "lines[1].tax", "fee"]
    assert view.parents.tolist() == [-1, -1, 1, 2, 1, 4, 4, -1]
    assert view.depths.tolist() == [0, 0, 1, 2, 1, 2, 2, 0]
    view["lines[*].n"] = False
    assert view.render_input() == {"id": 1, "lines": [{}, {"tax": 4}], "fee": 16}
    view[view.depths == 1] = False
    assert view["lines[1].tax"].all()
    assert np.flatnonzero(view.reachable).tolist() == [0, 1, 7]
    view.mask = view.depths == 0
    assert mask is view.mask
    assert repr(view) == "MaskView(3 of 8 parts)"


def test_view_takes_a_text_or_a_masker():
    assert MaskView("a good film").render_inputs([[True, False, True]]) == ["a film"]
    view = MaskView([1, 2], maskers.Json(absent="null"))
    view[0] = False
    assert view.render_input() == [None, 2]


def test_single_steps_take_the_best_candidate():
    pruner = create_pruner(20)
    view = pruner.view
    view.mask[:] = False
    assert pruner.add_best_part()
    assert view.render_input() == {"fee": 16}
    assert pruner.add_best_part(["id", "lines[1].tax"])
    assert view.render_input() == {"lines": [{"tax": 4}], "fee": 16}
    assert not pruner.add_best_part("fee")
    assert pruner.remove_best_part(["lines", "fee"])
    assert (view.render_input(), pruner.compute_margin()) == ({"fee": 16}, -4)
    assert not pruner.remove_best_part("id")
    assert pruner.restore_best()
    assert view.render_input() == {"lines": [{"tax": 4}], "fee": 16}


@pytest.mark.parametrize("minimum", [0, 1, 3, 4, 11, 31])
def test_select_prefix_finds_the_shortest(minimum):
    pruner = create_pruner(minimum)
    assert pruner.select_prefix(["id", "lines[0].n", "lines[1].n", "lines[1].tax", "fee"])
    expected = next(total for total in (0, 1, 3, 11, 15, 31) if total >= minimum)
    assert sum_leaves(pruner.view.render_input()) == expected


@pytest.mark.parametrize("move", ["select_by_bisection", "shrink_randomly", "shrink_greedily"])
@pytest.mark.parametrize("minimum", [0, 5, 17, 27])
def test_result_passes_and_is_irreducible(move, minimum):
    pruner = create_pruner(minimum)
    getattr(pruner, move)()
    view = pruner.view
    assert sum_leaves(view.render_input()) >= minimum
    deletions = view.mask & ~np.eye(len(view), dtype=bool)[view.mask]
    assert all(sum_leaves(document) < minimum for document in view.render_inputs(deletions))


def test_select_forward_decides_one_level_at_a_time():
    pruner = create_pruner(7, {"a": [1, 2], "b": [3, 9]})
    view = pruner.view
    assert pruner.select_forward(view.depths == 0)
    assert view.render_input() == {"b": [3, 9]}
    assert pruner.select_forward(view.reachable & (view.depths == 1))
    assert view.render_input() == {"b": [9]}


def test_swaps_reach_the_smallest_mask_where_removal_cannot():
    pruner = create_pruner(9, [3, 3, 3, 9])
    pruner.view[3] = False
    pruner.shrink_greedily()
    assert pruner.view.render_input() == [3, 3, 3]
    pruner.shrink_by_swaps()
    assert pruner.view.render_input() == [9]


def test_scores_approach_the_enumerated_mean_differences():
    pruner = create_pruner(0, {"a": [4], "b": 1})
    masks = np.array(list(itertools.product([False, True], repeat=3)))
    totals = np.array([sum_leaves(document) for document in pruner.view.render_inputs(masks)])
    expected = [totals[masks[:, 0]].mean() - totals[~masks[:, 0]].mean(), 4, 1]
    assert_allclose(pruner.compute_scores(20_000), expected, atol=0.1)
    assert pruner.view.mask.all()
    assert pruner.evaluations <= 8


def test_false_fails_the_objective():
    view = MaskView("claim your prize now")
    Pruner(view, lambda texts: ["prize" in text for text in texts]).shrink_randomly()
    assert view.render_input() == "prize"


def test_an_unreachable_objective_leaves_the_mask_unchanged():
    pruner = create_pruner(100)
    pruner.view["id"] = False
    expected = pruner.view.mask.copy()
    assert not pruner.select_forward()
    assert not pruner.select_by_bisection()
    assert not pruner.select_prefix(range(8))
    assert not pruner.restore_best()
    for move in (pruner.shrink_randomly, pruner.shrink_greedily, pruner.shrink_by_swaps):
        with pytest.raises(WhysoError, match="must pass before it is shrunk; got the margin -70"):
            move()
    assert_array_equal(pruner.view.mask, expected)


def test_an_empty_document_has_no_moves():
    pruner = create_pruner(0, {})
    assert pruner.select_forward() and pruner.select_by_bisection() and not pruner.add_best_part()
    pruner.shrink_greedily()
    assert pruner.view.render_input() == {}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MaskView(3), "x must be a dict, a list or a str"),
        (lambda: MaskView([1], maskers.Constant(0)), "not a table"),
        (lambda: MaskView(DOCUMENT)["price"], "parts names 'price'"),
        (lambda: MaskView(DOCUMENT)[[True, False]], r"parts must be booleans of shape \(8,\)"),
        (lambda: MaskView([1]).render_inputs([[0.5]]), "masks must be booleans"),
        (lambda: Pruner(DOCUMENT, len), "view must be a MaskView"),
        (lambda: Pruner(MaskView([1]), 3), "objective must be a function"),
        (lambda: Pruner(MaskView([1]), len).compute_margin(), "objective returned the wrong length"),
        (lambda: Pruner(MaskView([1]), lambda items: np.ones((len(items), 2))).compute_margin(), "1 number for each"),
    ],
)
def test_invalid_arguments_are_errors(call, message):
    with pytest.raises(WhysoError, match=message):
        call()
