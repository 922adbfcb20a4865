"""Mixed batches that are built on demand, so that a network can build them on its device instead."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.backends import BackendArray
from whyso.data.batches import LazyBatch
from whyso.data.membership import ALWAYS_PRESENT, expand_coalitions
from whyso.data.mixing.tables import mix_rows
from whyso.data.tables import ArrayTable, Table


@dataclass(eq=False)
class Mixture(LazyBatch):
    """The arguments of `mix_rows`.

    If `cell_to_player` is set, it is a row with each cell's player, and `present` is per player.

    `present` and `background_indices` are tensors only in a mixture for `Predictor.predict_on_device`.
    """

    row: Table
    background: Table
    present: BackendArray
    background_indices: BackendArray
    cell_to_player: Table | None = None

    @cached_property
    def table(self) -> Table:
        """The inputs, mixed on the host."""
        present = (
            self.present
            if self.cell_to_player is None
            else expand_coalitions(self.present, self.cell_to_player.native[0])
        )
        return mix_rows(self.row, self.background, present, self.background_indices)

    @cached_property
    def native(self) -> Any:
        """The inputs in the caller's type."""
        return self.table.native


@dataclass(frozen=True, eq=False)
class MixtureRenderer:
    """A `Masked.render` whose draws are the rows of `background`. It accepts coalitions on a device.

    `cell_to_player` is a row with each cell's player, or None if the cells are the players.
    """

    row: Table
    background: Table
    cell_to_player: Table | None = None

    def __call__(self, coalitions: BackendArray, draws: BackendArray) -> Mixture:
        """Return the lazy batch with one input per coalition."""
        return Mixture(self.row, self.background, coalitions, draws, self.cell_to_player)

    def regroup_players(self, player_to_group: Ints) -> "MixtureRenderer":
        """Return the renderer for coalitions of groups."""
        players = np.arange(self.row.width)[None] if self.cell_to_player is None else self.cell_to_player.native
        groups = np.append(player_to_group, ALWAYS_PRESENT)[players]
        return MixtureRenderer(self.row, self.background, ArrayTable(groups, None))
