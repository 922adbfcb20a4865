"""An option of `methods.Search` either has an effect or is an error."""

import numpy as np
import pytest

from whyso import Explainer, WhysoError
from whyso.methods import Exact, Search

COLUMN_COUNT = 12
SAMPLES_ERROR = "samples=50 applies to order='scores' with a scorer that samples"


def find_reason(strategy):
    explainer = Explainer(lambda rows: rows[:, 1], background=np.zeros((1, COLUMN_COUNT)))
    return explainer.reason(np.ones((1, COLUMN_COUNT)), method=strategy)


@pytest.mark.parametrize("order", ["auto", "split", "greedy"])
def test_samples_is_rejected_with_an_order_that_does_not_score(order):
    with pytest.raises(WhysoError, match=f"{SAMPLES_ERROR}.*got order='{order}'"):
        Search(order, samples=50)


@pytest.mark.parametrize("scorer", ["gradient", "exact", "leave-one-out", Exact(), np.arange(COLUMN_COUNT)])
def test_samples_is_rejected_with_a_scorer_that_does_not_sample(scorer):
    with pytest.raises(WhysoError, match=SAMPLES_ERROR):
        find_reason(Search(scorer=scorer, samples=50))


@pytest.mark.parametrize("scorer", ["mean-difference", "kernel"])
def test_samples_sets_the_cost_of_a_scorer_that_samples(scorer):
    cheap_reason = find_reason(Search("scores", scorer, samples=50))
    costly_reason = find_reason(Search("scores", scorer, samples=500))
    assert cheap_reason.names == costly_reason.names == ["x1"]
    assert cheap_reason.evaluations < costly_reason.evaluations


@pytest.mark.parametrize("option", ["by_level", "fine_tune"])
def test_a_flag_must_be_boolean(option):
    with pytest.raises(WhysoError, match=f"{option} must be True or False; got 'no'"):
        Search(**{option: "no"})
