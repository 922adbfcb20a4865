"""Explanations of images, in every supported format."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_sample_image

from whyso import Explainer, WhysoError, maskers
from whyso.data.batches import to_native

BRIGHT_VALUE = 250
PIXELS = np.random.default_rng(0).integers(1, 100, (12, 18, 3), np.uint8)
PIXELS[:6, 6:12] = BRIGHT_VALUE  # Region 1 of GRID_MASKER.
GRID_MASKER = maskers.Image("grid", (2, 3), absent=0)


def detect_bright_region(images):
    return [0.9 if np.asarray(image).max() > 200 else 0.1 for image in images]


def render_masks(masker, image, *masks):
    draw_indices = np.zeros(len(masks), int)
    batch = masker.split(image).render(np.array(masks, bool), draw_indices)
    return to_native(batch)


def convert_to_tensor(pixels):
    torch = pytest.importorskip("torch")
    return torch.tensor(pixels).permute(2, 0, 1)


CONVERTERS = {
    "channels last": lambda pixels: pixels,
    "channels first": lambda pixels: pixels.transpose(2, 0, 1).astype(np.float32),
    "grayscale": lambda pixels: pixels[..., 0],
    "pil": Image.fromarray,
    "tensor": convert_to_tensor,
}


@pytest.mark.parametrize("convert_pixels", CONVERTERS.values(), ids=CONVERTERS)
def test_attribute_reason_and_contrast_preserve_image_format(convert_pixels):
    explainer = Explainer(detect_bright_region, masker=GRID_MASKER)
    image = convert_pixels(PIXELS)
    bright_pixels = np.where(PIXELS == BRIGHT_VALUE, PIXELS, 0)

    attribution = explainer.attribute(image)
    assert_allclose(attribution.values.ravel(), [0, 0.8, 0, 0, 0, 0], atol=1e-12)

    reason = explainer.reason(image)
    assert reason.names == ["region 1"]
    assert type(reason.pruned) is type(image)
    assert_array_equal(reason.pruned, convert_pixels(bright_pixels), strict=True)

    contrast = explainer.contrast(image)
    assert contrast.names == ["region 1"]
    assert_array_equal(contrast.witness, convert_pixels(PIXELS - bright_pixels))

    assert len(explainer.attribute_each([image, image])) == 2


@pytest.mark.parametrize("absent", ["blur", "mean", (1, 2, 3), lambda image, absent: image // 2])
@pytest.mark.parametrize("by", ["superpixel", "grid", "pixel"])
def test_masking_changes_only_absent_regions(by, absent):
    masker = maskers.Image(by, 6, absent)
    region_labels = masker.split(PIXELS).players.picture.labels
    region_count = region_labels.max() + 1
    all_regions = np.ones(region_count, bool)
    even_regions = np.arange(region_count) % 2 == 0

    unmasked_image, masked_image = render_masks(masker, PIXELS, all_regions, even_regions)

    is_present = even_regions[region_labels]
    assert_array_equal(unmasked_image, PIXELS, strict=True)
    assert_array_equal(masked_image[is_present], PIXELS[is_present])
    assert (masked_image[~is_present] != PIXELS[~is_present]).mean() > 0.9


def test_photograph_defaults_to_blurred_superpixels():
    photograph = Image.fromarray(load_sample_image("flower.jpg")[::4, ::4])
    explainer = Explainer(lambda images: [np.mean(image) for image in images])
    attribution = explainer.attribute(photograph, budget=300)
    assert 30 <= len(attribution.players) <= 70
    assert attribution.semantics.absence == "blur"


@pytest.mark.parametrize("shape", [(32, 32, 3), (28, 28)])
def test_superpixels_of_noise_are_not_merged(shape):
    noise = np.random.default_rng(0).random(shape)
    assert len(maskers.Image().split(noise).players) >= 30


def test_region_hierarchy_gives_owen_values():
    def detect_three_corners(images):
        corner_values = images[:, [0, 0, 11], [0, 17, 0], 0]
        return (corner_values > 0).all(axis=1).astype(float)

    row_indices, column_indices = np.indices((12, 18))
    explicit_masker = maskers.Image([row_indices // 6, column_indices // 9], absent=0)
    attribution = Explainer(detect_three_corners, masker=explicit_masker).attribute(PIXELS)
    assert attribution.semantics.index == "owen"
    assert_allclose(attribution.values.ravel(), [0.25, 0.25, 0.5, 0], atol=1e-12)

    grid_masker = maskers.Image("grid", (4, 4), 0, hierarchy=True)
    values = Explainer(detect_three_corners, masker=grid_masker).attribute(PIXELS).values
    assert sorted(values[values != 0].round(9)) == [0.25, 0.25, 0.5]


@pytest.mark.parametrize("method", ["exact", "gradient", "deep"])
def test_linear_network_values_are_sums_over_regions(method):
    torch = pytest.importorskip("torch")
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(PIXELS.size, 1)).eval()
    image = convert_to_tensor(PIXELS) / 255
    pixel_terms = (network[1].weight.detach().view_as(image) * image).numpy()
    # The axes are channel, grid row, pixel row, grid column and pixel column.
    region_terms = pixel_terms.reshape(3, 2, 6, 3, 6).sum(axis=(0, 2, 4)).ravel()
    expected = [region_terms[0] + region_terms[3], *region_terms[[1, 2, 4, 5]]]

    attribution = Explainer(network, masker=GRID_MASKER, groups={"left": [0, 3]}).attribute(image, method)
    assert_allclose(attribution.values.ravel(), expected, atol=1e-6)
    assert attribution.parts.picture.labels[11, 0] == 0

    with pytest.raises(WhysoError, match=r"failed on a batch of the shape .* of uint8"):
        Explainer(network, masker=GRID_MASKER).attribute(convert_to_tensor(PIXELS), method)


def test_image_classification_pipeline_keeps_its_label_and_score(hub):
    import transformers

    pipeline = transformers.pipeline("image-classification", "microsoft/resnet-50")
    photograph = Image.fromarray(load_sample_image("flower.jpg"))
    explainer = Explainer(pipeline, masker=maskers.Image("grid", (1, 3)))

    attribution = explainer.attribute(photograph)
    top_prediction = pipeline(photograph)[0]
    assert attribution.outputs[attribution.main_output] == top_prediction["label"]
    assert_allclose(attribution.prediction.max(), top_prediction["score"], atol=1e-4)
    assert attribution.top(1)[0].player == "region 1"

    array_attribution = explainer.attribute(np.asarray(photograph))
    assert_allclose(array_attribution.values, attribution.values, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "image", "message"),
    [
        ({}, np.zeros((2, 9, 9, 3)), "use attribute_each"),
        ({}, np.zeros((9, 9, 9)), "which axis holds the channels"),
        ({}, np.full((9, 9), np.nan), "NaN"),
        ({}, "photo.png", "got a str"),
        ({"by": np.zeros((3, 3))}, PIXELS, r"segmentation has the shape \(3, 3\)"),
        ({"absent": 0.5}, PIXELS, "does not fit an image of uint8"),
        ({"absent": (1, 2)}, PIXELS, "each of 3 channels"),
        ({"by": "grid", "absent": lambda image, absent: image / 255}, PIXELS, "fractions from 0 to 1"),
    ],
)
def test_invalid_image_or_masker_option_is_rejected(options, image, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(detect_bright_region, masker=maskers.Image(**options)).attribute(image)
