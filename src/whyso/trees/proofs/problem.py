"""One row, and the claim about its prediction that a request makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.errors import WhysoError
from whyso.core.forks import unlocked_cached_property
from whyso.data.membership import ALWAYS_PRESENT
from whyso.data.mixing import replace_cells
from whyso.data.tables import Table
from whyso.games.layout import Layout
from whyso.requests import SelectionRequest
from whyso.results.conditions import Interval
from whyso.results.selection import Minimality
from whyso.trees.proofs.decision import EnsembleDecision
from whyso.trees.proofs.domain_cache import DomainCache
from whyso.trees.proofs.kernels.boxes import BITS, find_overlaps
from whyso.trees.proofs.kernels.leaves import Goal
from whyso.trees.proofs.oracle import Oracle


@dataclass(eq=False)
class ProofProblem:
    """Row `row_index` of `table`, which has the model's columns. `cells` has its cell of each variable.

    A regressor's prediction must stay within `interval`. A contrast must reach class `target_index`, if that is set.
    """

    oracle: Oracle
    decision: EnsembleDecision
    layout: Layout
    request: SelectionRequest
    table: Table
    row_index: int
    cells: Ints
    cache: DomainCache

    def __post_init__(self) -> None:
        self.domain = self.oracle.domain
        self.point = self.domain.build_point(self.cells)
        self.variable_players = self.layout.column_to_player[self.domain.columns]
        self.outputs = self.oracle.compute_outputs(self.point)
        if self.decision.is_near_boundary(self.outputs):
            self.prediction = self.predict_changed_row({})
        else:
            self.prediction = self.decision.compute_prediction(self.outputs)
        self.interval: Interval | None = None
        self.target_index: int | None = None
        if self.decision.classes:
            if self.request.interval is not None:
                raise WhysoError("interval= is for a regression, and this model predicts classes.")
            self.target_index = self.request.resolve_target(self.decision.classes, self.predicted_index)
        elif self.request.target is not None:
            raise WhysoError("target= is for a classifier. For a regression, pass interval=.")
        else:
            self.interval = self._resolve_interval()

    def _resolve_interval(self) -> Interval:
        if self.request.interval is not None:
            return self.request.resolve_interval(self.prediction, 0.0)
        low, high = self.request.resolve_interval(float(self.outputs[0]), self.cache.output_std or 1.0)
        return Interval(self.decision.apply_link(low), self.decision.apply_link(high))

    @unlocked_cached_property
    def predicted_index(self) -> int:
        """Return the index of the predicted class, or 0 for a regressor."""
        return self.decision.classes.index(self.prediction) if self.decision.classes else 0

    @unlocked_cached_property
    def goals(self) -> list[Goal]:
        """Return the goals, nearest first. Any one changes the prediction, but `target_index` requires all of them."""
        if self.interval:
            return self.decision.build_interval_goals(self.interval)
        if len(self.decision.classes or ()) == 1:
            return []
        ranking = np.argsort(-self.outputs, kind="stable").tolist() if len(self.outputs) > 1 else [0, 1]
        build_goal = self.decision.build_class_goal
        if self.target_index is not None:
            return [build_goal(self.target_index, index) for index in ranking if index != self.target_index]
        return [build_goal(index, self.predicted_index) for index in ranking if index != self.predicted_index]

    @unlocked_cached_property
    def goes_right(self) -> Bools:
        """Return the row's branch at each predicate."""
        return self.domain.evaluate_predicates(self.point)

    @unlocked_cached_property
    def used_players(self) -> Bools:
        """Return the mask of the players that some split reads."""
        return self.find_players(np.ones(len(self.variable_players), bool))

    @unlocked_cached_property
    def costs(self) -> Floats:
        """Return each player's weight: 1 unless the request has another."""
        players = self.layout.players
        weights: Any = self.request.weights
        costs = np.ones(len(players))
        try:
            if hasattr(weights, "items"):  # a mapping, or a pandas Series
                for name, weight in weights.items():
                    costs[players.find_indices(name, "weights")] = weight
            elif weights is not None:
                costs[:] = np.reshape(weights, len(players))
        except (TypeError, ValueError):
            raise WhysoError(
                f"weights must map players to numbers, or list {len(players)} of them; got {weights!r:.200}."
            ) from None
        is_valid = np.isfinite(costs) & (costs > 0)
        if not is_valid.all():
            raise WhysoError(f"weights must be positive and finite; got {costs[~is_valid][0]}.")
        return costs

    @unlocked_cached_property
    def column_names(self) -> list[str]:
        """Return the caller's names for the model's columns."""
        names = self.layout.column_names
        return (
            list(names)
            if self.layout.column_indices is None
            else [names[index] for index in self.layout.column_indices]
        )

    @unlocked_cached_property
    def values(self) -> list[Any]:
        """Return the row's value in each of the model's columns."""
        return self.table.get_row(self.row_index)

    def get_weight(self, column: int) -> float | None:
        """Return the weight of the player that owns `column`, or None without weights or without such a player."""
        player = self.layout.column_to_player[column]
        return None if self.request.weights is None or player < 0 else float(self.costs[player])

    def is_changed(self, prediction: Any) -> bool:
        """Return whether `prediction` counts as a change of the row's prediction."""
        if self.interval:
            return not self.interval.low <= prediction <= self.interval.high
        class_index = (self.decision.classes or ()).index(prediction)
        if self.target_index is None:
            return class_index != self.predicted_index
        return class_index == self.target_index

    def predict_changed_row(self, changes: Mapping[int, object]) -> Any:
        """Return the original model's prediction for the row, with new values in the columns of `changes`."""
        row = self.table.select_rows(slice(self.row_index, self.row_index + 1))
        return self.decision.predict_rows(replace_cells(row, [changes]) if changes else row)[0]

    def find_players(self, variable_mask: Bools) -> Bools:
        """Return the mask of the players that own a variable in `variable_mask`."""
        player_mask = np.zeros(len(self.layout.players) + 1, bool)  # the last entry absorbs variables without a player
        player_mask[self.variable_players[variable_mask]] = True
        return player_mask[:-1]

    def find_changed_variables(self, box: Ints) -> Bools:
        """Return the mask of the variables for which `box` excludes the row's cell."""
        return ~find_overlaps(box, self.point)

    def build_box(self, free_players: Bools, outer_box: Ints) -> Ints:
        """Return the box in which `free_players` take any cell of `outer_box`, and the others keep the row's."""
        is_free = free_players[self.variable_players] & (self.variable_players != ALWAYS_PRESENT)
        return np.where(is_free[:, None], outer_box, self.point)

    def include_row(self, box: Ints) -> Ints:
        """Return a copy of `box` that also has the row's special cells."""
        box = box.copy()
        box[:, BITS:] |= self.point[:, BITS:]
        return box

    def build_result_fields(self, mask: Bools, minimality: Minimality, notes: Sequence[str]) -> dict[str, Any]:
        """Return the constructor arguments that a proved reason and a proved contrast share."""
        return {
            "parts": self.layout.players,
            "mask": mask,
            "minimality": minimality,
            "holds_for": "every input",
            "prediction": self.prediction,
            "interval": self.interval,
            "notes": (*self.decision.ensemble.notes, *notes),
        }
