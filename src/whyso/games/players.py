"""The parts that an input is split into, and how they are grouped or fixed."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from whyso.core.arrays import Bools, Ints
from whyso.core.errors import WhysoError, format_items, require_names
from whyso.core.formatting import format_value
from whyso.data.columns import build_default_names
from whyso.data.images import Picture
from whyso.data.membership import ALWAYS_PRESENT
from whyso.data.names import NameLookup
from whyso.data.nesting import Nesting
from whyso.io.groups import resolve_groups

T = TypeVar("T")

_MAX_CACHE_ENTRIES = 8
_MAX_VALUE_CHARACTERS = 60


def format_message_prefix(message_index: int, role: str) -> str:
    """Return the text that precedes a printed part of a conversation."""
    return f"[{message_index}] {role}: "


@dataclass(frozen=True, eq=False)
class Players:
    """The players of an input, which a result exposes as `parts`.

    Attributes
    ----------
    names : sequence of str
        The unique name of each player.
    nesting : Nesting or None
        The tree structure of nested players, such as the parts of a JSON document.
    patterns : sequence of str or None
        A name for each player that is comparable across inputs, such as `items[*].price`.
    values : sequence or None
        The value of each player in the input.
    hierarchy : list or None
        The players' indices in nested lists, for Owen values.
    nested_players : Players or None
        All nested players, if these are their leaves.
    ids : sequence of str or None
        For a text, an identifier of each player, from the input's contents and the player's position.
    segments : sequence of (str, int or None), or None
        For a text, its consecutive substrings, each with its player or None.
    picture : Picture or None
        For an image, its pixels and each pixel's player.
    roles : sequence of (str or None), or None
        For a conversation, the role of each player's message. It is None for a group that spans several messages.
    message_indices : sequence of (int or None), or None
        For a conversation, the index of that message.
    """

    names: Sequence[str]
    nesting: Nesting | None = None
    patterns: Sequence[str] | None = None
    values: Sequence[Any] | None = None
    hierarchy: list[Any] | None = None
    nested_players: "Players | None" = None
    ids: Sequence[str] | None = None
    segments: Sequence[tuple[str, int | None]] | None = None
    picture: Picture | None = None
    roles: Sequence[str | None] | None = None
    message_indices: Sequence[int | None] | None = None
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_names_or_count(cls, players: "Players | int | Iterable[object]") -> "Players":
        """Return `players`, which may also be a number of players or their names."""
        if isinstance(players, Players):
            return players
        if isinstance(players, Integral):
            return cls(build_default_names(int(players)))
        return cls(require_names("players", players))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def patterns_or_names(self) -> Sequence[str]:
        """The `patterns`, or the `names` if there are none."""
        return self.patterns or self.names

    @cached_property
    def _lookup(self) -> NameLookup:
        return NameLookup(self.names, self.patterns)

    def find_indices(self, selection: object, argument_name: str) -> Ints:
        """Return the indices of one or several players, each given by name, column label, pattern or index."""
        return self._lookup.find_indices(selection, argument_name)

    def build_mask(self, selection: object, argument_name: str) -> Bools:
        """Return a mask of the players that `find_indices` returns. None selects no player."""
        return self._lookup.build_mask(selection, argument_name)

    def select_leaves(self) -> "Players":
        """Return the names and patterns of the players that have no children."""
        indices = range(len(self)) if self.nesting is None else self.nesting.leaves.tolist()
        patterns = self.patterns_or_names
        return Players([self.names[index] for index in indices], patterns=[patterns[index] for index in indices])

    def format_lines(self, mask: Bools, outermost: bool = False) -> list[str]:
        """Return a line for each innermost, or `outermost`, player in `mask`, with its value if that is a scalar."""
        if self.nesting:
            parents = self.nesting.parents
            if outermost:
                has_selected_parent = np.append(mask, False)[parents]
                mask = mask & ~has_selected_parent
            else:
                has_selected_child = np.isin(np.arange(len(mask)), parents[mask])
                mask = mask & ~has_selected_child
        return [self._format_player(player) for player in np.flatnonzero(mask).tolist()]

    def format_label(self, player: int) -> str:
        """Return the name of `player`, after the index and the role of its message if it has one."""
        name = self.names[player]
        role = self.roles[player] if self.roles else None
        message_index = self.message_indices[player] if self.message_indices else None
        if role is None or message_index is None:
            return name
        return format_message_prefix(message_index, role) + name.removeprefix(f"{role}: ")

    def _format_player(self, player: int) -> str:
        name = self.format_label(player)
        if not self.values:
            return name
        value = self.values[player]
        is_scalar = value is None or np.isscalar(value)
        return f"{name} = {format_value(value, _MAX_VALUE_CHARACTERS)}" if is_scalar else name

    def get_or_compute(self, key: Hashable, compute: Callable[["Players"], T]) -> T:
        """Return `compute(self)`, cached under `key`. The cache is cleared when it is full."""
        value: T | None = self._cache.get(key)
        if value is None:
            value = compute(self)
            if len(self._cache) >= _MAX_CACHE_ENTRIES:
                self._cache.clear()
            self._cache[key] = value
        return value

    def apply_groups(self, groups: object = None, fixed: object = None) -> tuple["Players", Ints]:
        """Return the players after grouping, and the index among them of each of these players.

        `groups` maps names to members, lists the members of each group, or is an argument of `resolve_groups`. A player
        in no group remains a player, and a `fixed` one has the index `ALWAYS_PRESENT`. The new players are ordered by
        their first members.
        """
        first_members, group_names = self._resolve_groups(groups)
        is_free = ~self.build_mask(fixed, "fixed")
        unique_first_members, free_groups = np.unique(first_members[is_free], return_inverse=True)
        representatives = unique_first_members.tolist()
        player_to_group = np.full(len(self), ALWAYS_PRESENT)
        player_to_group[is_free] = free_groups
        names = require_names(
            "groups, with the ungrouped players,",
            [group_names.get(player, self.names[player]) for player in representatives],
        )
        if self.segments is None:
            return Players(names), player_to_group

        free_player_groups: dict[int | None, int] = dict(zip(np.flatnonzero(is_free).tolist(), free_groups.tolist()))
        segments = [(text, free_player_groups.get(player)) for text, player in self.segments]
        patterns = [group_names.get(player, self.patterns_or_names[player]) for player in representatives]
        ids = self.ids and [self.ids[player] for player in representatives]
        grouped = Players(names, patterns=patterns, ids=ids, segments=segments)
        if self.roles is None or self.message_indices is None:
            return grouped, player_to_group

        roles = [self.roles[player] for player in representatives]
        message_indices = [self.message_indices[player] for player in representatives]
        for player, group in zip(np.flatnonzero(is_free).tolist(), free_groups.tolist()):
            if self.message_indices[player] != message_indices[group]:
                roles[group] = message_indices[group] = None
        return replace(grouped, roles=roles, message_indices=message_indices), player_to_group

    def _resolve_groups(self, groups: object) -> tuple[Ints, dict[int, str]]:
        """Return the first member of each player's group, and the name of each group by its first member."""
        if isinstance(groups, str | os.PathLike):
            groups = resolve_groups(groups, self.names)
        if not isinstance(groups, Iterable | None):
            raise WhysoError(f"groups must map names to lists of members; got {groups!r}.")
        selections = groups.items() if isinstance(groups, Mapping) else [(None, members) for members in groups or ()]
        first_members = np.arange(len(self))
        is_grouped = np.zeros(len(self), bool)
        group_names = {}
        for name, selection in selections:
            members = self.find_indices(selection, "groups")
            if not len(members):
                raise WhysoError(f"The group {name!r} is empty.")
            repeated_members = members[is_grouped[members]]
            if len(repeated_members):
                raise WhysoError(
                    f"{format_items(self.names[member] for member in repeated_members)} cannot be in two groups."
                )
            first_member = int(members.min())
            is_grouped[members] = True
            first_members[members] = first_member
            if name is None:
                name = " + ".join(self.names[member] for member in members)
            group_names[first_member] = str(name)
        return first_members, group_names
