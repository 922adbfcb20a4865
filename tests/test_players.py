"""How players are formed, and how coalitions of them are serialized."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from tabulated_games import attribute_game, build_game, generate_table

from whyso import Explainer
from whyso.core.masks import mask_hash, pack, unpack


def test_grouped_game_merges_and_fixes_players():
    table = generate_table(4)
    # Player 3 is always present, and players 0 and 2 are present together.
    grouped_table = table[[0b1000, 0b1101, 0b1010, 0b1111]]

    result = attribute_game(build_game(table).grouped({"pair": [0, 2]}, fixed=[3]))

    assert result.players == ["pair", "x1"]
    assert_allclose(result.values[0], oracles.compute_values(grouped_table))


def test_column_of_arrays_is_one_player():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    scalars = rng.normal(size=6)
    embeddings = rng.normal(size=(6, 3))
    frame = pd.DataFrame({"number": scalars, "embedding": list(embeddings)})
    additive_terms = np.column_stack([scalars, embeddings.sum(axis=1)])
    expected = additive_terms[:2] - additive_terms[2:].mean(axis=0)

    def predict_sum(rows):
        return rows["number"] + np.stack(rows["embedding"]).sum(axis=1)

    result = Explainer(predict_sum, frame[2:]).attribute(frame[:2])

    assert_allclose(result.values[..., 0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("mask", "expected_hex", "expected_hash"),
    [([1, 0, 1], "05", 12982467700360745685), ([1] * 9, "ff01", 12918491410316751145)],
)
def test_packed_masks_and_hashes_are_platform_independent(mask, expected_hex, expected_hash):
    assert pack(mask).hex() == expected_hex
    assert mask_hash(mask) == expected_hash


def test_unpack_returns_one_boolean_per_player():
    assert unpack(b"\x05", 3).tolist() == [True, False, True]
