"""One numeric data set under several types of column labels, and a comparison that ignores column order."""

import pandas as pd
from numpy.testing import assert_allclose
from samples import generate_numeric_data

MATRIX, TARGET = generate_numeric_data()
FRAME = pd.DataFrame(MATRIX, columns=list("abcd"))
INTEGER_FRAME = FRAME.set_axis([3, 1, 0, 2], axis=1)
SORTED_FRAME = INTEGER_FRAME.sort_index(axis=1)
MULTIINDEX_FRAME = FRAME.set_axis(
    pd.MultiIndex.from_product([["price", "unit count"], ["mean", 7]], names=["field", None]), axis=1
)


def get_values_by_player(attribution):
    """Return the values of the first output as a frame with one column per player, sorted by name."""
    values = pd.DataFrame(attribution.values[:, :, 0], columns=attribution.players)
    return values.sort_index(axis=1)


def assert_same_attribution(actual, expected):
    """Assert that two attributions have equal values and predictions, whatever the order of their players."""
    pd.testing.assert_frame_equal(get_values_by_player(actual), get_values_by_player(expected), atol=1e-9)
    assert_allclose(actual.prediction, expected.prediction)
