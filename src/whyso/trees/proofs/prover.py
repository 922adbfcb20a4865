"""The entry point for proofs: turns the caller's rows into problems, and solves them on all threads."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np

from whyso.core.arrays import Floats, split_range
from whyso.core.errors import WhysoError
from whyso.data.mixing import mask_cells, split_rows
from whyso.data.tables import Table
from whyso.games.layout import Layout
from whyso.models.decision import Target
from whyso.requests import SelectionRequest
from whyso.results.reason_rows import attach_rows
from whyso.results.reasons import Contrast, Reason, Reasons, Verdict
from whyso.trees.explain import TreeExplainer
from whyso.trees.proofs.budget import WorkBudget
from whyso.trees.proofs.contrasts import ContrastFinder
from whyso.trees.proofs.decision import EnsembleDecision
from whyso.trees.proofs.domain import Domain
from whyso.trees.proofs.domain_cache import DomainCache
from whyso.trees.proofs.encoding import Samples
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.reasons import ReasonFinder
from whyso.trees.proofs.representation import Representation, build_representation
from whyso.trees.proofs.rules import verify_rule
from whyso.trees.proofs.witness import build_witnesses, to_dense
from whyso.trees.schema import Schema

T = TypeVar("T")

_BATCH_ROWS = 1024
_MIN_BATCH_ROWS = 64
_BATCH_CELLS = 1 << 22
_MAX_CACHED_DOMAINS = 16


class Prover:
    """Proves claims about one `target` of a tree model. `threshold` replaces a binary model's threshold.

    Each method takes a `caller_table`, in which `layout` locates the model's columns.
    """

    def __init__(self, trees: TreeExplainer, target: Target, threshold: float | None) -> None:
        self._arguments = trees, target, threshold
        ensemble = trees.ensemble
        if threshold is not None:
            target = target._replace(rule=target.rule.apply_threshold(threshold))
            ensemble = replace(ensemble, original_predict=None, exact_unit=None)
        if target.rule is not ensemble.decision_rule:
            trees = copy(trees)
            trees.ensemble = ensemble.select_target(target)
        self._trees = trees
        self._decision = EnsembleDecision(trees.ensemble, target)
        self._domain_caches: dict[Hashable, DomainCache] = {}
        self._disagreement: str | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments

    def explain_rows(self, caller_table: Table, layout: Layout, request: SelectionRequest) -> list[Reason | Contrast]:
        """Return a reason or a contrast for each row. Their tables are built in batches, which is much faster."""
        row_count = len(caller_table)
        batch_size = min(_BATCH_ROWS, _MIN_BATCH_ROWS + _BATCH_CELLS // caller_table.width)
        explain_batch = self._find_batch_contrasts if request.is_contrast else self._find_batch_reasons
        results: list[Reason | Contrast] = []
        with self._trees.workers.share_progress_bar(row_count) if row_count > 1 else nullcontext():
            for batch in split_range(row_count, batch_size):
                results += explain_batch(caller_table.select_rows(batch), layout, request, batch.start)
        return results

    def find_reasons(self, caller_table: Table, layout: Layout, request: SelectionRequest, limit: int) -> Reasons:
        """Return at most `limit` reasons for a single row."""
        (reasons,) = self._map_rows(
            lambda problem: ReasonFinder(problem).find_reasons(limit), caller_table, layout, request
        )
        results = [_attach_pruned_rows([reason], caller_table, layout)[0] for reason in reasons.results]
        return replace(reasons, results=results)

    def represent_row(self, caller_table: Table, layout: Layout, request: SelectionRequest) -> Representation:
        """Return a single row in terms of the model's distinct conditions."""
        return self._map_rows(build_representation, caller_table, layout, request)[0]

    def check_rule(self, caller_table: Table, layout: Layout, request: SelectionRequest, rule: object) -> Verdict:
        """Return whether `rule` forces the prediction of a single row."""
        verdicts = self._map_rows(
            lambda problem: verify_rule(problem, rule, caller_table), caller_table, layout, request
        )
        return verdicts[0]

    def _find_batch_reasons(
        self, batch: Table, layout: Layout, request: SelectionRequest, row_offset: int
    ) -> list[Reason]:
        def find_reason(problem: ProofProblem) -> Reason:
            return ReasonFinder(problem).find_reason()

        reasons = self._map_rows(find_reason, batch, layout, request, row_offset)
        return _attach_pruned_rows(reasons, batch, layout)

    def _find_batch_contrasts(
        self, batch: Table, layout: Layout, request: SelectionRequest, row_offset: int
    ) -> list[Contrast]:
        candidates = self._map_rows(
            lambda problem: ContrastFinder(problem).find_contrast(), batch, layout, request, row_offset
        )
        witnesses = build_witnesses(batch, layout, self._decision, [candidate.changes for candidate in candidates])
        return [candidate.attach_witness(witness) for candidate, witness in zip(candidates, witnesses)]

    def _map_rows(
        self,
        solve: Callable[[ProofProblem], T],
        caller_table: Table,
        layout: Layout,
        request: SelectionRequest,
        row_offset: int = 0,
    ) -> list[T]:
        """Apply `solve` to the problem of each row, on all threads. Errors number the rows from `row_offset`."""
        call_budget = WorkBudget(request.timeout)  # a single row's timeout includes the preparation
        ensemble = self._trees.ensemble
        table = to_dense(caller_table.select_columns(layout.column_indices), ensemble.encoder)
        self._trees.verify_outputs_if_due(table)
        cache = self._get_domain_cache(table, for_witnesses=request.is_contrast)
        cells = cache.domain.find_cells(table)
        outputs = ensemble.sum_trees(table) + ensemble.base
        self._require_agreement(table, outputs)

        def solve_row(rows: slice) -> T:
            row_index = rows.start
            oracle = cache.get_oracle()
            oracle.budget = call_budget if len(table) == 1 else WorkBudget(request.timeout)
            problem = ProofProblem(oracle, self._decision, layout, request, table, row_index, cells[row_index], cache)
            if np.abs(problem.outputs - outputs[row_index]).max() > 2 * ensemble.tolerance:
                raise WhysoError(
                    f"Row {row_offset + row_index} holds a value that no proof can follow, such as an infinite one."
                )
            return solve(problem)

        return self._trees.workers.map(solve_row, split_range(len(table), 1))

    def _require_agreement(self, table: Table, outputs: Floats) -> None:
        """Compare the decision rule with the model's `predict`. One disagreement invalidates all later proofs too.

        A call to `predict` can cost more than a proof, so single rows follow the schedule of the other checks.
        """
        if not self._disagreement and (self._trees.is_check_due(table, "predict") or len(table) > 1):
            self._disagreement = self._decision.find_disagreement(table, outputs)
        if self._disagreement:
            raise WhysoError(
                f"{self._disagreement}, so no proof can hold. To search by its predict instead, pass a masker such as "
                "maskers.Background(rows)."
            )

    def _get_domain_cache(self, table: Table, for_witnesses: bool) -> DomainCache:
        """Return the cache for tables like `table`. Beyond `_MAX_CACHED_DOMAINS`, the oldest one is evicted."""
        categories = self._trees.ensemble.encoder.get_table_labels(table).values()  # a signature omits their order
        key = for_witnesses, type(table), table.get_dtype_signature(), *map(tuple, categories)
        cache = self._domain_caches.get(key)
        if cache is None or (for_witnesses and not cache.covers_table(table)):
            cache = self._build_domain_cache(table, for_witnesses)
            # The dict is replaced and never mutated, because other threads read it.
            entries = list((self._domain_caches | {key: cache}).items())
            self._domain_caches = dict(entries[-_MAX_CACHED_DOMAINS:])
        return cache

    def _build_domain_cache(self, table: Table, for_witnesses: bool) -> DomainCache:
        ensemble = self._trees.ensemble
        encoder = ensemble.encoder
        template = table.select_rows(slice(0, 1))
        background = self._trees.background
        background_tables = [to_dense(chunk, encoder) for chunk, _ in background.iterate_tables()] if background else []
        if (
            isinstance(encoder, Schema)
            and (specialized_encoder := encoder.specialize_for_table(template)) is not encoder
        ):
            ensemble = replace(ensemble, encoder=specialized_encoder)
        samples = Samples(background_tables, table) if for_witnesses else None
        return DomainCache(Domain(ensemble, template, samples), background_tables, self._trees.ensemble)


def _attach_pruned_rows(reasons: list[Reason], caller_table: Table, layout: Layout) -> list[Reason]:
    """Return each reason with its row of `caller_table`, in which the players that it does not keep are missing."""
    # The extra entry keeps the columns without a player.
    kept_players = np.pad([reason.kept for reason in reasons], ((0, 0), (0, 1)), constant_values=True)
    pruned_rows = split_rows(mask_cells(caller_table, kept_players[:, layout.table_column_to_player]))
    return attach_rows(reasons, caller_table, layout, pruned_rows)
