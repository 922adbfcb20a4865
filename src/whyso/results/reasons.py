"""The results of `Explainer.reason`, `contrast`, `reasons` and `check`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from whyso.core.arrays import Bools
from whyso.core.formatting import format_count, format_value
from whyso.results.base import Result, Saveable
from whyso.results.conditions import Condition, Interval
from whyso.results.description import Description
from whyso.results.selection import Selection

_MAX_RULE_WIDTH = 200
_REASON_MINIMALITY_TEXTS = {
    "smallest": "No reason is smaller.",
    "subset-minimal": "None of it can be left out.",
    "irreducible": "No single part can go.",
    "unproven": "A smaller reason may exist.",
}
_CONTRAST_MINIMALITY_TEXTS = {
    "smallest": "No change is smaller.",
    "subset-minimal": "Each of these is needed.",
    "irreducible": "No single part can be put back.",
    "unproven": "A smaller change may exist.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Reason(Selection):
    """A subset of an input's players that is sufficient for its prediction.

    It inherits `players`, `names`, `prediction`, `interval`, `holds_for`, `minimality`, `evaluations` and `notes`.

    Attributes
    ----------
    pruned : object
        The input with only the kept players.
    conditions : sequence of str
        For a proof, the conditions that force the prediction.
    details : sequence of Condition
        For a proof, the conditions in structured form.
    coverage : int or None
        For a proof, the number of background rows that satisfy the conditions.
    gap : float or None
        For a search, the confidence gap of the whole input.
    threshold : float or None
        For a search, the confidence gap that `pruned` had to reach.
    remaining_gap : float or None
        For a search, the confidence gap of `pruned`.
    literals : tuple of int or None
        For a proof, literals of the row that force the prediction, numbered as in `Explainer.conditions`.
    original : object
        A copy of the whole input. A row of a table is a table of one row.
    pruned_with_nulls : dict, list or None
        For a JSON document, `pruned` with None in place of each absent part, so that array indices are unchanged.
    unstored_count : int
        For a sparse row, the number of players that have no stored value and are not kept. `n_total` omits them.

    Examples
    --------
    >>> import whyso
    >>> def score_spam(texts):
    ...     return [0.9 if "prize" in text else 0.1 for text in texts]
    >>> whyso.Explainer(score_spam).reason("claim your prize").kept
    array([False, False,  True])
    """

    pruned: Any = None
    conditions: Sequence[str] = ()
    details: Sequence[Condition] = ()
    coverage: int | None = None
    gap: float | None = None
    threshold: float | None = None
    remaining_gap: float | None = None
    literals: tuple[int, ...] | None = None
    original: Any = None
    pruned_with_nulls: Any = None
    unstored_count: int = 0

    @property
    def kept(self) -> Bools:
        """The mask of the players in the reason, of shape (n_players,)."""
        return self.mask

    @property
    def n_total(self) -> int:
        """The number of players. For a sparse row, of those that have a stored value or are kept."""
        return len(self.mask) - self.unstored_count

    @property
    def n_kept(self) -> int:
        """The number of players in the reason."""
        return int(np.count_nonzero(self.mask))

    @property
    def n_pruned(self) -> int:
        """The number of players not in the reason."""
        return self.n_total - self.n_kept

    @property
    def fraction_kept(self) -> float:
        """The fraction of the players in the reason; 1 if there are no players."""
        return self.n_kept / self.n_total if self.n_total else 1.0

    @property
    def fraction_pruned(self) -> float:
        """The fraction of the players not in the reason."""
        return 1 - self.fraction_kept

    def build_description(self) -> Description:
        """Return the prediction, the conditions or kept parts, and the guarantees."""
        return self._describe_proof() if self.proved else self._describe_search()

    def _describe_proof(self) -> Description:
        if self.conditions:
            headline = f"The prediction is {self._format_prediction()} whenever:"
            sentences = ["Proved for every input.", _REASON_MINIMALITY_TEXTS[self.minimality]]
        else:
            headline = f"The prediction is {self._format_prediction()} for every input."
            sentences = ["This is proved."]
        if self.coverage is not None:
            sentences.append(f"It covers {format_count(self.coverage, 'background row')}.")
        return self._assemble_description(headline, self.conditions, sentences)

    def _describe_search(self) -> Description:
        size = f"{self.n_kept:,} of {format_count(self.n_total, 'part')}"
        punctuation = ":" if self.n_kept else "."
        headline = f"The prediction stays {self._format_prediction()} with {size}{punctuation}"
        sentences = [self._format_search_effort()]
        if self.gap is not None:
            sentences.append(f"The confidence gap goes from {self.gap:.3g} to {self.remaining_gap:.3g}.")
        sentences.append(_REASON_MINIMALITY_TEXTS[self.minimality])
        return self._assemble_description(headline, self.parts.format_lines(self.mask), sentences)


@dataclass(frozen=True, eq=False, repr=False)
class Contrast(Selection):
    """A subset of an input's players whose change gives another prediction.

    It inherits `players`, `names`, `prediction`, `interval`, `holds_for`, `minimality`, `evaluations` and `notes`.

    Attributes
    ----------
    witness : object
        An input that differs only in the changed players, and has another prediction.
    outcome : class label, float or None
        The prediction for `witness`.
    conditions : sequence of str
        For a tree model, the changes.
    details : sequence of Condition
        For a tree model, the changes in structured form: each new value, and the condition that it `negates`.
    found : bool
        Whether a contrast was found.
    impossible : bool
        If none was found, whether it is proved that none exists.
    literals : tuple of int or None
        For a tree model, all literals of the row that `witness` negates, numbered as in `Explainer.conditions`.

    Examples
    --------
    >>> import whyso
    >>> def score_spam(texts):
    ...     return [0.9 if "prize" in text else 0.1 for text in texts]
    >>> whyso.Explainer(score_spam).contrast("claim your prize").changed
    array([False, False,  True])
    """

    witness: Any = None
    outcome: Any = None
    conditions: Sequence[str] = ()
    details: Sequence[Condition] = ()
    found: bool = True
    impossible: bool = False
    literals: tuple[int, ...] | None = None

    @property
    def changed(self) -> Bools:
        """The mask of the changed players, of shape (n_players,)."""
        return self.mask

    def build_description(self) -> Description:
        """Return the change of the prediction, the conditions or removed parts, and the guarantees."""
        if not self.found:
            return self._describe_absence()
        change = self._format_change()
        minimality_text = _CONTRAST_MINIMALITY_TEXTS[self.minimality]
        if self.proved:
            return self._assemble_description(f"The prediction {change} if:", self.conditions, [minimality_text])
        removed_parts = self.parts.format_lines(self.mask, outermost=True)
        sentences = [self._format_search_effort(), minimality_text]
        return self._assemble_description(f"The prediction {change} without:", removed_parts, sentences)

    def _describe_absence(self) -> Description:
        opening = f"The prediction is {self._format_prediction()}, and"
        if self.impossible:
            return self._assemble_description(f"{opening} no allowed change alters it.", (), ["This is proved."])
        return self._assemble_description(f"{opening} no change was found that alters it.", (), ["One may exist."])

    def _format_change(self) -> str:
        if self.outcome is None:
            change = "fails the test"
        else:
            original = self._format_prediction() if self.interval is None else format_value(self.prediction)
            change = f"goes from {original} to {format_value(self.outcome)}"
        if self.interval is not None:
            change += f", no longer {self.interval},"
        return change


@dataclass(frozen=True, eq=False, repr=False)
class Reasons(Sequence[Reason], Result):
    """A sequence of subset-minimal reasons for one prediction of a tree model.

    Attributes
    ----------
    results : sequence of Reason
        The reasons.
    necessary : list of str
        The players that are in every reason.
    relevant : list of str
        The players that are in at least one reason. Unless `complete`, there may be more.
    complete : bool
        Whether no other subset-minimal reason exists.

    Examples
    --------
    >>> import whyso
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[0, 0], [1, 0]], ["no", "yes"])
    >>> reasons = whyso.Explainer(model, feature_names=["a", "b"]).reasons([[1, 0]])
    >>> reasons.necessary, reasons.complete
    (['a'], True)
    """

    results: Sequence[Reason]
    necessary: list[str]
    relevant: list[str]
    complete: bool

    def __len__(self) -> int:
        return len(self.results)

    @overload
    def __getitem__(self, key: int) -> Reason: ...

    @overload
    def __getitem__(self, key: slice) -> Sequence[Reason]: ...

    def __getitem__(self, key: int | slice) -> Reason | Sequence[Reason]:
        return self.results[key]

    def build_description(self) -> Description:
        """Return the number of reasons, one line per reason, and the necessary players."""
        completeness = "and no others" if self.complete else "and there may be more"
        headline = f"{format_count(len(self), 'reason')}, {completeness}:"
        lines = [format_value(", ".join(reason.conditions) or "always", _MAX_RULE_WIDTH) for reason in self.results]
        necessary = format_value(", ".join(self.necessary) or "none", _MAX_RULE_WIDTH)
        return Description(headline, lines, f"Necessary: {necessary}.")


@dataclass(frozen=True, eq=False)
class Verdict(Saveable):
    """The answer of `Explainer.check`. It is truthy only if the rule is proved.

    Attributes
    ----------
    holds : bool or None
        True if the rule forces the prediction, False if `counterexample` refutes it, and None if undecided.
    prediction : class label or float
        The prediction for the checked row.
    interval : Interval or None
        For a regression, the range in which the prediction counts as unchanged.
    counterexample : table-like or None
        A row that satisfies the rule and has another prediction.
    outcome : class label, float or None
        The prediction for `counterexample`.

    Examples
    --------
    >>> import whyso
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[0, 0], [1, 0]], ["no", "yes"])
    >>> whyso.Explainer(model).check([[1, 0]], {0: (1, None)})
    Proved: the prediction is yes for every input that meets the rule.
    """

    holds: bool | None
    prediction: Any
    interval: Interval | None = None
    counterexample: Any = None
    outcome: Any = None

    def __bool__(self) -> bool:
        return bool(self.holds)

    def __repr__(self) -> str:
        prediction = self.interval or format_value(self.prediction)
        if self.holds is None:
            return f"It is not known whether the rule forces the prediction {prediction}."
        if self.holds:
            return f"Proved: the prediction is {prediction} for every input that meets the rule."
        outcome = format_value(self.outcome)
        return f"The rule does not force the prediction {prediction}: the counterexample gets {outcome}."
