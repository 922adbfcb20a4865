"""Identifies the family of a user's model, and reads its trees if it has any."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from whyso.adapters import select_adapter
from whyso.adapters.protocol import CallOptions, ModelAdapter
from whyso.core.errors import UnsupportedStructureError, WhysoError
from whyso.core.imports import is_imported
from whyso.data.columns import Columns
from whyso.frameworks.detection import wrap_framework_model
from whyso.models.libraries import detect_library, is_instance_of
from whyso.models.overrides import describe_overrides

if TYPE_CHECKING:
    from whyso.llm.scores import Scorer
    from whyso.surrogates.base import Proxy
    from whyso.surrogates.neighbours import Neighbours
    from whyso.trees.ensemble import Ensemble

BACKGROUND_HINT = (
    "It needs a background, such as 100 rows of the training data, to define an absent column: "
    "Explainer(model, background=rows). For other inputs, pass a masker."
)


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A model, with the facts about it that do not depend on the masker or the input.

    Attributes
    ----------
    source
        The object that is evaluated: the user's model, its framework's adapter, or the inner model of `proxy`.
    call_options
        How `source` may be called.
    proxy, neighbours, scorer
        The user's model, under the name of its family, if it is a surrogate or a scored language model.
    ensemble
        The trees of `source`, if its outputs are their sum.
    ensemble_failure
        Why a model of a tree library has no `ensemble`.
    """

    source: Any
    call_options: CallOptions
    proxy: Proxy | None = None
    neighbours: Neighbours | None = None
    scorer: Scorer | None = None
    ensemble: Ensemble | None = None
    ensemble_failure: str = ""

    @cached_property
    def calling_adapter(self) -> ModelAdapter:
        """The adapter that evaluates `source` by calling it."""
        return select_adapter(self.source, self.call_options)

    @cached_property
    def surrogate(self) -> Proxy | Neighbours | None:
        """The user's model, if it is a surrogate of another model."""
        return self.proxy or self.neighbours

    @cached_property
    def source_columns(self) -> Columns | None:
        """The columns that `source` reads, if it records them."""
        if self.ensemble:
            return self.ensemble.encoder.columns
        if self.neighbours or self.scorer:
            return None
        return self.calling_adapter.columns

    @cached_property
    def columns(self) -> Columns | None:
        """The columns that the user's rows must have, if the model records them."""
        return self.surrogate.encoding.columns if self.surrogate else self.source_columns

    @cached_property
    def text_columns(self) -> list[int]:
        """The indices of the columns whose categories a tree model knows as strings."""
        if self.ensemble is None or self.proxy:
            return []
        categories = self.ensemble.encoder.labels
        return [column for column in categories if any(isinstance(label, str) for label in categories[column])]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """The notes that every result for this model carries."""
        ensemble_notes = self.ensemble.notes if self.ensemble else ()
        surrogate_notes = self.surrogate.notes if self.surrogate else ()
        return (*ensemble_notes, *surrogate_notes)

    @cached_property
    def is_text_pipeline(self) -> bool:
        """Whether `source` is a text classification pipeline of Transformers."""
        return is_instance_of(self.source, "transformers.pipelines", "TextClassificationPipeline")

    @cached_property
    def is_server(self) -> bool:
        """Whether each model input is a request to a server."""
        if self.scorer is None:
            return False
        from whyso.llm.server import Server

        return isinstance(self.scorer.model, Server)

    @property
    def tokenizer(self) -> object:
        """The tokenizer of a text model, or None."""
        text_model = self.scorer.model if self.scorer else self.source
        return getattr(text_model, "tokenizer", None)

    def read_ensemble(self, has_masker: bool) -> LoadedModel:
        """Return this model with the trees that `source` has now. A background counts as a masker."""
        if not _may_have_trees(self.source):
            return replace(self)
        from whyso.trees import read

        try:
            ensemble = read(self.source)
        except UnsupportedStructureError as error:
            if isinstance(self.source, dict | list):
                raise
            if isinstance(self.source, str | os.PathLike) and not has_masker:
                raise WhysoError(f"{error} {BACKGROUND_HINT}") from None
            return replace(self, ensemble=None, ensemble_failure=str(error))
        # Without a masker the model cannot be called, so its trees are used, and checked on every row.
        if ensemble.has_overridden_outputs and has_masker:
            return replace(self, ensemble=None, ensemble_failure=describe_overrides(ensemble.overrides))
        return replace(self, ensemble=ensemble, ensemble_failure="")


def identify_model(model: object, call_options: CallOptions) -> LoadedModel:
    """Return `model` under the name of its family. Its trees are not read yet."""
    if is_instance_of(model, "lightgbm", "CVBooster"):  # it claims to have every attribute
        raise WhysoError("model is a CVBooster, which holds several models. Pass one of its boosters.")
    if is_imported("whyso.surrogates"):
        from whyso.surrogates.base import Proxy
        from whyso.surrogates.neighbours import Neighbours

        if isinstance(model, Proxy):
            return LoadedModel(model.model, call_options, proxy=model)
        if isinstance(model, Neighbours):
            return LoadedModel(model, call_options, neighbours=model)
    if is_imported("whyso.llm"):
        from whyso.llm.scores import Scorer

        if isinstance(model, Scorer):
            return LoadedModel(model, call_options, scorer=model)
    return LoadedModel(wrap_framework_model(model), call_options)


def _may_have_trees(model: object) -> bool:
    if detect_library(model) or isinstance(model, str | os.PathLike | dict | list):
        return True
    if not is_imported("whyso.trees"):
        return False
    from whyso.trees.ensemble import Ensemble

    return isinstance(model, Ensemble)
