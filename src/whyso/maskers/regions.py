"""Segments an image into regions, and arranges the regions in a hierarchy."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.errors import WhysoError
from whyso.data.nesting import NestedIndices

_LAB_COMPACTNESS = np.array([25, 75, 250, 2500])
_LAB_SCALE = 80  # the approximate range of Lab values, relative to intensities from 0 to 1
_PIXELS_PER_SIGMA = 200  # the shorter side, divided by the width of the smoothing
_MIN_REGION_FRACTION = 0.6  # of the requested number of superpixels
_MAX_UNSPLIT_REGIONS = 4


def compute_superpixels(pixels: Array, region_count: int) -> Ints:
    """Return each pixel's label among about `region_count` superpixels, by SLIC (Achanta et al., 2012)."""
    if not find_spec("skimage"):
        raise WhysoError("Superpixels need scikit-image. Install whyso with its `image` extra, or use by='grid'.")
    from skimage.segmentation import slic

    intensities = pixels.astype(np.float64)
    intensities = (intensities - intensities.min()) / (np.ptp(intensities) or 1)
    is_rgb = pixels.shape[2] == 3
    sigma = min(pixels.shape[:2]) / _PIXELS_PER_SIGMA
    # In fine texture, a low compactness gives fragments that SLIC merges into a few regions.
    for compactness in _LAB_COMPACTNESS / (1 if is_rgb else _LAB_SCALE):
        labels = np.asarray(
            slic(intensities, region_count, compactness, sigma=sigma, convert2lab=is_rgb, start_label=0)
        )
        if labels.max() + 1 >= _MIN_REGION_FRACTION * region_count:
            break
    return labels


def compute_grid(height: int, width: int, regions: int | tuple[int, int]) -> Ints:
    """Return each pixel's label in a grid of `(rows, columns)`, or of about `regions` nearly square cells."""
    if isinstance(regions, Sequence):
        row_count, column_count = regions
    else:
        row_count = int(np.clip(round((regions * height / width) ** 0.5), 1, regions))
        column_count = round(regions / row_count)
    grid_rows = np.arange(height) * row_count // height
    grid_columns = np.arange(width) * column_count // width
    return np.asarray(grid_rows[:, None] * column_count + grid_columns)


def renumber_labels(labels: Array) -> Ints:
    """Return `labels` as consecutive integers from 0, in the same order."""
    _, indices = np.unique(labels, return_inverse=True)
    return indices.reshape(labels.shape)


def intersect_segmentations(segmentations: list[Ints]) -> Ints:
    """Return labels that are equal for two pixels only if those share a region in all `segmentations`."""
    region_counts = [labels.max() + 1 for labels in segmentations]
    return renumber_labels(np.ravel_multi_index(segmentations, region_counts))


def nest_regions(labels: Ints, coarser_segmentations: list[Ints]) -> list[Any]:
    """Return the regions of `labels` in nested dicts, with one level for each of `coarser_segmentations`."""
    root: dict[int, Any] = {}
    _, first_pixels = np.unique(labels, return_index=True)
    for region, pixel in enumerate(first_pixels.tolist()):
        group = root
        for segmentation in coarser_segmentations:
            group = group.setdefault(int(segmentation.flat[pixel]), {})
        group[region] = region
    return list(root.values())


def bisect_regions(labels: Ints) -> NestedIndices:
    """Return the regions of `labels` in nested halves, each split across its longer side."""
    coordinates = np.indices(labels.shape).reshape(2, -1)
    flat_labels = labels.ravel()
    coordinate_sums = np.column_stack([np.bincount(flat_labels, weights=axis) for axis in coordinates])
    centroids = coordinate_sums / np.bincount(flat_labels)[:, None]

    def bisect_group(regions: Ints) -> NestedIndices:
        if len(regions) <= _MAX_UNSPLIT_REGIONS:
            return list(regions.tolist())
        longer_axis = np.ptp(centroids[regions], axis=0).argmax()
        sorted_regions = regions[np.argsort(centroids[regions, longer_axis], kind="stable")]
        return [bisect_group(half) for half in np.array_split(sorted_regions, 2)]

    return bisect_group(np.arange(len(centroids)))
