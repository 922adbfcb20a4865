"""The public interface: signatures, documentation, and the construction of requests."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from numpy.typing import ArrayLike

from whyso.adapters.protocol import CallOptions
from whyso.core.devices import Device
from whyso.core.errors import require_count
from whyso.core.workers import Progress, Workers
from whyso.dispatch.attribution import compute_attribution, compute_attribution_of_each, compute_interactions
from whyso.dispatch.context import Context
from whyso.dispatch.cost import Cost, compute_cost
from whyso.dispatch.engines.proof import find_proof_incompatibility
from whyso.dispatch.inputs import is_single_table
from whyso.dispatch.methods import Method, create_attribution_request
from whyso.dispatch.selection import find_target_options, prepare_proof, select_parts, select_parts_of_each
from whyso.dispatch.setup import bind_language_score, create_context
from whyso.dispatch.zoom import compute_zoomed_attribution
from whyso.games.game import Masker
from whyso.games.layout import LayoutResolver
from whyso.maskers.base import TableMasker
from whyso.models.output_transform import OutputTransform
from whyso.models.snapshot import ModelSnapshot
from whyso.requests import IntervalOption, OutputFunction, PlayerSelection, PlayerWeights, SelectionRequest
from whyso.results.attribution import Attribution
from whyso.results.interactions import Interactions
from whyso.results.many import Many
from whyso.results.reasons import Contrast, Reason, Reasons, Verdict

if TYPE_CHECKING:
    from whyso.llm.scores import Score
    from whyso.methods import Search
    from whyso.trees.proofs.representation import Representation

Groups = Mapping[str, PlayerSelection] | Sequence[PlayerSelection] | str | os.PathLike[str]


class _State(NamedTuple):
    """A context and the snapshot of its model. They are replaced together, so no thread sees a mixture."""

    context: Context
    snapshot: ModelSnapshot


class Explainer:
    """Explains a model's predictions: how much each part mattered, what was enough, and what would change it.

    Parameters
    ----------
    model : object
        A fitted model or pipeline, the path of a saved booster, a function of a batch, or a `Game`. If it is refitted,
        the explainer reads it again.
    background : table-like of shape (n_background_rows, n_columns), optional
        Rows whose values replace absent columns. Every row is used. A tree model with neither `background` nor `masker`
        uses its node covers.
    masker : masker, optional
        Defines an absent part instead of `background`; see `whyso.maskers`. Texts, conversations, JSON documents and
        PIL images have a default.
    groups : mapping, sequence or path, optional
        Columns that act as one player: `{"name": [columns]}`, lists of columns, a file, or a keyword such as
        `"BY_SIGNAL"`.
    output : str, callable or language model score, optional
        What is explained: `"raw"`, such as a booster's margin, which is the default; `"probability"`; or `"log_loss"`.
        `"score"` declares that a function's number is not a probability, and `"logits"` that its outputs are a
        classifier's logits. A callable maps raw outputs of shape (n_inputs, n_outputs) to others. A language model
        takes `llm.LogProb`, `llm.Similarity` or `llm.Judged`.
    link : {"identity", "logit"}, optional
        Applied to a probability after it is averaged over the background.
    threads : int, optional
        Threads for whyso's own work. By default, one for each core.
    seed : int, default 0
        Seeds all sampling. A result does not depend on `threads`, `batch_size` or the other rows in the call.
    progress : bool or "auto", default "auto"
        Whether to draw a progress bar. `"auto"` draws one in a terminal or notebook after two seconds.
    fixed : sequence of str or int, optional
        Columns that are always present, and so are not players.
    feature_names, output_names : sequence of str, optional
        Names for the columns of a table that has none, and for the model's outputs.
    batch_size : int, optional
        The largest number of inputs in one model call.
    cache : int, default 0
        The number of distinct model inputs whose outputs are kept across rows and calls.
    model_threads : int, default 1
        The largest number of threads that call the model at once.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where a tree model's values and interactions are computed. `"auto"` is the device that holds the data.
    threshold : float, optional
        For reasons and contrasts, the probability from which a binary model predicts its second class.

    Raises
    ------
    WhysoError
        If `model` is not fitted, or an option does not suit it.

    Examples
    --------
    >>> import numpy as np, whyso
    >>> why = whyso.Explainer(lambda rows: rows[:, 0] * rows[:, 1], background=np.zeros((1, 3)))
    >>> why.attribute(np.array([[2.0, 3.0, 4.0]])).values[0, :, 0]
    array([3., 3., 0.])
    """

    def __init__(
        self,
        model: object,
        background: object = None,
        masker: Masker | TableMasker | None = None,
        groups: Groups | None = None,
        output: str | OutputFunction | Score[Any] | None = None,
        link: str | None = None,
        threads: int | None = None,
        seed: int = 0,
        progress: Progress = "auto",
        *,
        fixed: PlayerSelection | None = None,
        feature_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        batch_size: int | None = None,
        cache: int = 0,
        model_threads: int = 1,
        device: Device = "auto",
        threshold: float | None = None,
    ) -> None:
        model, output_option = bind_language_score(model, output)
        context = create_context(
            model,
            background,
            masker,
            resolver=LayoutResolver(feature_names, groups, fixed),
            transform=OutputTransform(output_option, link, threshold),
            workers=Workers(threads, progress, device),
            call_options=CallOptions(require_count("cache", cache, 0), require_count("model_threads", model_threads)),
            seed=seed,
            batch_size=batch_size,
            output_names=output_names,
        )
        self._state = _State(context, ModelSnapshot(model, tracks_functions=cache > 0))

    @property
    def context(self) -> Context:
        """The model in its current state, with this explainer's options. It is not part of the public interface."""
        state = self._state
        if state.snapshot.has_changed():
            state = _State(state.context.reload_model(), state.snapshot.capture_current_state())
            self._state = state
        return state.context

    @property
    def proves(self) -> bool:
        """Whether reasons and contrasts are proved instead of searched for."""
        return find_proof_incompatibility(self.context) is None

    def attribute(
        self,
        X: object = None,
        method: Method = "auto",
        index: str = "shapley",
        budget: int | None = None,
        precision: float | None = None,
        *,
        y: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> Attribution:
        """Compute how much each player mattered, for each row of a table or for one other input.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns), or one text, conversation, document or image
            What is explained. A `Game` needs none.
        method : str or method object, default "auto"
            `"auto"` is exact for trees and linear models, and wherever enumeration is cheap. The others are `"exact"`,
            `"tree"`, `"saabas"`, `"linear"`, `"gradient"`, `"deep"`, and the estimators of `whyso.methods`.
        index : {"shapley", "banzhaf"}, default "shapley"
            The value that is computed.
        budget : int, optional
            The largest number of model inputs for each row.
        precision : float, optional
            Sampling stops once the standard errors are within this fraction of the row's largest value. The default
            is 0.01, unless `budget` is passed.
        y : array-like of shape (n_rows,), optional
            The true labels, for `output="log_loss"`.
        base_margin : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
            Replaces the base score of a tree model.
        timeout : float, optional
            Time limit in seconds for all rows together. Sampling then stops, and the estimate so far is returned.

        Returns
        -------
        Attribution
            Its `values` have shape (n_rows, n_players, n_outputs).

        Raises
        ------
        WhysoError
            If `method` does not suit the model, `X` lacks a column, or the budget or the timeout allows no answer.

        Examples
        --------
        >>> import whyso
        >>> why = whyso.Explainer(lambda texts: [text.count("good") for text in texts])
        >>> why.attribute("a good film").values[0, :, 0]
        array([0., 1., 0.])
        """
        request = create_attribution_request(method, index, budget, precision, timeout, y, base_margin)
        return compute_attribution(self.context, X, request)

    def attribute_each(
        self,
        inputs: Any,
        *,
        method: Method = "auto",
        index: str = "shapley",
        budget: int | None = None,
        precision: float | None = None,
        y: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> Many[Attribution]:
        """Run `attribute` on each row of a table, or on each item of a list.

        Parameters
        ----------
        inputs : table-like or iterable
            The rows, or the texts, conversations, documents or images.
        method, index, budget, precision, y, base_margin, timeout
            As for `attribute`. For a list, `y` has one label for each item, and `timeout` applies to each.

        Returns
        -------
        Many of Attribution
            The results, with a `summary` across them.
        """
        create_request = partial(
            create_attribution_request, method, index, budget, precision, timeout, base_margin=base_margin
        )
        return Many.from_inputs(compute_attribution_of_each(self.context, inputs, y, create_request), inputs)

    def interactions(
        self,
        X: object = None,
        method: str = "auto",
        index: str = "shapley",
        budget: int | None = None,
        precision: float | None = None,
        *,
        y: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> Interactions:
        """Compute how the players act in pairs.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns), or one text, conversation, document or image
            What is explained.
        method : {"auto", "exact", "tree", "sampling"}, default "auto"
            How the interactions are computed.
        index, budget, precision, y, base_margin, timeout
            As for `attribute`.

        Returns
        -------
        Interactions
            Its `values` have shape (n_rows, n_pairs, n_outputs), for the pairs that interact.

        Examples
        --------
        >>> import numpy as np, whyso
        >>> why = whyso.Explainer(lambda rows: rows[:, 0] * rows[:, 1], background=np.zeros((1, 3)))
        >>> why.interactions(np.array([[2.0, 3.0, 4.0]])).pairs
        array([[0, 1]])
        """
        request = create_attribution_request(method, index, budget, precision, timeout, y, base_margin, has_pairs=True)
        return compute_interactions(self.context, X, request)

    def zoom(
        self,
        x: object,
        count: int = 3,
        *,
        method: Method = "auto",
        index: str = "shapley",
        budget: int | None = None,
        precision: float | None = None,
        y: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> Attribution:
        """Run `attribute` on a long text from coarse to fine: paragraphs, then sentences, then words.

        Parameters
        ----------
        x : str, conversation or passages
            What is explained.
        count : int, default 3
            The number of players with the largest values that each round splits. The others stay whole, so the values
            still add up.
        method, index, budget, precision, y, timeout
            As for `attribute`. They apply to each round.

        Returns
        -------
        Attribution
            The last round's result, with the `evaluations` of all rounds.
        """
        create_request = partial(create_attribution_request, method, index, budget, precision, timeout, y)
        return compute_zoomed_attribution(self.context, x, count, create_request)

    def cost(
        self, x: object, method: Method = "auto", budget: int | None = None, precision: float | None = None
    ) -> Cost:
        """Bound the work that `attribute` would ask of the model, without calling it.

        Parameters
        ----------
        x : str, conversation or document
            One input. For a table, `budget` already bounds each row.
        method, budget, precision
            As for `attribute`.

        Returns
        -------
        Cost
            Upper bounds on the model's `calls`, and on a language model's `tokens`.

        Examples
        --------
        >>> import whyso
        >>> whyso.Explainer(lambda texts: [len(text) for text in texts]).cost("a good film").calls
        8
        """
        return compute_cost(self.context, x, create_attribution_request(method, "shapley", budget, precision))

    def reason(
        self,
        x: object = None,
        *,
        method: str | Search = "auto",
        target: Hashable | None = None,
        output: int | str | None = None,
        interval: IntervalOption | None = None,
        exclude: PlayerSelection | None = None,
        timeout: float | None = None,
        smallest: bool | None = None,
        weights: PlayerWeights | None = None,
        missing: bool | None = None,
        widen: bool | None = None,
        rel_tol: float | None = None,
        abs_tol: float | None = None,
        feasible: OutputFunction | None = None,
        score: OutputFunction | None = None,
        budget: int | None = None,
    ) -> Reason:
        """Find a small part of one input that is enough for its prediction.

        The reason is proved for a tree model with no masker, and otherwise searched for; see `proves`.

        Parameters
        ----------
        x : table-like of shape (1, n_columns), or one text, conversation, document or image
            What is explained.
        method : {"auto", "direct", "per-tree"} or methods.Search, default "auto"
            The kind of proof, or the settings of the search.
        target : class label, optional
            The class to explain, which must be the predicted one.
        output : int or str, optional
            Which of several targets or labels to explain.
        interval : float or (low, high), optional
            For a regression, the permitted distance from the prediction, or the permitted range, in which None is no
            bound. The default is a quarter of the model's standard deviation.
        exclude : sequence of str or int, optional
            Players, or path patterns, that the reason must do without.
        timeout : float, optional
            Time limit in seconds. By default a fixed amount of work is the limit.
        smallest : bool, default False
            For a proof: whether to find the reason with the fewest players.
        weights : mapping or array-like of shape (n_players,), optional
            For a proof: find the reason with the least total weight.
        missing : bool, default True
            For a proof: whether it covers inputs with missing values.
        widen : bool, default False
            For a proof: whether each condition is made as wide as the proof allows.
        rel_tol : float, default 0.9
            For a search: the fraction of the gap between the classes to keep.
        abs_tol : float, optional
            For a search: how much of that gap may be lost.
        feasible, score : callable, optional
            For a search: a custom test, and what guides the search to it. Each takes outputs of shape
            (n_inputs, n_outputs). `feasible` returns booleans, or margins that pass at 0 or more.
        budget : int, optional
            For a search: the largest number of model inputs.

        Returns
        -------
        Reason
            The players that are kept, and for a proof their conditions.

        Raises
        ------
        WhysoError
            If `x` is not exactly one input, an option would have no effect, or no reason can do without `exclude`.

        Examples
        --------
        >>> import numpy as np, whyso
        >>> why = whyso.Explainer(lambda rows: 1.0 * (rows[:, 1] > 0), background=np.zeros((1, 3)))
        >>> why.reason(np.ones((1, 3))).names
        ['x1']
        """
        request = SelectionRequest(
            is_contrast=False,
            method=method,
            target=target,
            output=output,
            interval=interval,
            excluded=exclude,
            timeout=timeout,
            smallest=smallest,
            weights=weights,
            missing=missing,
            widen=widen,
            rel_tol=rel_tol,
            abs_tol=abs_tol,
            feasible=feasible,
            score=score,
            budget=budget,
        )
        return cast(Reason, select_parts(self.context, x, request))

    def reason_each(
        self,
        inputs: Any,
        *,
        method: str | Search = "auto",
        target: Hashable | None = None,
        output: int | str | None = None,
        interval: IntervalOption | None = None,
        exclude: PlayerSelection | None = None,
        timeout: float | None = None,
        smallest: bool | None = None,
        weights: PlayerWeights | None = None,
        missing: bool | None = None,
        widen: bool | None = None,
        rel_tol: float | None = None,
        abs_tol: float | None = None,
        feasible: OutputFunction | None = None,
        score: OutputFunction | None = None,
        budget: int | None = None,
    ) -> Many[Reason]:
        """Run `reason` on each row of a table, or on each item of a list.

        Parameters
        ----------
        inputs : table-like or iterable
            The rows, or the texts, conversations, documents or images.
        method, target, output, interval, exclude, timeout
            As for `reason`, for each input.
        smallest, weights, missing, widen
            As for `reason`, for a proof.
        rel_tol, abs_tol, feasible, score, budget
            As for `reason`, for a search.

        Returns
        -------
        Many of Reason
            The results, with a `summary` across them.
        """
        request = SelectionRequest(
            is_contrast=False,
            method=method,
            target=target,
            output=output,
            interval=interval,
            excluded=exclude,
            timeout=timeout,
            smallest=smallest,
            weights=weights,
            missing=missing,
            widen=widen,
            rel_tol=rel_tol,
            abs_tol=abs_tol,
            feasible=feasible,
            score=score,
            budget=budget,
        )
        reasons = select_parts_of_each(self.context, inputs, request)
        return Many.from_inputs(cast(list[Reason], reasons), inputs)

    def contrast(
        self,
        x: object = None,
        *,
        method: str | Search = "auto",
        target: Hashable | None = None,
        output: int | str | None = None,
        interval: IntervalOption | None = None,
        frozen: PlayerSelection | None = None,
        timeout: float | None = None,
        weights: PlayerWeights | None = None,
        ranges: Mapping[Any, object] | None = None,
        blank: bool | None = None,
        feasible: OutputFunction | None = None,
        score: OutputFunction | None = None,
        budget: int | None = None,
    ) -> Contrast:
        """Find a small change to one input that alters its prediction.

        For a tree model with no masker, it is the smallest change of values. Otherwise a search removes parts.

        Parameters
        ----------
        x : table-like of shape (1, n_columns), or one text, conversation, document or image
            What is explained.
        method : "auto" or methods.Search, default "auto"
            The settings of a search.
        target : class label, optional
            The class to reach. By default any other class.
        output : int or str, optional
            Which of several targets or labels to change.
        interval : float or (low, high), optional
            For a regression, the distance or the range that the prediction must leave; see `reason`.
        frozen : sequence of str or int, optional
            Players that may not change.
        timeout : float, optional
            Time limit in seconds. By default a fixed amount of work is the limit.
        weights : mapping or array-like of shape (n_players,), optional
            For a tree model: the cost of changing each player.
        ranges : mapping, optional
            For a tree model: maps a column to the bounds `(low, high)` or the list of values that it may take.
        blank : bool, default False
            For a tree model: whether a value may become missing.
        feasible, score, budget
            For a search: as for `reason`.

        Returns
        -------
        Contrast
            The players that change, and a `witness` with its `outcome`. If there is none, `found` is false.

        Raises
        ------
        WhysoError
            If `x` is not exactly one input, or an option would have no effect.

        Examples
        --------
        >>> import numpy as np, whyso
        >>> why = whyso.Explainer(lambda rows: 1.0 * (rows[:, 1] > 0), background=np.zeros((1, 3)))
        >>> why.contrast(np.ones((1, 3))).names
        ['x1']
        """
        request = SelectionRequest(
            is_contrast=True,
            method=method,
            target=target,
            output=output,
            interval=interval,
            excluded=frozen,
            timeout=timeout,
            weights=weights,
            ranges=ranges,
            blank=blank,
            feasible=feasible,
            score=score,
            budget=budget,
        )
        return cast(Contrast, select_parts(self.context, x, request))

    def contrast_each(
        self,
        inputs: Any,
        *,
        method: str | Search = "auto",
        target: Hashable | None = None,
        output: int | str | None = None,
        interval: IntervalOption | None = None,
        frozen: PlayerSelection | None = None,
        timeout: float | None = None,
        weights: PlayerWeights | None = None,
        ranges: Mapping[Any, object] | None = None,
        blank: bool | None = None,
        feasible: OutputFunction | None = None,
        score: OutputFunction | None = None,
        budget: int | None = None,
    ) -> Many[Contrast]:
        """Run `contrast` on each row of a table, or on each item of a list.

        Parameters
        ----------
        inputs : table-like or iterable
            The rows, or the texts, conversations, documents or images.
        method, target, output, interval, frozen, timeout, weights, ranges, blank, feasible, score, budget
            As for `contrast`, for each input.

        Returns
        -------
        Many of Contrast
            The results, with a `summary` across them.
        """
        request = SelectionRequest(
            is_contrast=True,
            method=method,
            target=target,
            output=output,
            interval=interval,
            excluded=frozen,
            timeout=timeout,
            weights=weights,
            ranges=ranges,
            blank=blank,
            feasible=feasible,
            score=score,
            budget=budget,
        )
        contrasts = select_parts_of_each(self.context, inputs, request)
        return Many.from_inputs(cast(list[Contrast], contrasts), inputs)

    def reasons(
        self,
        x: object,
        limit: int = 10,
        *,
        target: Hashable | None = None,
        output: int | str | None = None,
        interval: IntervalOption | None = None,
        exclude: PlayerSelection | None = None,
        timeout: float | None = None,
        weights: PlayerWeights | None = None,
        missing: bool | None = None,
        widen: bool | None = None,
    ) -> Reasons:
        """Enumerate the subset-minimal reasons of a tree model for one row.

        Parameters
        ----------
        x : table-like of shape (1, n_columns)
            The row whose prediction is explained.
        limit : int, default 10
            The largest number of reasons.
        target, output, interval, exclude, timeout, weights, missing, widen
            As for `reason`.

        Returns
        -------
        Reasons
            The reasons, the players that are `necessary` or `relevant`, and whether the list is `complete`.

        Raises
        ------
        WhysoError
            If the model is not a sum of trees, the explainer has a masker, or `x` is not exactly one row.
        """
        request = SelectionRequest(
            is_contrast=False,
            target=target,
            output=output,
            interval=interval,
            excluded=exclude,
            timeout=timeout,
            weights=weights,
            missing=missing,
            widen=widen,
        )
        prover, data, request = prepare_proof(self.context, x, request, "reasons")
        return prover.find_reasons(data.table, data.layout, request, require_count("limit", limit))

    def check(
        self,
        x: object,
        rule: Mapping[Any, object] | Sequence[int] | Reason,
        *,
        target: Hashable | None = None,
        output: int | str | None = None,
        interval: IntervalOption | None = None,
        missing: bool | None = None,
        timeout: float | None = None,
    ) -> Verdict:
        """Prove or refute that every input that satisfies `rule` has the prediction of `x`.

        Parameters
        ----------
        x : table-like of shape (1, n_columns)
            The row whose prediction is tested.
        rule : mapping, sequence of int or Reason
            Maps a column to inclusive bounds `(low, high)`, a value, or a list of values. A bound of None is infinite.
            A sequence holds literals, numbered as in `conditions`. For a reason, its `literals` are checked.
        target, output, interval, missing, timeout
            As for `reason`.

        Returns
        -------
        Verdict
            `holds` is True if the rule is proved, False if `counterexample` refutes it, and None if it is undecided.

        Raises
        ------
        WhysoError
            If the model is not a sum of trees, the explainer has a masker, or `x` is not exactly one row.
        """
        request = SelectionRequest(
            is_contrast=False, target=target, output=output, interval=interval, missing=missing, timeout=timeout
        )
        prover, data, request = prepare_proof(self.context, x, request, "check")
        return prover.check_rule(data.table, data.layout, request, rule)

    def conditions(
        self, x: object, *, output: int | str | None = None, weights: PlayerWeights | None = None
    ) -> Representation:
        """Represent one row by the truth of each distinct condition of a tree model.

        Parameters
        ----------
        x : table-like of shape (1, n_columns)
            The row.
        output : int or str, optional
            Which of several targets or labels the prediction is for.
        weights : mapping or array-like of shape (n_players,), optional
            The weight of each player, which `details` reports. A mapping's default is 1.

        Returns
        -------
        Representation
            A signed literal for each condition, as in PyXAI's binary representation.
        """
        request = SelectionRequest(is_contrast=False, output=output, weights=weights)
        prover, data, request = prepare_proof(self.context, x, request, "conditions")
        return prover.represent_row(data.table, data.layout, request)

    def report(
        self,
        X: object,
        path: str | os.PathLike[str],
        *,
        rows: int | Sequence[int] = 50,
        ids: object = None,
        title: str = "Why the model predicts what it does",
        output: int | str | None = None,
        frozen: PlayerSelection | None = None,
        timeout: float | None = 2.0,
        method: Method = "auto",
        index: str = "shapley",
        budget: int | None = None,
        precision: float | None = None,
        y: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
    ) -> Path:
        """Write one HTML file with an overview of `X`, and the values, reason and contrast of some of its rows.

        The file embeds those rows.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns), or iterable
            The rows, or the texts, documents or images.
        path : str or path
            The file to write, ending in `.html`.
        rows : int or sequence of int, default 50
            How many rows to embed, from the highest prediction to the lowest; or which rows.
        ids : column or table-like, optional
            Names for the rows. pandas objects are matched to `X` by their index.
        title : str, optional
            The heading of the page.
        output : int or str, optional
            The output to show. By default a binary model's second class, or else the largest output.
        frozen : sequence of str or int, optional
            Players that a contrast may not change.
        timeout : float or None, default 2.0
            Time limit in seconds for each reason and each contrast.
        method, index, budget, precision, y, base_margin
            As for `attribute`, which explains every row of `X`.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        from whyso.report import write_report

        context = self.context
        return write_report(
            self,
            X,
            path,
            is_single_table(context, X),
            context.workers,
            partial(find_target_options, context),
            rows=rows,
            ids=ids,
            title=title,
            output=output,
            frozen=frozen,
            timeout=timeout,
            method=method,
            index=index,
            budget=budget,
            precision=precision,
            y=y,
            base_margin=base_margin,
        )

    def stream(
        self,
        source: str | os.PathLike[str] | Iterable[object],
        verb: str = "attribute",
        keep: Sequence[str] = (),
        *,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        header: bool | None = None,
        blank_rows: str | None = None,
        **options: object,
    ) -> Iterator[Any]:
        """Explain a large table one chunk at a time, in bounded memory.

        Parameters
        ----------
        source : str, path or iterable of table-like
            A table file, or the chunks.
        verb : {"attribute", "interactions", "reason", "contrast"}, default "attribute"
            What is computed for each chunk.
        keep : sequence of str, default ()
            Columns that become the results' ids.
        encoding, delimiter, decimal : str, optional
            The encoding, field separator and decimal mark of a text file. By default they are detected.
        header : bool, optional
            Whether a text file starts with column names. By default that is detected.
        blank_rows : {"keep", "skip"}, optional
            Whether rows with no values at the end of a file are data or padding. By default it is an error if the
            file does not show which.
        **options
            The keyword arguments of the method that `verb` names, except `y` and `base_margin`.

        Returns
        -------
        iterator
            An `Attribution`, an `Interactions`, or a `Many` of reasons or contrasts for each chunk.
        """
        from whyso.streaming import stream_results

        format_options = {
            "encoding": encoding,
            "delimiter": delimiter,
            "decimal": decimal,
            "header": header,
            "blank_rows": blank_rows,
        }
        return stream_results(self, self.context, source, verb, keep, format_options, options)

    def stream_to(
        self,
        source: str | os.PathLike[str] | Iterable[object],
        out: str | os.PathLike[str],
        verb: str = "attribute",
        *,
        keep: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """Write the results of `stream` to one file. A failed run leaves an existing file unchanged.

        Parameters
        ----------
        source : str, path or iterable of table-like
            A table file, or the chunks.
        out : str or path
            The file to write, ending in `.csv` or `.parquet`.
        verb, keep, **options
            As for `stream`.
        """
        from whyso.streaming import write_results

        write_results(self.stream(source, verb, keep, **options), source, Path(out), verb)

    def replace_workers(self, threads: int | None, progress: Progress, device: Device | None = None) -> Explainer:
        """Return a copy of this explainer with other `threads` and `progress`, and another `device` if it is passed."""
        context = self.context
        workers = Workers(threads, progress, device or context.workers.device)
        explainer = copy(self)
        explainer._state = self._state._replace(context=context.replace_workers(workers))
        return explainer
