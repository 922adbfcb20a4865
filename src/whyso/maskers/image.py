"""The masker for images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Bools, Ints
from whyso.core.errors import WhysoError, require_choice, require_count
from whyso.data.images import ImageConverter, Picture
from whyso.data.mixing import MixtureRenderer
from whyso.data.tables import ArrayTable
from whyso.games.game import Masked
from whyso.games.players import Players
from whyso.maskers.base import ItemMasker
from whyso.maskers.regions import (
    bisect_regions,
    compute_grid,
    compute_superpixels,
    intersect_segmentations,
    nest_regions,
    renumber_labels,
)

Inpainter = Callable[[Any, Bools], object]

_BLUR_PASSES = 3  # repeated box filters approximate a Gaussian, at a cost that is independent of its width
_PIXELS_PER_BLUR_RADIUS = 14
_COLOUR_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Image(ItemMasker):
    """Makes players of the regions of a PIL image, an array or a tensor. It is the default masker for a PIL image.

    The model receives a batch with the image's type, channel order and dtype, or a list of PIL images.

    Parameters
    ----------
    by : {"superpixel", "grid", "pixel"}, array-like, callable or list, default "superpixel"
        The segmentation. An array of shape (height, width) has each pixel's label, and a function maps an array of
        shape (height, width, channels) to such labels. A list of those, from coarse to fine, defines a hierarchy.
    regions : int or (int, int), default 50
        The approximate number of superpixels or grid cells, or a grid's `(rows, columns)`.
    absent : {"blur", "mean"}, colour or callable, default "blur"
        What replaces an absent region. A colour is one number, or one per channel, in the image's units. A function
        `inpaint(image, absent_pixels)` receives a boolean mask of shape (height, width) and returns an image.
    hierarchy : bool, default False
        Whether neighbouring regions are grouped in nested halves, for Owen values.
    channels : {"first", "last"}, optional
        The channel axis of an array or a tensor. By default it is inferred from the shape.
    shape : tuple of int, optional
        Declares that the input is an image of this shape, flattened in row-major order: `(height, width)`, with or
        without an axis of channels. The model then receives a matrix with one flattened image per row.

    Raises
    ------
    WhysoError
        If an option has an unknown value, or `regions` or `shape` is not positive.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> image = np.array([[1.0, 2.0], [3.0, 4.0]])
    >>> masker = whyso.maskers.Image("grid", regions=(2, 1), absent=0)
    >>> explainer = whyso.Explainer(lambda images: images.sum(axis=(1, 2)), masker=masker)
    >>> explainer.attribute(image).values.ravel().round(6).tolist()
    [3.0, 7.0]
    """

    by: Any = "superpixel"
    regions: int | tuple[int, int] = 50
    absent: Any = "blur"
    hierarchy: bool = False
    channels: str | None = None
    shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.by, str):
            require_choice("by", self.by, ("superpixel", "grid", "pixel"))
        if isinstance(self.absent, str):
            require_choice("absent", self.absent, ("blur", "mean"))
        require_choice("channels", self.channels, (None, "first", "last"))
        for count in np.ravel(self.regions).tolist():
            require_count("regions", count)
        if self.shape is not None:
            if np.shape(self.shape) not in ((2,), (3,)):
                raise WhysoError(f"shape must be (height, width), with or without channels; got {self.shape!r}.")
            object.__setattr__(self, "shape", tuple(require_count("shape", size) for size in self.shape))

    @property
    def absence(self) -> str:
        """One of "inpainting", "blur" and "constant"."""
        if callable(self.absent):
            return "inpainting"
        return "blur" if str(self.absent) == "blur" else "constant"

    @property
    def _is_by_pixel(self) -> bool:
        return isinstance(self.by, str) and self.by == "pixel"

    def has_more_players(self, x: object, limit: int) -> bool:
        """Return whether each of more than `limit` pixels is a player. Other regions are known only from `split`."""
        return self._is_by_pixel and ImageConverter(x, self.channels, self.shape).pixels[..., 0].size > limit

    def split(self, x: object) -> Masked:
        """Return the regions of the image `x` as players."""
        converter = ImageConverter(x, self.channels, self.shape)
        pixels = converter.pixels
        segmentations = self._compute_segmentations(pixels)
        labels = intersect_segmentations(segmentations)
        players = self._build_players(Picture(pixels, labels), segmentations)
        key = pixels.tobytes()
        if callable(self.absent):
            render_inpainted = partial(_render_inpainted_images, self.absent, converter, labels)
            return Masked(players, render_inpainted, key=key, cell_count=pixels.size)

        row = converter.stack_images(pixels)
        background = converter.stack_images(self._compute_background(pixels))
        cell_to_player = converter.stack_images(np.broadcast_to(labels[..., None], pixels.shape)).matrix
        is_differing = row.matrix[0] != background.matrix[0]
        differing_counts = np.bincount(cell_to_player[0], weights=is_differing, minlength=len(players))
        render_mixture = MixtureRenderer(row, background, ArrayTable(cell_to_player, None))

        def render_pil_images(coalitions: Bools, draws: Ints) -> object:
            return converter.convert_batch(render_mixture(coalitions, draws))

        render = render_pil_images if converter.is_pil else render_mixture
        return Masked(players, render, live=differing_counts[None] > 0, key=key, cell_count=pixels.size)

    def _build_players(self, picture: Picture, segmentations: list[Ints]) -> Players:
        regions = range(picture.labels.max() + 1)
        if self._is_by_pixel:
            width = picture.labels.shape[1]
            names = [f"pixel {index // width}, {index % width}" for index in regions]
        else:
            names = [f"region {index}" for index in regions]
        hierarchy = None
        if len(segmentations) > 1:
            hierarchy = nest_regions(picture.labels, segmentations[:-1])
        elif self.hierarchy:
            hierarchy = bisect_regions(picture.labels)
        return Players(names, hierarchy=hierarchy, picture=picture)

    def _compute_segmentations(self, pixels: Array) -> list[Ints]:
        """Return the labels of each level of `by`, from coarse to fine."""
        has_levels = isinstance(self.by, list | tuple) and all(
            callable(level) or np.ndim(level) == 2 for level in self.by
        )
        segmentations = []
        for level in self.by if has_levels else [self.by]:
            labels = self._compute_labels(level, pixels)
            if labels.shape != pixels.shape[:2]:
                raise WhysoError(
                    f"The segmentation has the shape {labels.shape}, but the image has the shape {pixels.shape[:2]}."
                )
            segmentations.append(renumber_labels(labels))
        return segmentations

    def _compute_labels(self, by: object, pixels: Array) -> Array:
        if not isinstance(by, str):
            return np.asarray(by(pixels) if callable(by) else by)
        if by == "superpixel":
            return compute_superpixels(pixels, int(np.prod(self.regions)))
        height, width = pixels.shape[:2]
        return compute_grid(height, width, (height, width) if by == "pixel" else self.regions)

    def _compute_background(self, pixels: Array) -> Array:
        """Return the image in which every region is absent."""
        if self.absence == "blur":
            background = _blur_image(pixels)
        elif isinstance(self.absent, str):
            background = np.broadcast_to(pixels.mean((0, 1)), pixels.shape)
        else:
            background = _broadcast_colour(self.absent, pixels)
        if pixels.dtype.kind != "f":
            background = np.rint(background)
        return background.astype(pixels.dtype)


def _blur_image(pixels: Array) -> Array:
    from scipy import ndimage

    radius = max(pixels.shape[:2]) // _PIXELS_PER_BLUR_RADIUS + 1
    blurred = pixels.astype(np.float32)
    for _ in range(_BLUR_PASSES):
        blurred = ndimage.uniform_filter(blurred, 2 * radius + 1, axes=(0, 1))
    return blurred


def _broadcast_colour(colour: object, pixels: Array) -> Array:
    try:
        image = np.broadcast_to(np.asarray(colour, np.float64), pixels.shape)
    except (ValueError, TypeError):
        raise WhysoError(
            f"A colour must be one number, or one for each of {pixels.shape[2]} channels; got absent={colour!r}."
        ) from None
    if not np.allclose(image.astype(pixels.dtype), image, rtol=_COLOUR_TOLERANCE):
        raise WhysoError(f"The colour {colour!r} does not fit an image of {pixels.dtype}.")
    return image


def _render_inpainted_images(
    inpaint: Inpainter, converter: ImageConverter, labels: Ints, coalitions: Bools, draws: Ints
) -> object:
    images = [_inpaint_pixels(inpaint, converter, ~present[labels]) for present in coalitions]
    return converter.convert_batch(converter.stack_images(*images))


def _inpaint_pixels(inpaint: Inpainter, converter: ImageConverter, absent_pixels: Bools) -> Array:
    """Return the image with only its `absent_pixels` taken from the result of `inpaint`."""
    pixels = converter.pixels
    if not absent_pixels.any():
        return pixels
    inpainted = ImageConverter(inpaint(converter.copy_image(), absent_pixels), converter.channels).pixels
    if inpainted.shape != pixels.shape:
        raise WhysoError(f"The inpainted image has the shape {inpainted.shape}; expected {pixels.shape}.")
    became_float = inpainted.dtype.kind == "f" and pixels.dtype.kind != "f"
    if became_float and inpainted.max() <= 1 < pixels.max():
        raise WhysoError(f"The inpainted image has fractions from 0 to 1, but the original is of {pixels.dtype}.")
    return np.where(absent_pixels[..., None], inpainted, pixels).astype(pixels.dtype)
