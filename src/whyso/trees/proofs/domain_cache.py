"""A domain with the values that all of its proofs share."""

import threading
from functools import cached_property

import numpy as np

from whyso.core.arrays import Ints
from whyso.data.tables import Table
from whyso.trees.ensemble import Ensemble
from whyso.trees.proofs.background import BackgroundColumns
from whyso.trees.proofs.domain import Domain
from whyso.trees.proofs.oracle import Oracle
from whyso.trees.proofs.variables import UnseenCategory, Variable
from whyso.trees.schema import Schema

_RANDOM_POINT_COUNT = 256


class _ThreadState(threading.local):
    """Holds one oracle for each thread."""

    oracle: Oracle | None = None


class DomainCache:
    """Computes on first use what depends only on `domain` and `background_tables`, which `ensemble` can read."""

    def __init__(self, domain: Domain, background_tables: list[Table], ensemble: Ensemble) -> None:
        self.domain = domain
        self.background_tables = background_tables
        self.background = BackgroundColumns(background_tables, domain.template)
        self._ensemble = ensemble
        self._thread_state = _ThreadState()

    def get_oracle(self) -> Oracle:
        """Return the oracle of the current thread."""
        if self._thread_state.oracle is None:
            self._thread_state.oracle = Oracle(self.domain)
        return self._thread_state.oracle

    def covers_table(self, table: Table) -> bool:
        """Return whether the domain has a cell for every value in the untraced columns of `table`."""
        return all(
            (variable.find_cells(table, variable.column) >= 0).all()
            for variable in self.domain.variables
            if variable.column in self.domain.untraced_columns
        )

    def get_proof_box(self, include_missing: bool) -> Ints:
        """Return the box of the inputs that a proof covers."""
        return self.domain.full_box if include_missing else self._nonmissing_box

    def get_witness_box(self, include_missing: bool) -> Ints:
        """Return the box of the inputs that may be a witness. It has no unseen categories or private values."""
        return self._seen_box if include_missing else self._seen_box & self._nonmissing_box

    @cached_property
    def _nonmissing_box(self) -> Ints:
        encoder = self.domain.ensemble.encoder
        missing_values = (None, encoder.missing_sentinel) if isinstance(encoder, Schema) else (None,)
        box = self.domain.build_box(lambda variable, value: value not in missing_values)
        # A feature of an untraced column may be missing even if the column is not.
        is_feature = np.array([variable.feature is not None for variable in self.domain.variables], bool)
        box[is_feature] = self.domain.full_box[is_feature]
        return box

    @cached_property
    def _seen_box(self) -> Ints:
        def is_shared(variable: Variable, value: object) -> bool:
            return not isinstance(value, UnseenCategory) and value not in variable.private_values

        return self.domain.build_box(is_shared)

    @cached_property
    def output_std(self) -> float:
        """The standard deviation of the raw output: over the background, or else over uniformly random cells."""
        if self.background_tables:
            return float(np.vstack([self._ensemble.sum_trees(table) for table in self.background_tables]).std())
        variables = self.domain.variables
        if any(variable.column in self.domain.untraced_columns and variable.feature is None for variable in variables):
            # The cells of these columns are the values of explained rows, so the domain for proofs is sampled instead.
            return DomainCache(Domain(self.domain.ensemble, self.domain.template), [], self._ensemble).output_std
        cell_counts = [variable.ordered_count or max(1, len(variable.categories)) for variable in variables]
        # One generator per column keeps the result independent of the cuts in other columns.
        samples = [np.random.default_rng(variable.column).random(_RANDOM_POINT_COUNT) for variable in variables]
        random_cells = (np.array(samples).reshape(-1, _RANDOM_POINT_COUNT).T * cell_counts).astype(np.int64)
        oracle = self.get_oracle()
        return float(np.std([oracle.compute_outputs(self.domain.build_point(cells)) for cells in random_cells]))
