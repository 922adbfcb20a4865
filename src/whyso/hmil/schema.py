"""Infers the structure of a set of JSON documents, and an extractor for each node of it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from whyso.core.errors import WhysoError, format_items
from whyso.core.formatting import format_count, format_value
from whyso.data.documents import Document, format_path_segment
from whyso.hmil.extractors import (
    Array,
    Category,
    ContainerExtractor,
    Extractor,
    Map,
    NGram,
    Number,
    Object,
    parse_number,
)
from whyso.hmil.map_detection import ITEM_SEGMENT, find_map_paths

NO_PARENT = -1
_MAX_NODES = 10_000
_MAX_CATEGORIES = 100
_MIN_MEAN_CODE_FREQUENCY = 20
_CONTAINER_TYPES = ("object", "array")


class SchemaNode(NamedTuple):
    """The values of one JSON type under `key` of the node with index `parent`.

    The items of an array and the values of a `Map` have the key None.
    """

    parent: int
    key: str | None
    json_type: str


def iterate_parts(root: object) -> Iterator[tuple[int, str | None, str | None, Any]]:
    """Yield each part's parent index, key, JSON type and value. The root is part 0, and a null has the type None."""
    document = root if isinstance(root, Document) else Document(root)
    containers = document.container_types
    yield NO_PARENT, None, _get_json_type(document.root, containers[-1]), document.root
    for parent, key, value, container in zip(document.parents, document.keys, document.values, containers):
        field_name = str(key) if containers[parent] is dict else None
        yield parent + 1, field_name, _get_json_type(value, container), value


def _get_json_type(value: object, container: type | None) -> str | None:
    if container:
        return "object" if container is dict else "array"
    if isinstance(value, str):
        return "string"
    if isinstance(value, bool | np.bool_):
        return "boolean"
    if isinstance(value, float | int | Real):
        return None if value != value else "number"  # NaN is a null
    if value is None:
        return None
    raise WhysoError(f"A document holds a {type(value).__name__}, which is not JSON.")


@dataclass
class _NodeStatistics:
    path: str
    count: int = 0
    frequencies: Counter[Any] = field(default_factory=Counter)  # of its values, or of a container's lengths


class Schema:
    """The structure of a set of JSON documents. Printing it shows each path, its values and its extractor.

    Parameters
    ----------
    documents : iterable
        JSON documents, as dicts, lists and scalars.
    extractors : mapping, optional
        Maps a path such as `atoms[*].charge` to the extractor to use instead of the suggested one, or to None to
        ignore the path. An object whose keys are identifiers gets a `Map`, unless this names one of its fields.

    Attributes
    ----------
    nodes : list of SchemaNode
        One node per path and JSON type. Parents precede their children.

    Raises
    ------
    WhysoError
        If a value is not JSON, `extractors` has a path that no document has, or there are over 10,000 paths.

    Examples
    --------
    >>> from whyso import hmil  # doctest: +SKIP
    >>> print(hmil.Schema([{"age": 31.5}, {"age": 40.0}]))  # doctest: +SKIP
    documents: 2 objects, 1 field
      age: 2 numbers, 2 distinct -> Number
    """

    def __init__(self, documents: Iterable[object], extractors: Mapping[str, Extractor | None] | None = None) -> None:
        self.nodes: list[SchemaNode] = []
        self._overrides = dict(extractors or {})
        self._node_indices: dict[SchemaNode, int] = {}
        self._statistics: list[_NodeStatistics] = []
        self._first_node_by_path: dict[str, int] = {}
        self._paths: set[str] = set()  # including ignored ones
        documents = list(documents)
        self._map_paths = find_map_paths(documents, self._overrides)
        self._map_nodes: set[int] = set()
        for document in documents:
            self._add_document(document)
        unknown_paths = self._overrides.keys() - self._paths
        if unknown_paths:
            raise WhysoError(
                f"No document has {format_items(sorted(unknown_paths))}, which extractors names. "
                f"Their paths are {format_items(sorted(self._paths - {''}))}."
            )

        for path, extractor in self._overrides.items():
            if isinstance(extractor, Map) and path not in self._map_paths:
                raise WhysoError(f"extractors has a Map for {path!r}, but no document has an object at that path.")

    def fit_extractors(self) -> list[Extractor]:
        """Return the extractor of each of `nodes`, with all of its parameters fitted."""
        return [self._fit_extractor(node, statistics) for node, statistics in zip(self.nodes, self._statistics)]

    def get_extractors(self) -> dict[str, Extractor]:
        """Return the fitted extractor of each path. If a path has several JSON types, that of the most frequent."""
        by_frequency = sorted(zip(self._statistics, self.fit_extractors()), key=lambda pair: pair[0].count)
        extractors = {statistics.path: extractor for statistics, extractor in by_frequency}
        return {path: extractors[path] for path in self._first_node_by_path if path}

    def __repr__(self) -> str:
        extractors = self.fit_extractors()
        lineages = [self._get_lineage(node_index) for node_index in range(len(self.nodes))]
        lines = []
        for node_index in sorted(range(len(self.nodes)), key=lineages.__getitem__):
            indent = "  " * (len(lineages[node_index]) - 1)
            lines.append(
                indent + _format_node(self.nodes[node_index], self._statistics[node_index], extractors[node_index])
            )
        return "\n".join(lines)

    def _add_document(self, document: object) -> None:
        part_to_node: list[int | None] = []  # None for a null or ignored part
        for parent_part, key, json_type, value in iterate_parts(document):
            parent_node = part_to_node[parent_part] if parent_part >= 0 else NO_PARENT
            node_index = None
            if parent_node is not None and json_type is not None:
                node_key = None if parent_node in self._map_nodes else key
                node_index = self._get_or_add_node(SchemaNode(parent_node, node_key, json_type))
            part_to_node.append(node_index)
            if node_index is not None:
                statistics = self._statistics[node_index]
                statistics.count += 1
                statistics.frequencies[len(value) if json_type in _CONTAINER_TYPES else value] += 1

    def _get_or_add_node(self, node: SchemaNode) -> int | None:
        """Return the index of `node`, or None if it is ignored."""
        if node in self._node_indices:
            return self._node_indices[node]
        path = self._format_path(node)
        self._paths.add(path)
        if self._is_ignored(node, path):
            return None
        node_index = len(self.nodes)
        if node_index == _MAX_NODES:
            raise WhysoError(
                f"The documents have more than {_MAX_NODES:,} distinct paths, such as {path!r}. If its keys are "
                "data, read that object with extractors={path: hmil.Map()}, or ignore it with extractors={path: None}."
            )
        self.nodes.append(node)
        self._node_indices[node] = node_index
        self._statistics.append(_NodeStatistics(path))
        self._first_node_by_path.setdefault(path, node_index)
        if self._is_map(node, path):
            self._map_nodes.add(node_index)
        return node_index

    def _is_map(self, node: SchemaNode, path: str) -> bool:
        return node.json_type == "object" and path in self._map_paths

    def _format_path(self, node: SchemaNode) -> str:
        if node.parent == NO_PARENT:
            return ""
        parent_path = self._statistics[node.parent].path
        return parent_path + (ITEM_SEGMENT if node.key is None else format_path_segment(node.key, not parent_path))

    def _is_ignored(self, node: SchemaNode, path: str) -> bool:
        if path in self._overrides and self._overrides[path] is None:
            return True
        if node.parent == NO_PARENT or node.key is None:
            return False
        parent_override = self._overrides.get(self._statistics[node.parent].path)
        if not isinstance(parent_override, Object) or parent_override.keys is None:
            return False
        return node.key not in tuple(parent_override.keys)

    def _fit_extractor(self, node: SchemaNode, statistics: _NodeStatistics) -> Extractor:
        extractor = self._overrides.get(statistics.path)
        if self._is_map(node, statistics.path):
            return extractor if isinstance(extractor, Map) else Map()
        if node.json_type in _CONTAINER_TYPES:
            return Object() if node.json_type == "object" else Array()
        if not isinstance(extractor, Extractor | None):
            raise WhysoError(
                f"The extractor for {statistics.path!r} must be one of whyso.hmil's, or None; got {extractor!r}."
            )
        if extractor is None or isinstance(extractor, ContainerExtractor):
            extractor = _suggest_extractor(node.json_type, statistics)
        if isinstance(extractor, Category) and extractor.values is None:
            values = [value.item() if isinstance(value, np.generic) else value for value in statistics.frequencies]
            return Category(values)
        if isinstance(extractor, Number):
            return _fit_number(extractor, statistics.frequencies)
        return extractor

    def _get_lineage(self, node_index: int) -> list[tuple[int, int]]:
        """Return a key that sorts a node after its parent, and next to the other JSON types at its path."""
        lineage = []
        while node_index != NO_PARENT:
            lineage.append((self._first_node_by_path[self._statistics[node_index].path], node_index))
            node_index = self.nodes[node_index].parent
        return lineage[::-1]


def _suggest_extractor(json_type: str, statistics: _NodeStatistics) -> Extractor:
    """Return the default extractor. Integers are category codes if there are few of them, and each is frequent."""
    distinct_count = len(statistics.frequencies)
    has_few_values = distinct_count <= _MAX_CATEGORIES
    if json_type != "number":
        return Category() if has_few_values else NGram()
    has_frequent_values = statistics.count >= _MIN_MEAN_CODE_FREQUENCY * distinct_count
    if has_few_values and has_frequent_values and all(value % 1 == 0 for value in statistics.frequencies):
        return Category()
    return Number()


def _fit_number(extractor: Number, frequencies: Counter[Any]) -> Number:
    number_frequencies = {parse_number(value): count for value, count in frequencies.items()}
    number_frequencies.pop(None, None)
    if not number_frequencies:
        return extractor
    sample = np.repeat(np.array(list(number_frequencies)), list(number_frequencies.values()))
    center = float(sample.mean()) if extractor.center is None else extractor.center
    return replace(extractor, center=center, scale=extractor.scale or float(sample.std()) or 1.0)


def _format_node(node: SchemaNode, statistics: _NodeStatistics, extractor: Extractor) -> str:
    if node.parent == NO_PARENT:
        name = "documents"
    elif node.key is None:
        name = ITEM_SEGMENT
    else:
        name = format_value(node.key)
    frequencies = statistics.frequencies
    if node.json_type in _CONTAINER_TYPES:
        detail = format_count(max(frequencies), "item" if node.json_type == "array" else "field")
        if len(frequencies) > 1:
            detail = f"{min(frequencies)} to {detail}"
        if isinstance(extractor, Map):
            detail += " -> Map"
    else:
        detail = f"{len(frequencies):,} distinct -> {type(extractor).__name__}"
    return f"{name}: {format_count(statistics.count, node.json_type)}, {detail}"
