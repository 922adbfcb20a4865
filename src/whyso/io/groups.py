"""Groups of columns, defined by a file or by the signal in each column's name."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from whyso.core.errors import WhysoError, format_items
from whyso.core.formatting import format_value, normalize_name

GROUPING_KEYWORDS = ("BY_SIGNAL", "BY_SIGNAL_CATEG", "BY_SIGNAL_CATEG_TREND")

# Medial names a column "FTR_<number>.<signal>.<operation>.<window>", where an operation may end in a category.
_FEATURE_PREFIX = "FTR_"
_CATEGORY_OPERATION = re.compile(
    r"category_(set_(count_|sum_|first_time_|first_)?|dep_(set|count)_|intake_)"
    r"|last_nth_(time_len_)?\d+_|time_(inside|covered|diff_start|diff_\d+)_|ever_|latest_|current_"
)
_CHANNEL_SUFFIX = re.compile(r"t\d+v\d+")  # the time and value channels, which may follow the window
_TREND_OPERATIONS = ("slope", "std", "last_delta", "win_delta", "max_diff", "range_width", "sum")
_TIME_OPERATIONS = ("last_time", "last_time2", "first_time", "time_since_last_change")


def resolve_groups(groups: str | os.PathLike[str], names: Sequence[str]) -> dict[str, list[str]]:
    """Return the members of each group. `groups` is a keyword or the path of a file, and `names` are the columns."""
    if isinstance(groups, str) and groups in GROUPING_KEYWORDS:
        group_by_name = {name: _parse_group_name(name, groups) for name in names}
    else:
        group_by_name = _read_group_file(Path(groups), names)
    members: defaultdict[str, list[str]] = defaultdict(list)
    for name, group in group_by_name.items():
        members[group].append(name)
    return dict(members)


def _parse_group_name(name: str, keyword: str) -> str:
    """Return the group of the column `name` under one of `GROUPING_KEYWORDS`."""
    parts = name.split(".")
    has_prefix = len(parts) > 1 and parts[0].startswith(_FEATURE_PREFIX)
    signal, *details = parts[1:] if has_prefix else parts
    if keyword == "BY_SIGNAL":
        return signal

    operation = details[0] if details else ""
    # A category may contain dots, as "ICD9_250.01" does. It ends at the window.
    suffix_length = 2 if _CHANNEL_SUFFIX.search(parts[-1]) else 1
    qualifiers = details[1:-suffix_length]
    match = _CATEGORY_OPERATION.match(operation)
    if match or operation.startswith("category_"):
        category = operation[match.end() :] if match else operation
        return ".".join([signal, category, *qualifiers])
    if keyword == "BY_SIGNAL_CATEG":
        return ".".join([signal, *qualifiers])
    return f"{signal}_{_classify_operation(operation)}" if has_prefix else signal


def _classify_operation(operation: str) -> str:
    if operation in _TREND_OPERATIONS:
        return "Trends"
    return "Time" if operation in _TIME_OPERATIONS else "Values"


def _read_group_file(path: Path, names: Sequence[str]) -> dict[str, str]:
    """Return each listed column's group. A line has a column name or a unique substring, a tab, and a group name."""
    from whyso.io.decoding import read_text

    if not path.exists():
        keywords = format_items(GROUPING_KEYWORDS)
        raise WhysoError(f"groups must map names to members, be one of {keywords}, or name a file; got {str(path)!r}.")
    normalized_names = {name: normalize_name(name) for name in names}
    group_by_name: dict[str, str] = {}
    group_spellings: dict[str, str] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        cells = _split_line(line)
        if not cells or (cells[0].startswith("#") and cells[0] not in normalized_names):
            continue
        location = f"{str(path)!r}, line {line_number}"
        if len(cells) != 2:
            raise WhysoError(
                f"{location}: expected a feature and a group with a tab between; got {format_value(line)!r}."
            )
        pattern, group = cells
        group = group_spellings.setdefault(normalize_name(group), group)
        matches = _match_names(pattern, normalized_names)
        if not matches:
            raise WhysoError(f"{location}: {pattern!r} matches no feature among {format_items(names)}.")
        if len(matches) > 1:
            raise WhysoError(f"{location}: {pattern!r} matches several features: {format_items(matches)}.")
        name = matches[0]
        if group_by_name.setdefault(name, group) != group:
            raise WhysoError(f"{location}: {name!r} is in the group {group_by_name[name]!r} already.")
    if not group_by_name:
        raise WhysoError(f"The file {str(path)!r} names no groups.")
    return group_by_name


def _split_line(line: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter="\t"), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells if cell.strip()]


def _match_names(pattern: str, normalized_names: Mapping[str, str]) -> list[str]:
    """Return the names that equal `pattern`, or else contain it. An exact spelling takes precedence in both cases."""
    if pattern in normalized_names:
        return [pattern]
    normalized_pattern = normalize_name(pattern)
    return (
        [name for name, normalized in normalized_names.items() if normalized_pattern == normalized]
        or [name for name in normalized_names if pattern in name]
        or [name for name, normalized in normalized_names.items() if normalized_pattern in normalized]
    )
