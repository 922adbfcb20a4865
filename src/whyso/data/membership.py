"""Maps between groups and their members."""

import numpy as np

from whyso.core.arrays import Bools, Ints

ALWAYS_PRESENT = -1  # the group of a member that is never absent


def list_group_members(member_to_group: Ints, group_count: int) -> list[Ints]:
    """Return the indices of the members of each group."""
    order = np.argsort(member_to_group, kind="stable")
    group_starts = np.searchsorted(member_to_group[order], np.arange(group_count))
    return [*np.split(order, group_starts)[1:]]  # the first array has the members that are always present


def expand_coalitions(coalitions: Bools, member_to_group: Ints) -> Bools:
    """Convert `coalitions` of shape (count, groups) to shape (count, members)."""
    padded = np.ones((len(coalitions), coalitions.shape[1] + 1), bool)  # `ALWAYS_PRESENT` indexes the last column
    padded[:, :-1] = coalitions
    return padded.take(member_to_group, axis=1)
