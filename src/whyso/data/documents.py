"""A JSON document as a flat list of its parts: every field of an object and every item of an array."""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from whyso.core.arrays import Bools, Ints
from whyso.core.errors import WhysoError
from whyso.data.batches import LazyBatch
from whyso.data.nesting import Nesting

MAX_DEPTH = 200
MAX_PARTS = 5_000_000
_LARGE_DOCUMENT_PARTS = 50_000  # past this, the limits are checked before the rest is listed
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})
DEPTH_LIMIT_MESSAGE = f"The document is nested more than {MAX_DEPTH} levels deep, which is the limit."


def get_container_type(value: object) -> type | None:
    """Return `dict` for a JSON object, `list` for a JSON array, and None for any other value."""
    if isinstance(value, str | int | float) or value is None:
        return None
    if isinstance(value, Mapping):
        return dict
    return list if isinstance(value, list | tuple) else None


def _iterate_children(value: Any, container_type: type | None) -> Iterator[tuple[Any, Any]]:
    if container_type is None:
        return iter(())
    return iter(value.items() if container_type is dict else enumerate(value))


def count_leaves(root: Any, max_depth: int | None = None) -> int:
    """Return the number of parts that are not split further, and raise if `root` is past a limit.

    It reads one level at a time, which is many times faster than listing the parts.
    """
    part_count = 0
    leaf_count = 0
    level = [root] if get_container_type(root) else []
    for depth in range(1, MAX_DEPTH + 1):
        child_count = sum(map(len, level))
        part_count += child_count
        if part_count > MAX_PARTS:
            raise WhysoError(f"The document has more than {MAX_PARTS:,} parts, which is the limit.")
        level = _list_containers(level)
        if max_depth is None or depth <= max_depth:
            split_count = 0 if depth == max_depth else len(level)
            leaf_count += child_count - split_count
        if not level:
            return leaf_count
    raise WhysoError(DEPTH_LIMIT_MESSAGE)


def _list_containers(parents: list[Any]) -> list[Any]:
    """Return the children of `parents` that are objects or arrays, and not empty."""
    children = chain.from_iterable(
        parent.values() if type(parent) is dict or get_container_type(parent) is dict else parent for parent in parents
    )
    return [
        child
        for child in children
        if type(child) not in _SCALAR_TYPES and (type(child) in (dict, list) or get_container_type(child)) and child
    ]


def format_path_segment(key: object, is_first: bool = False) -> str:
    """Return the path segment for a field: `.key`, or `["key"]` if it is not an identifier.

    The first segment of a path, which is `is_first`, has no dot.
    """
    if isinstance(key, str) and key.isidentifier():
        return key if is_first else f".{key}"
    return f"[{json.dumps(key, ensure_ascii=False, default=str)}]"


class Document:
    """The parts of `root` in depth-first preorder. Parts at `depth` are not split further.

    Attributes
    ----------
    keys : list
        Each part's field name or array index.
    values : list
        Each part's value.
    parents : list of int
        The index of each part's parent, or -1 for the root.
    container_types : list
        `dict`, `list` or None for each part, and then for the root, so that the index -1 selects the root.
    """

    def __init__(self, root: Any, depth: int | None = None) -> None:
        self.root = root
        self.depth = depth
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.parents: list[int] = []
        self.container_types: list[type | None] = []
        root_type = get_container_type(root)
        stack = [(-1, _iterate_children(root, root_type))]
        while stack:
            parent, children = stack[-1]
            for key, value in children:
                container_type = get_container_type(value)
                if len(self.keys) == _LARGE_DOCUMENT_PARTS:
                    count_leaves(root)  # raises if the document is past a limit
                if container_type and len(stack) == depth:
                    count_leaves(value)  # the limits also apply inside a part that is not split
                    container_type = None
                self.keys.append(key)
                self.values.append(value)
                self.parents.append(parent)
                self.container_types.append(container_type)
                if container_type and value:
                    stack.append((len(self.keys) - 1, _iterate_children(value, container_type)))
                    break
            else:
                stack.pop()
            if len(stack) > MAX_DEPTH:
                raise WhysoError(DEPTH_LIMIT_MESSAGE)
        self.container_types.append(root_type)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def nesting(self) -> Nesting:
        """The tree structure of the parts."""
        return Nesting(self.parents)

    def build_paths(self, use_wildcards: bool = False) -> list[str]:
        """Return each part's JSON path. With `use_wildcards`, every array index is `*`."""
        paths = [""] * (len(self) + 1)  # the last one is the root's
        for part, (key, parent) in enumerate(zip(self.keys, self.parents)):
            if self.container_types[parent] is dict:
                paths[part] = paths[parent] + format_path_segment(key, parent < 0)
            else:
                paths[part] = f"{paths[parent]}[{'*' if use_wildcards else key}]"
        return paths[:-1]

    @cached_property
    def _flat_containers(self) -> Ints:
        """The containers that have no container as a child, so that a shallow copy suffices."""
        is_container = np.array([container_type is not None for container_type in self.container_types[:-1]], bool)
        if self.depth:  # a part that is not split needs a deep copy
            is_container[:] = False
        return np.setdiff1d(np.flatnonzero(is_container), self.nesting.parents[is_container])

    def build_pruned_copies(self, reachable: Bools, use_nulls: bool = False) -> list[Any]:
        """Return a new document with the parts in each row of `reachable`. With `use_nulls`, the others are None."""
        parents = self.nesting.parents
        flat_containers = self._flat_containers
        last_children = self.nesting.ends[flat_containers] - 1
        absent_counts = np.cumsum(~reachable, axis=1, dtype=np.int32)
        # The last column is the root's.
        is_complete = np.zeros((len(reachable), len(self) + 1), bool)
        is_complete[:, flat_containers] = absent_counts[:, last_children] == absent_counts[:, flat_containers]
        # A null is written for every absent part whose parent is reachable.
        is_written = np.pad(reachable, ((0, 0), (0, 1)), constant_values=True)[:, parents] if use_nulls else reachable
        is_written = is_written & ~is_complete.take(parents, axis=1)
        return [self._write_parts(*masks) for masks in zip(is_written, reachable, is_complete)]

    def _write_parts(self, is_written: Bools, reachable: Bools, is_complete: Bools) -> Any:
        """Return a document of the parts in `is_written`. A container in `is_complete` is copied with its children."""
        keys = self.keys
        values = self.values
        parents = self.parents
        container_types = self.container_types
        root_type = container_types[-1]
        if not root_type:
            return self.root
        new_containers = {-1: root_type()}
        parts = np.flatnonzero(is_written)
        for part, is_present in zip(parts.tolist(), reachable[parts].tolist()):
            if not is_present:
                value = None
            elif container_type := container_types[part]:
                value = new_containers[part] = container_type(values[part] if is_complete[part] else ())
            else:
                value = deepcopy(values[part]) if self.depth else values[part]
            parent = parents[part]
            if container_types[parent] is dict:
                new_containers[parent][keys[part]] = value
            else:
                new_containers[parent].append(value)
        return new_containers[-1]


@dataclass(frozen=True, eq=False)
class MaskedDocumentBatch(LazyBatch):
    """One copy of `document` for each row of `masks`. The copies are built only if the model needs them as JSON.

    With `uses_nulls`, absent parts become None instead of being omitted.
    """

    document: Document
    masks: Bools
    uses_nulls: bool = False

    @cached_property
    def native(self) -> list[Any]:
        """The masked documents."""
        return self.document.build_pruned_copies(self.document.nesting.find_reachable(self.masks), self.uses_nulls)

    def find_present_parts(self) -> tuple[Ints, Ints]:
        """Return the copy indices and the part indices of all parts that are present and reachable."""
        copies, parts = np.divmod(np.flatnonzero(self.masks), max(1, len(self.document)))
        parents = self.document.nesting.parents[parts]
        has_present_parent = self.masks[copies, parents] | (parents < 0)
        if has_present_parent.all():
            return copies, parts
        reachable = self.document.nesting.find_reachable(self.masks)
        return np.divmod(np.flatnonzero(reachable), len(self.document))
