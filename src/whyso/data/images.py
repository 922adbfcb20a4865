"""Converts an image to an array of shape (height, width, channels), and back to the caller's type."""

import math
import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.errors import WhysoError
from whyso.data.batches import LazyBatch, to_native
from whyso.data.tables.base import NUMERIC_KINDS
from whyso.data.tables.stack import BatchStructure, Stack
from whyso.data.tensors import as_array, is_array

MAX_PIXELS = 1 << 26
_CHANNEL_COUNTS = (1, 3, 4)


class Picture(NamedTuple):
    """An image and its segmentation into players.

    Attributes
    ----------
    pixels : ndarray of shape (height, width, channels)
        The image.
    labels : ndarray of shape (height, width)
        Each pixel's player, or -1 if the pixel is always present.
    """

    pixels: Array
    labels: Ints


def is_pil(value: object) -> bool:
    """Return whether `value` is a PIL image, without importing PIL."""
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


class ImageConverter:
    """The `pixels` of `image`, of shape (height, width, channels), and the conversion back to its type and layout.

    `channels` is "first" or "last". By default it is inferred from the shape. With `shape`, the image is a flattened
    array of that shape, and so is each row of a batch.
    """

    def __init__(self, image: Any, channels: str | None = None, shape: tuple[int, ...] | None = None) -> None:
        self.is_pil = is_pil(image)
        if self.is_pil:
            _require_pixel_count(image.width * image.height)  # before the image is decoded
            if image.mode not in ("L", "RGB", "RGBA"):
                image = image.convert("RGB")
            channels = "last"
        elif not is_array(image):
            raise WhysoError(f"An image must be a PIL image, an array or a tensor; got a {type(image).__name__}.")
        array = _convert_image(image if shape is None else _unflatten_image(image, shape))
        if array.ndim == 3 and not channels:
            channels = _infer_channel_axis(array.shape)
        self.channels = channels
        self._image_structure = BatchStructure((array.shape,), (array.dtype,)).adopt_device([image])
        self._structure = replace(self._image_structure, shapes=(array.shape if shape is None else (array.size,),))
        self._has_channels_first = array.ndim == 3 and channels == "first"
        pixels = np.moveaxis(array, 0, 2) if self._has_channels_first else np.atleast_3d(array)
        _require_pixel_count(pixels[..., 0].size)
        if not np.isfinite(pixels).all():
            raise WhysoError("An image must have no pixel that is NaN or infinite.")
        self.pixels = np.array(pixels)

    def stack_images(self, *images: Array) -> Stack:
        """Return one row for each of `images`, which are shaped like `pixels`, in the caller's axis order."""
        if self._has_channels_first:
            images = tuple(np.moveaxis(image, 2, 0) for image in images)
        return Stack(np.array([image.ravel() for image in images]), self._structure)

    def convert_batch(self, batch: Stack | LazyBatch) -> Any:
        """Return `batch` as a list of PIL images if the caller's image is one, and otherwise unchanged."""
        if not self.is_pil:
            return batch
        return [sys.modules["PIL.Image"].fromarray(array) for array in to_native(batch)]

    def copy_image(self) -> Any:
        """Return a copy of the image in the caller's type. It is not flattened."""
        batch = Stack(self.stack_images(self.pixels).matrix, self._image_structure)
        return to_native(self.convert_batch(batch))[0]


def _unflatten_image(image: object, shape: tuple[int, ...]) -> Array:
    array = as_array(image)
    cell_count = math.prod(shape)
    if array.shape not in ((cell_count,), (1, cell_count)):
        raise WhysoError(
            f"With shape={shape}, an image must be a flat array of {cell_count:,} numbers; got the shape "
            f"{array.shape}. For several images, use attribute_each or reason_each."
        )
    return array.reshape(shape)


def _convert_image(image: object) -> Array:
    """Return `image` as an array with 2 or 3 axes. A batch axis of length 1 is removed."""
    array = as_array(image)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in NUMERIC_KINDS:
        raise WhysoError(
            "An image must have numbers in the shape (height, width), with or without an axis of channels; got "
            f"{array.dtype} of shape {array.shape}. For several images, use attribute_each or reason_each. "
            "For a flattened image, pass maskers.Image(shape=...)."
        )
    return array


def _require_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise WhysoError(f"An image may have at most {MAX_PIXELS:,} pixels, which is the limit; got {pixel_count:,}.")


def _infer_channel_axis(shape: tuple[int, ...]) -> str:
    can_be_first = shape[0] in _CHANNEL_COUNTS
    can_be_last = shape[2] in _CHANNEL_COUNTS
    if can_be_first == can_be_last:
        raise WhysoError(
            f"Cannot infer which axis holds the channels of an image of the shape {shape}. Pass "
            "maskers.Image(channels='first') or 'last'. For several images, use attribute_each or reason_each."
        )
    return "first" if can_be_first else "last"
