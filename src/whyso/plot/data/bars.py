"""The data of the bar plot."""

from typing import Any

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_count
from whyso.plot.data.common import (
    OutputKey,
    PlotData,
    format_omission_note,
    format_others,
    format_scale,
    select_single_output,
    split_largest,
    to_json_numbers,
)
from whyso.results.attribution import Attribution
from whyso.results.cohorts import Cohorts
from whyso.results.many import Many
from whyso.results.reasons import Reason, Reasons

_MAX_OUTPUT_SERIES = 6


def build_bar_data(
    result: Attribution | Cohorts | Many[Any] | Reasons, count: int, output: OutputKey = None
) -> PlotData:
    """Return the `names` of the most important players, and one or more `series` of their mean absolute values."""
    if isinstance(result, Many):
        if output is not None and result and isinstance(result[0], Attribution):
            result = Many([select_single_output(attribution, output) for attribution in result])
        return _build_pattern_data(result, count)
    if isinstance(result, Reasons):
        return _build_pattern_data(Many(result.results), count)

    if isinstance(result, Cohorts):
        attributions = _build_cohort_series(result, output)
    else:
        attributions = _build_output_series(result, output)
    first_attribution = next(iter(attributions.values()))
    importance = np.array([attribution.importance() for attribution in attributions.values()])
    shown_players, omitted_players = split_largest(importance.sum(0), count)

    series = []
    for (name, attribution), series_importance in zip(attributions.items(), importance):
        values = to_json_numbers(series_importance[shown_players])
        stderr = to_json_numbers(_compute_importance_stderr(attribution, shown_players))
        series.append({"name": name, "values": values, "stderr": stderr})

    has_series_per_output = isinstance(result, Attribution) and len(series) > 1
    scale = first_attribution.semantics.scale if has_series_per_output else format_scale(first_attribution)
    note = ""
    if len(omitted_players):
        omitted_fraction = importance[:, omitted_players].sum() / (importance.sum() or 1)
        note = f"{format_others(len(omitted_players))} have {omitted_fraction:.0%} of the total"
    return {
        "kind": "bar",
        "label": f"mean absolute contribution to {scale}",
        "names": [first_attribution.players[player] for player in shown_players],
        "series": series,
        "note": note,
    }


def _build_cohort_series(cohorts: Cohorts, output: OutputKey) -> dict[str, Attribution]:
    """Return each cohort's attribution by its legend label. More than two outputs are averaged by default."""
    first_attribution = next(iter(cohorts.values()))
    if output is None and len(first_attribution.outputs) <= 2:
        output = first_attribution.main_output
    series = {}
    for name, attribution in cohorts.items():
        label = f"{name} ({format_count(len(attribution), 'row')})"
        series[label] = attribution if output is None else attribution[:, :, output]
    return series


def _build_output_series(attribution: Attribution, output: OutputKey) -> dict[str, Attribution]:
    """Return one series per output if there are a few, and otherwise a single unnamed series."""
    output_count = len(attribution.outputs)
    if output is not None or len(attribution) <= 1 or output_count <= 2:
        return {"": select_single_output(attribution, output)}
    if output_count > _MAX_OUTPUT_SERIES:
        return {"": attribution}
    return {name: attribution[:, :, index : index + 1] for index, name in enumerate(attribution.outputs)}


def _compute_importance_stderr(attribution: Attribution, players: Ints) -> Floats:
    """Return the standard error of each player's mean, assuming independent errors."""
    if attribution.exact:
        return np.zeros(len(players))
    variance_sums = np.square(attribution.stderr[:, players]).sum((0, 2))
    term_count = max(1, len(attribution) * len(attribution.outputs))
    return np.asarray(np.sqrt(variance_sums) / term_count)


def _build_pattern_data(results: Many[Any], count: int) -> PlotData:
    """Return the scores of the first `count` patterns in `results.summary()`."""
    if not results:
        raise WhysoError("There are no results to plot.")
    patterns = results.summary()
    shown_patterns = sorted(patterns[: require_count("count", count)], key=lambda pattern: -pattern.score)

    first_result = results[0]
    if isinstance(first_result, Attribution):
        label = f"mean absolute contribution to {first_result.semantics.scale}, where present"
    else:
        noun = "reason" if isinstance(first_result, Reason) else "contrast"
        label = f"share of {format_count(len(results), noun)} that have it"
    scores = [pattern.score for pattern in shown_patterns]
    return {
        "kind": "bar",
        "label": label,
        "names": [pattern.pattern for pattern in shown_patterns],
        "series": [{"name": "", "values": scores, "stderr": [0.0] * len(scores)}],
        "note": format_omission_note(len(patterns) - count),
    }
