"""Flattened images, and batches of token ids."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

from whyso import Explainer, WhysoError, maskers

IDS = np.array([[101, 5, 7, 0], [101, 3, 101, 2]])


@pytest.mark.parametrize(("shape", "row_axis"), [((2, 6), 0), ((2, 6, 3), 0), ((3, 2, 6), 1)])
def test_flattened_image_has_the_regions_of_its_shape(shape, row_axis):
    rng = np.random.default_rng(0)
    images = rng.random((2, np.prod(shape)))
    model = LinearRegression().fit(rng.random((50, images.shape[1])), rng.random(50))
    explainer = Explainer(model, masker=maskers.Image("grid", regions=(2, 1), absent=0, shape=shape))
    for image, result in zip(images, explainer.attribute_each(images), strict=True):
        contributions = np.moveaxis((image * model.coef_).reshape(shape), row_axis, 0)
        assert_allclose(result.values.ravel(), contributions.reshape(2, -1).sum(1))
        assert result.parts.picture.pixels.shape[:2] == (2, 6)
        assert_allclose(explainer.attribute(image[None]).values, result.values)


def test_inpainter_receives_the_unflattened_image():
    def inpaint(image, absent_pixels):
        return np.where(absent_pixels, -image, image)

    masker = maskers.Image("grid", regions=(1, 2), absent=inpaint, shape=(2, 2))
    result = Explainer(lambda rows: rows.sum(1), masker=masker).attribute(np.array([1.0, 2.0, 3.0, 4.0]))
    assert_allclose(result.values.ravel(), [8, 12])


@pytest.mark.parametrize("method", ["exact", "gradient", "deep"])
def test_network_takes_a_flattened_tensor(method):
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(4, 1).eval()
    image = torch.arange(1.0, 5.0)
    masker = maskers.Image("grid", regions=(1, 2), absent=0, shape=(2, 2))
    expected = (network.weight.detach() * image).reshape(2, 2).sum(0)
    assert_allclose(Explainer(network, masker=masker).attribute(image, method).values.ravel(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "input_shape", "message"),
    [
        ((2, 2), (5,), "flat array of 4 numbers"),
        ((2, 2), (3, 4), "attribute_each"),
        ((4,), (4,), "shape must be"),
        ((2, 0), (4,), "shape"),
        (None, (4,), r"maskers.Image\(shape="),
    ],
)
def test_wrong_image_shape_is_rejected(shape, input_shape, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(np.sum, masker=maskers.Image("grid", shape=shape)).attribute(np.ones(input_shape))


def score_sequences(sequences):
    return [np.sqrt(ids @ np.arange(1, len(ids) + 1)) for ids in sequences]


@pytest.mark.parametrize("pad", [0, None])
def test_token_batch_matches_brute_force(pad):
    explainer = Explainer(score_sequences, masker=maskers.Tokens(pad, special=[101]))
    result = explainer.attribute(IDS)
    for ids, values in zip(IDS, result.values, strict=True):
        masks = oracles.enumerate_coalitions(4) | (ids == 101)
        sequences = [ids[mask] if pad is None else np.where(mask, ids, pad) for mask in masks]
        assert_allclose(values, oracles.compute_values(np.array(score_sequences(sequences))[:, None]), atol=1e-12)
    assert_array_equal(result.values[IDS == 101], 0)
    assert_allclose(explainer.attribute_each(IDS)[1].values[0], result.values[1])


@pytest.mark.parametrize("pad", [0, None])
def test_token_batch_has_reasons_and_contrasts(pad):
    explainer = Explainer(lambda batch: [5 in ids or 2 in ids for ids in batch], masker=maskers.Tokens(pad, [101]))
    assert [np.flatnonzero(reason.kept).tolist() for reason in explainer.reason_each(IDS)] == [[1], [3]]
    assert explainer.contrast(IDS[:1]).changed.tolist() == [False, True, False, False]


def test_token_batch_may_be_a_tensor():
    torch = pytest.importorskip("torch")
    network = torch.nn.EmbeddingBag(102, 1, mode="sum").eval()
    weights = network.weight.detach().numpy()
    result = Explainer(network, masker=maskers.Tokens(0)).attribute(torch.tensor(IDS))
    assert_allclose(result.values, weights[IDS] - weights[0], atol=1e-5)


@pytest.mark.parametrize("ids", [IDS / 2, [[1, 2], [3]], IDS.tolist(), IDS[None], 7])
def test_invalid_token_batch_is_rejected(ids):
    with pytest.raises(WhysoError, match=r"whole numbers.*integer matrix"):
        Explainer(score_sequences, masker=maskers.Tokens(0)).attribute(ids)
