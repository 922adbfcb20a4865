"""Extractors convert a JSON value to network input: a weighted bag of some of the extractor's `size` features.

Parameters that are None are fitted to the training documents.
"""

import math
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from whyso.core.errors import require_count

Bag = tuple[Sequence[int], Sequence[float]]  # feature indices and their weights
_CONSTANT_BAG: Bag = ((0,), (1.0,))
_MAX_Z_SCORE = 10.0  # an outlier must not dominate the other features
_UNKNOWN_CATEGORY = 0


def parse_number(value: Any) -> float | None:
    """Return `value` as a finite float, or None if it cannot be converted to one."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class Number:
    """Standardizes a number, and clips the result to [-10, 10]. A value that is not numeric counts as absent.

    Parameters
    ----------
    center : float, optional
        The value to subtract. Defaults to the training mean.
    scale : float, optional
        The value to divide by. Defaults to the training standard deviation.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.fit(documents, labels, extractors={"age": hmil.Number(scale=10)})  # doctest: +SKIP
    """

    center: float | None = None
    scale: float | None = None
    size = 2

    def extract_features(self, value: object) -> Bag | None:
        """Return a constant feature and the standardized number, or None if `value` is not numeric."""
        number = parse_number(value)
        if number is None:
            return None
        z_score = (number - (self.center or 0)) / (self.scale or 1)
        return (0, 1), (1.0, max(-_MAX_Z_SCORE, min(z_score, _MAX_Z_SCORE)))


@dataclass(frozen=True)
class Category:
    """One-hot encodes a value, with one more feature for unknown values.

    Parameters
    ----------
    values : sequence, optional
        The categories. Defaults to the distinct training values.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.fit(documents, labels, extractors={"zip": hmil.Category()})  # doctest: +SKIP
    """

    values: Sequence[Hashable] | None = None

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self._feature_indices) + 1

    @cached_property
    def _feature_indices(self) -> dict[Hashable, int]:
        distinct_values = dict.fromkeys(self.values or ())
        return {value: index for index, value in enumerate(distinct_values, _UNKNOWN_CATEGORY + 1)}

    def extract_features(self, value: Hashable) -> Bag | None:
        """Return the single feature of the category `value`."""
        return (self._feature_indices.get(value, _UNKNOWN_CATEGORY),), (1.0,)

    def __repr__(self) -> str:
        return "Category()" if self.values is None else f"Category({len(self.values)} values)"


@dataclass(frozen=True)
class NGram:
    """Hashes the byte n-grams of a text.

    Parameters
    ----------
    n : int, default 3
        The number of UTF-8 bytes in an n-gram.
    size : int, default 2053
        The number of hash buckets.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.fit(documents, labels, extractors={"comment": hmil.NGram(n=4)})  # doctest: +SKIP
    """

    n: int = 3
    size: int = 2053

    def extract_features(self, value: object) -> Bag:
        """Return the bucket of each n-gram of `str(value)`, weighted by the inverse square root of their number."""
        padding = b"\0" * (self.n - 1)
        text = padding + str(value).encode(errors="replace") + padding
        ngram_count = len(text) - self.n + 1
        buckets = [zlib.crc32(text[start : start + self.n]) % self.size for start in range(ngram_count)]
        weight = max(1, len(buckets)) ** -0.5
        return buckets, [weight] * len(buckets)


@dataclass(frozen=True)
class Object:
    """Sums the vectors of the fields of a JSON object.

    Parameters
    ----------
    keys : sequence of str, optional
        The fields to use. Defaults to all fields in the training documents.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.fit(documents, labels, extractors={"address": hmil.Object(["city", "zip"])})  # doctest: +SKIP
    """

    keys: Sequence[str] | None = None
    size = 1

    def extract_features(self, value: object) -> Bag | None:
        """Return one constant feature."""
        return _CONSTANT_BAG


@dataclass(frozen=True)
class Array:
    """Pools the items of a JSON array by their mean, their maximum and their count.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.fit(documents, labels, extractors={"events": hmil.Array()})  # doctest: +SKIP
    """

    size = 1

    def extract_features(self, value: object) -> Bag | None:
        """Return one constant feature."""
        return _CONSTANT_BAG


@dataclass(frozen=True)
class Map:
    """Reads a JSON object whose keys are identifiers, and pools its values like the items of an array.

    All values share the path `name[*]`. Each is combined with the byte trigrams of its key, so a key that training
    did not have is still read.

    Parameters
    ----------
    key_size : int, default 2053
        The number of hash buckets for the trigrams of the keys.

    Raises
    ------
    WhysoError
        If `key_size` is not a positive integer.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> model = hmil.fit(documents, labels, extractors={"orders_by_id": hmil.Map()})  # doctest: +SKIP
    """

    key_size: int = 2053

    def __post_init__(self) -> None:
        object.__setattr__(self, "key_size", require_count("key_size", self.key_size))

    @property
    def size(self) -> int:
        """The number of features: a constant one, and then the buckets of the keys."""
        return 1 + self.key_size

    def extract_features(self, value: object) -> Bag | None:
        """Return one constant feature."""
        return _CONSTANT_BAG

    def extract_key_features(self, key: str) -> Bag:
        """Return the features of the `key` of one value."""
        buckets, weights = NGram(size=self.key_size).extract_features(key)
        return [1 + bucket for bucket in buckets], weights


ContainerExtractor = Object | Array | Map
Extractor = Number | Category | NGram | ContainerExtractor
