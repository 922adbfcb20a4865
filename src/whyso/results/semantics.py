"""The meaning of an attribution's values."""

from dataclasses import dataclass

# Words of `Semantics.index` that are not printed in title case.
_INDEX_SPELLINGS = {
    "lime": "LIME",
    "causal": "causal",
    "leave-one-out": "leave-one-out",
    "deep": "Deep SHAP",
    "summed": "summed",
    "spread": "spread",
}


@dataclass(frozen=True)
class Semantics:
    """The definition of an attribution's values. `str` gives it as a sentence.

    Attributes
    ----------
    index : str
        The attribution index, such as "shapley", "banzhaf" or "summed shapley".
    absence : str
        How absent players are modelled, such as "interventional" or "conditional".
    scale : str
        The unit of the values, such as "log-odds" or "probability".
    method : str
        The algorithm that computed the values, such as "tree" or "sampling".
    additive : bool, default True
        Whether the values sum to the prediction minus the base.
    notes : tuple of str, default ()
        Caveats about the values.
    is_binary : bool or None, default None
        Whether the model has exactly two classes. None if the model does not declare its task.

    Examples
    --------
    >>> import whyso
    >>> print(whyso.Semantics("shapley", "interventional", "log-odds", "tree"))
    interventional Shapley values on the log-odds scale, by the tree method.
    """

    index: str
    absence: str
    scale: str
    method: str
    additive: bool = True
    notes: tuple[str, ...] = ()
    is_binary: bool | None = None

    def __str__(self) -> str:
        index = " ".join(_INDEX_SPELLINGS.get(word, word.title()) for word in self.index.split())
        sentence = f"{self.absence} {index} values on the {self.scale} scale, by the {self.method} method."
        return " ".join((sentence, *self.notes))
