"""Finds the objects whose keys are identifiers instead of field names."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from whyso.data.documents import count_leaves, format_path_segment, get_container_type
from whyso.hmil.extractors import Extractor, Map, Object

ITEM_SEGMENT = "[*]"

# An occupancy is the mean fraction of a path's distinct keys that one object has.
_MIN_NUMBERED_KEYS = 8
_MAX_NUMBERED_OCCUPANCY = 0.9
_MIN_RARE_KEYS = 32
_MAX_RARE_OCCUPANCY = 0.25
_MAX_RARE_KEY_FREQUENCY = 3
_MAX_SPARSE_FIELDS = 1000


def find_map_paths(documents: Sequence[object], overrides: Mapping[str, Extractor | None]) -> set[str]:
    """Return the paths whose objects a `Map` reads, because `overrides` says so or their keys are identifiers."""
    for document in documents:
        count_leaves(document)  # raises if the document is past a limit, as a cyclic one is
    map_paths = set()
    pending: list[tuple[str, Sequence[Any]]] = [("", documents)]
    while pending:
        path, values = pending.pop()
        if path in overrides and overrides[path] is None:
            continue
        objects = [value for value in values if get_container_type(value) is dict]
        items = [item for value in values if get_container_type(value) is list for item in value]
        values_by_key: defaultdict[str, list[object]] = defaultdict(list)
        for json_object in objects:
            for key, value in json_object.items():
                values_by_key[str(key)].append(value)
        fields = {path + format_path_segment(key, not path): values for key, values in values_by_key.items()}

        is_map = isinstance(overrides.get(path), Map)
        if objects and path and not is_map and not _has_field_override(path, overrides):
            is_map = _has_identifier_keys(values_by_key, len(objects))
        if is_map and objects:
            map_paths.add(path)
            items += [value for json_object in objects for value in json_object.values()]
        else:
            pending += fields.items()
        if items:
            pending.append((path + ITEM_SEGMENT, items))
    return map_paths


def _has_field_override(path: str, overrides: Mapping[str, Extractor | None]) -> bool:
    """Return whether `overrides` has an `Object` for `path`, or names one of its fields."""
    field_prefixes = (f"{path}.", f'{path}["')
    return isinstance(overrides.get(path), Object) or any(name.startswith(field_prefixes) for name in overrides)


def _has_identifier_keys(values_by_key: Mapping[str, Sequence[object]], object_count: int) -> bool:
    """Return whether the keys number a varying list of containers, or are too rare to be learned one by one."""
    key_count = len(values_by_key)
    if key_count < _MIN_NUMBERED_KEYS:
        return False
    value_types = Counter(get_container_type(value) for values in values_by_key.values() for value in values)
    mean_frequency = value_types.total() / key_count
    occupancy = mean_frequency / object_count

    is_numbered = all(any(map(str.isdigit, key)) for key in values_by_key)
    has_containers = max(value_types[dict], value_types[list]) > value_types.total() / 2
    is_varying = occupancy <= _MAX_NUMBERED_OCCUPANCY or object_count == 1
    if is_numbered and has_containers and is_varying:
        return True
    is_sparse = key_count >= _MIN_RARE_KEYS and occupancy <= _MAX_RARE_OCCUPANCY
    return is_sparse and (mean_frequency < _MAX_RARE_KEY_FREQUENCY or key_count > _MAX_SPARSE_FIELDS)
