"""A row in terms of the distinct conditions of a tree model."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from whyso.core.errors import WhysoError
from whyso.core.formatting import format_value
from whyso.results.conditions import Condition
from whyso.results.reasons import Contrast, Reason
from whyso.trees.proofs.descriptions import Description, describe_rows, format_condition
from whyso.trees.proofs.kernels.literals import narrow_row
from whyso.trees.proofs.kernels.traversal import VARIABLE
from whyso.trees.proofs.literals import build_literal_rows, list_row_literals, parse_literals
from whyso.trees.proofs.problem import ProofProblem

LiteralSource = Sequence[int] | Reason | Contrast

_MAX_LINE_LENGTH = 110


@dataclass(frozen=True, eq=False, repr=False)
class Representation:
    """A row in terms of the model's distinct conditions, as `Explainer.conditions` returns it.

    The conditions are numbered from 1 in the order of their first use. A condition holds where its splits go right, as
    for `x > threshold`.

    Attributes
    ----------
    prediction : class label or float
        The model's prediction for the row.
    literals : tuple of int
        For each condition i, `i` if it holds for the row, and otherwise `-i`.

    Examples
    --------
    >>> import numpy as np
    >>> import whyso
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = np.array([[0.0], [1.0]])
    >>> model = DecisionTreeClassifier().fit(X, [0, 1])
    >>> whyso.Explainer(model).conditions(X[:1]).literals
    (-1,)
    """

    prediction: Any
    literals: tuple[int, ...]
    _problem: ProofProblem

    def to_text(self, literals: LiteralSource | None = None, merge: bool = True, *, missing: bool = False) -> list[str]:
        """Return literals as lines of text.

        Parameters
        ----------
        literals : sequence of int, Reason or Contrast, optional
            The literals to describe, or a proved result for any row of the same model and `output`. Their text does
            not depend on the values of this row. A contrast gives the conditions to negate. Defaults to the row.
        merge : bool, default True
            Whether the literals of one column are merged into one interval or set.
        missing : bool, default False
            Whether a line says "or missing" wherever a missing value satisfies its literals. A merged result is
            always described as it was proved.

        Returns
        -------
        list of str
            One line for each column, or for each literal if `merge` is False.

        Raises
        ------
        WhysoError
            If a literal is not the number of a condition or its negative, or the literals are contradictory.
        """
        return self._describe_source(literals, merge, missing).lines

    def details(
        self, literals: LiteralSource | None = None, merge: bool = True, *, missing: bool = False
    ) -> list[Condition]:
        """Return literals as structured conditions.

        Parameters
        ----------
        literals, merge, missing
            As for `to_text`.

        Returns
        -------
        list of Condition
            One entry for each comparison in the lines of `to_text`, with the `weights` of `Explainer.conditions`.

        Raises
        ------
        WhysoError
            If a literal is not the number of a condition or its negative, or the literals are contradictory.
        """
        return self._describe_source(literals, merge, missing).conditions

    def _describe_source(self, source: LiteralSource | None, merge: bool, missing: bool) -> Description:
        problem = self._problem
        if not isinstance(missing, bool):
            raise WhysoError(f"missing must be True or False; got {missing!r}.")
        if source is None:
            return self._describe_row(merge, missing)
        literals = parse_literals(problem, source)
        if merge and isinstance(source, Reason | Contrast):
            return self._describe_result(source)
        conjunctions = [literals] if merge else [(literal,) for literal in literals]
        rows = [row for part in conjunctions for row in build_literal_rows(problem, part, missing).items()]
        rows.sort(key=itemgetter(0))
        return describe_rows(problem, rows, problem.domain.full_box, keeps_row=False)

    def _describe_row(self, merge: bool, missing: bool) -> Description:
        problem = self._problem
        outer_box = problem.include_row(problem.cache.get_proof_box(missing))
        box = outer_box.copy()
        literal_rows = []
        for literal, predicate in zip(self.literals, problem.domain.predicates):
            variable = int(predicate[VARIABLE])
            row = box[variable] if merge else box[variable].copy()
            narrow_row(row, predicate, literal > 0)
            literal_rows.append((variable, row))
        rows = list(enumerate(box)) if merge else sorted(literal_rows, key=itemgetter(0))
        return describe_rows(problem, rows, outer_box)

    def _describe_result(self, result: Reason | Contrast) -> Description:
        """Return the conditions of a reason, or those that a contrast negates. They already contain its row."""
        problem = self._problem
        if isinstance(result, Reason):
            conditions = list(result.details)
            lines = list(result.conditions)
        else:
            conditions = [change.negates for change in result.details if change.negates is not None]
            lines = [format_condition(condition) for condition in conditions]
        columns = [problem.column_names.index(condition.name) for condition in conditions]
        if problem.request.weights is not None:
            weights = map(problem.get_weight, columns)
            conditions = [condition._replace(weight=weight) for condition, weight in zip(conditions, weights)]
        return Description(lines, conditions, columns)

    def __repr__(self) -> str:
        headline = f"Predicted {self.prediction}, under {len(self.literals):,} conditions that come to:"
        lines = [format_value(line, _MAX_LINE_LENGTH) for line in self.to_text()]
        return "\n  ".join([headline, *lines])


def build_representation(problem: ProofProblem) -> Representation:
    """Return the representation of the problem's row."""
    _ = problem.costs  # invalid weights raise now, and not in a later call of `details`
    return Representation(problem.prediction, list_row_literals(problem), problem)
