"""Every input that a model accepts, as a grid of cells, and its trees as predicates on those cells."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from whyso.core.arrays import Array, Bools, Ints
from whyso.core.errors import WhysoError
from whyso.data.tables import ArrayTable, Table
from whyso.trees.ensemble import Ensemble
from whyso.trees.nodes import IN_SET
from whyso.trees.proofs.encoding import Samples, SplitEncoder
from whyso.trees.proofs.kernels.boxes import BITS, HIGH, LOW, WORD_BITS
from whyso.trees.proofs.kernels.literals import evaluate_predicates
from whyso.trees.proofs.kernels.traversal import VARIABLE, ProofTrees
from whyso.trees.proofs.variables import Variable

# A leaf is added without rounding if its value is a multiple of `ensemble.exact_unit / _EXACT_STEPS`.
_EXACT_STEPS = 1024
_STEP_TOLERANCE = 1e-9
_SPLIT_FLAG_COUNT = 8  # combinations of a split's rule and its direction for missing values


class Domain:
    """The variables of an `ensemble`, for tables like `template`, which is one row with the model's columns.

    The `untraced_columns` cannot be traced to the splits. For a proof, each of their features may take any value. With
    `samples`, the domain is for witnesses: those columns take the samples' values, and numbers keep their dtypes.

    `predicates` has a row for each distinct split, `columns` has each variable's column, and `full_box` has all cells.
    """

    def __init__(self, ensemble: Ensemble, template: Table, samples: Samples | None = None) -> None:
        self.ensemble = ensemble
        self.template = template
        nodes = ensemble.nodes
        splits, predicate_indices = _deduplicate_splits(nodes.splits[nodes.is_split], nodes.sets)
        split_encoder = SplitEncoder(ensemble, splits, template, samples)
        self.variables = split_encoder.variables
        self.untraced_columns = split_encoder.untraced_columns
        self.columns = np.array([variable.column for variable in self.variables], np.intp)
        self.ordered_counts = np.array([variable.ordered_count for variable in self.variables], np.int64)
        max_special_count = max((len(variable.special_values) for variable in self.variables), default=0)
        self.word_count = max(1, -(-max_special_count // WORD_BITS))
        self.full_box = self.build_box(lambda variable, value: True)

        used_bits = self.full_box[split_encoder.ordered_predicates[:, VARIABLE], BITS:]
        left_bits = split_encoder.compute_left_bits(self.word_count) & used_bits
        self.predicates = np.hstack([split_encoder.ordered_predicates, left_bits])
        node_predicates = np.zeros(len(nodes.left), np.int32)
        node_predicates[nodes.is_split] = predicate_indices
        self.trees = ProofTrees(
            roots=nodes.roots,
            children=np.column_stack([nodes.left, nodes.right]),
            node_predicates=node_predicates,
            predicates=self.predicates,
            values=nodes.value,
            tree_outputs=ensemble.tree_outputs,
            is_inexact=_find_inexact_nodes(ensemble),
        )

    @cached_property
    def predicates_by_variable(self) -> tuple[Ints, Ints]:
        """The indices of the predicates, sorted by variable, and each variable's offset among them."""
        variables = self.predicates[:, VARIABLE]
        order = np.argsort(variables, kind="stable")
        return order, np.searchsorted(variables[order], np.arange(len(self.variables) + 1))

    def build_box(self, is_allowed: Callable[[Variable, object], bool]) -> Ints:
        """Return the box with all ordered cells, and the special cells for which `is_allowed(variable, value)`."""
        rows = []
        for variable in self.variables:
            values_by_cell = enumerate(variable.special_values, variable.ordered_count)
            special_cells = [cell for cell, value in values_by_cell if is_allowed(variable, value)]
            rows.append(variable.build_row(special_cells, self.word_count, 0, variable.ordered_count - 1))
        return np.array(rows, np.int64).reshape(len(rows), BITS + self.word_count)

    def build_point(self, cells: Ints) -> Ints:
        """Return the box that holds only `cells`, one for each variable."""
        point = np.zeros((len(cells), BITS + self.word_count), np.int64)
        bit_indices = cells - self.ordered_counts
        is_ordered = bit_indices < 0
        point[:, LOW] = np.where(is_ordered, cells, 0)
        point[:, HIGH] = np.where(is_ordered, cells, -1)
        special_variables = np.flatnonzero(~is_ordered)
        words, bits = np.divmod(bit_indices[special_variables], WORD_BITS)
        point[special_variables, BITS + words] = 1 << bits
        return point

    def find_cells(self, table: Table) -> Ints:
        """Return the cells of `table`, with shape (rows, variables). Raise for a value that the model rejects."""
        encoded = ArrayTable(self.ensemble.encoder.encode(table), None)
        if len(table) == 1:
            values = table.get_row(0)
            features = encoded.get_row(0) if self.untraced_columns else []
            row_cells = [
                variable.find_cell(values[variable.column] if variable.feature is None else features[variable.feature])
                for variable in self.variables
            ]
            cells = np.array(row_cells, np.int64)
        else:
            cells = np.array([_find_column_cells(variable, table, encoded) for variable in self.variables], np.int64).T
        cells = cells.reshape(len(table), len(self.variables))
        if (cells < 0).any():
            column = self.columns[(cells < 0).any(0)][0]
            raise WhysoError(f"Column {table.format_column_name(column)} holds a value that the model does not accept.")
        return cells

    def evaluate_predicates(self, point: Ints) -> Bools:
        """Return, for each predicate, whether `point` goes right."""
        goes_right = np.empty(len(self.predicates), bool)
        evaluate_predicates(self.predicates, point, goes_right)
        return goes_right


def _find_column_cells(variable: Variable, table: Table, encoded: Table) -> Ints:
    if variable.feature is None:
        return variable.find_cells(table, variable.column)
    return variable.find_cells(encoded, variable.feature)


def _find_inexact_nodes(ensemble: Ensemble) -> Bools:
    """Return the nodes whose value may be rounded when the model adds it."""
    steps = ensemble.nodes.value * _EXACT_STEPS / (ensemble.exact_unit or np.nan)
    is_exact = (np.abs(steps - steps.round()) < _STEP_TOLERANCE).all(1)
    may_round = ensemble.nodes.tree_count > 1 or ensemble.exact_unit is None
    return np.asarray(~is_exact & may_round)


def _deduplicate_splits(splits: Array, sets: Array) -> tuple[Array, Ints]:
    """Return the distinct splits in the order of their first use, and each split's index among them."""
    tests_set = splits["rule"] == IN_SET
    set_ids = np.zeros(len(splits))
    ids_by_set: dict[bytes, int] = {}
    for index in np.flatnonzero(tests_set).tolist():
        words = sets[splits["set_start"][index] :][: splits["set_words"][index]]
        set_ids[index] = ids_by_set.setdefault(words.tobytes(), len(ids_by_set))
    _, operand_ids = np.unique(np.where(tests_set, set_ids, splits["threshold"]), return_inverse=True)
    test_ids = splits["feature"].astype(np.int64) * _SPLIT_FLAG_COUNT + splits["rule"] * 2 + splits["missing_left"]
    keys = test_ids * (len(splits) + 1) + operand_ids
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first_use_ranks = np.argsort(np.argsort(first_indices))
    return splits[np.sort(first_indices)], first_use_ranks[inverse]
