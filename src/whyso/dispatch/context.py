"""The state that all requests of one explainer share."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from whyso import maskers
from whyso.adapters.trees import TreeAdapter
from whyso.core.devices import require_model_device
from whyso.core.errors import UnsupportedStructureError, WhysoError, require_names
from whyso.core.workers import Workers
from whyso.data.background import Background
from whyso.dispatch.cache import EngineCache
from whyso.dispatch.model import BACKGROUND_HINT, LoadedModel
from whyso.games.game import Masker
from whyso.games.layout import LayoutResolver
from whyso.models.libraries import detect_library
from whyso.models.output_transform import OutputTransform
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor

if TYPE_CHECKING:
    from whyso.linear.explain import LinearExplainer
    from whyso.maskers.base import TableMasker
    from whyso.neural.network import Network
    from whyso.trees.explain import TreeExplainer
    from whyso.trees.proofs.prover import Prover


@dataclass(frozen=True, eq=False)
class Context:
    """A model with the options of its explainer. Each engine receives it with every request.

    Attributes
    ----------
    model
        The model as it was when the context was built. A refit requires a new context.
    masker
        The user's masker, or the one made from the background. None selects a default for each input.
    has_explicit_masker
        Whether the user passed `masker`, which asks for a search instead of a proof.
    resolver
        Maps a table's columns to the model's columns and to players.
    transform
        The function of the model's outputs that is explained.
    trees
        The tree model with its background, if the model is a sum of trees.
    cache
        What engines have prepared for each layout.
    provers
        The prover of each target. None is evicted, because it records a disagreement with the model's `predict`.
    """

    model: LoadedModel
    masker: Masker | TableMasker | None
    has_explicit_masker: bool
    resolver: LayoutResolver
    transform: OutputTransform
    workers: Workers
    seed: int
    batch_size: int | None
    output_names: Sequence[str] | None
    trees: TreeExplainer | None = None
    cache: EngineCache = field(default_factory=EngineCache)
    provers: dict[int | None, Prover] = field(default_factory=dict, init=False)

    @cached_property
    def background(self) -> Background | None:
        """The rows whose values replace absent columns, if the masker has such rows."""
        return self.masker.rows if isinstance(self.masker, maskers.Background) else None

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """The notes of the model and the masker, which every result carries."""
        return (*self.model.notes, *getattr(self.masker, "notes", ()))

    @cached_property
    def tree_adapter(self) -> TreeAdapter | None:
        """The adapter that evaluates the model with whyso's tree kernels."""
        if self.trees is None:
            return None
        return TreeAdapter(self.trees, self.model.source, partial(getattr, self.model, "calling_adapter"))

    @cached_property
    def linear(self) -> LinearExplainer | None:
        """The linear model with its background, if the model is linear."""
        if self.background and not self.trees and detect_library(self.model.source) == "sklearn":
            from whyso.linear.explain import LinearExplainer

            with suppress(UnsupportedStructureError):
                return LinearExplainer(self.model.source, self.background)
        return None

    @cached_property
    def network(self) -> Network:
        """The model as a differentiable PyTorch network."""
        from whyso.neural.network import Network

        return Network(self.model.source, self.transform.output)

    @cached_property
    def explains_tree_sum(self) -> bool:
        """Whether the explained output is a sum of trees, with absence as the tree kernels define it."""
        if self.trees is None or (self.masker is not None and self.background is None):
            return False
        return self.explains_raw_outputs(self.trees.ensemble.outputs)

    def explains_raw_outputs(self, outputs: Outputs) -> bool:
        """Return whether `outputs` are explained with no transform and no fixed player."""
        return self.transform.is_identity_for(outputs) and self.resolver.fixed is None

    def get_output_names(self, outputs: Outputs) -> list[str]:
        """Return the user's names for `outputs`, or else the model's."""
        if self.output_names is None:
            return list(outputs.names)
        return list(require_names("output_names", self.output_names, len(outputs.names)))

    def find_known_outputs(self) -> Outputs | None:
        """Return the model's outputs if they can be determined without a row to explain."""
        if self.trees:
            return self.trees.ensemble.outputs
        if self.background:
            return self.probe_outputs(self.model.calling_adapter.get_predictor(probabilities=True))
        return self.model.neighbours.outputs if self.model.neighbours else None

    def probe_outputs(self, predictor: Predictor) -> Outputs:
        """Call `predictor` on the first background row, and return the description of its outputs."""
        assert self.background is not None
        row = self.background.table.select_rows(slice(0, 1))
        predictor(predictor.columns.select_from_table(row) if predictor.columns else row, 1)
        return predictor.outputs

    def require_masker(self, cause: str) -> None:
        """Raise if there is no masker. `cause` says why the model must be called."""
        if self.masker is None:
            raise WhysoError(f"{cause or 'This model is explained by calling it.'} {BACKGROUND_HINT}")

    def replace_workers(self, workers: Workers) -> Context:
        """Return a context with other workers, which shares the prepared model with this one."""
        trees = copy(self.trees)
        if trees:
            trees.workers = workers
        return replace(self, workers=workers, trees=trees)

    def reload_model(self) -> Context:
        """Return a context for the model in its current state, with nothing derived from an earlier state."""
        model = self.model.read_ensemble(has_masker=self.masker is not None)
        resolver = LayoutResolver(self.resolver.feature_names, self.resolver.groups, self.resolver.fixed)
        return replace(self, model=model, resolver=resolver, cache=EngineCache()).prepare_model()

    def prepare_model(self) -> Context:
        """Return this context with `trees` set, after checking that the options suit the model."""
        if self.model.ensemble is None:
            context = replace(self, trees=None)
            context._validate_called_model()
            return context
        from whyso.trees.explain import TreeExplainer

        context = replace(self, trees=TreeExplainer(self.model.ensemble, self.background, self.workers))
        context._validate_tree_model(self.model.ensemble.outputs)
        return context

    def _validate_called_model(self) -> None:
        if columns := self.model.source_columns:
            self.require_masker(self.model.ensemble_failure)
            if self.background:
                columns.find_indices(self.background.table, "The background")
        require_model_device(self.model.source, self.workers.device)

    def _validate_tree_model(self, outputs: Outputs) -> None:
        self.get_output_names(self.transform.describe_outputs(outputs, len(self.output_names or ())))
        if not self.explains_tree_sum:
            self.require_masker("This output is not a sum of trees.")
