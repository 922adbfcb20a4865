"""Types and helpers that the builders of plot data share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_value
from whyso.results.attribution import Attribution
from whyso.results.reasons import Contrast, Reason

PlotData = dict[str, Any]  # a JSON object, which `draw` may also receive from the user
OutputKey = int | str | None
Explanation = Attribution | Reason | Contrast

# From the Okabe-Ito palette, which colour-blind readers can distinguish.
POSITIVE_COLOR = "#D55E00"
NEGATIVE_COLOR = "#0072B2"

MAX_LABEL_WIDTH = 200
_MAX_OUTPUT_NAME_WIDTH = 50


def select_single_output(attribution: Attribution, output: OutputKey) -> Attribution:
    """Return the attribution of `output`, which must select exactly one."""
    selected = attribution.select_output(output)
    if len(selected.outputs) != 1:
        raise WhysoError(f"A plot shows one output, but output={output!r} selects {len(selected.outputs)}.")
    return selected


def format_scale(attribution: Attribution) -> str:
    """Return the axis label for the values, such as "log-odds of yes"."""
    scale = attribution.semantics.scale
    output_name = format_value(attribution.outputs[0], _MAX_OUTPUT_NAME_WIDTH)
    if output_name.isdigit():
        output_name = f"class {output_name}"
    if len(attribution.outputs) > 1 or output_name == "output":
        return scale
    if scale not in ("prediction", "output", "log loss"):
        return f"{scale} of {output_name}"
    if scale in output_name:
        return output_name
    return f"{scale} {output_name}"


def split_largest(values: Floats, count: int) -> tuple[Ints, Ints]:
    """Return the indices of the `count` largest absolute values, and the remaining indices, both descending.

    A single remaining index is included in the first array, because its summary would take as much space.
    """
    order = np.argsort(-np.abs(values), kind="stable")
    if len(order) <= require_count("count", count) + 1:
        count = len(order)
    return order[:count], order[count:]


def sample_by_rank(values: Array, max_count: int) -> Ints:
    """Return at most `max_count` indices, evenly spaced by rank from the smallest value to the largest."""
    order = np.argsort(values)
    count = min(require_count("most", max_count), len(order))
    ranks = np.linspace(0, len(order) - 1, count).round().astype(np.intp)
    return order[ranks]


def format_others(count: int) -> str:
    """Return the label for `count` merged players or categories."""
    return f"{count:,} others"


def format_omission_note(omitted_count: int) -> str:
    """Return the note about omitted players, or "" if there are none."""
    return f"{format_others(omitted_count)} are not shown" if omitted_count > 0 else ""


def format_sampling_note(shown_count: int, row_count: int, sort_key: str) -> str:
    """Return the note about rows that `sample_by_rank` chose, or "" if all are shown."""
    if shown_count >= row_count:
        return ""
    return f"{shown_count:,} of {row_count:,} rows, evenly spaced by {sort_key}"


def format_error_note(max_stderr: float) -> str:
    """Return the note for a plot of estimates that has no error bars."""
    return f"standard errors are at most {max_stderr:.2g}"


def join_notes(*notes: str | None) -> str:
    """Join the non-empty notes."""
    return "; ".join(filter(None, notes))


def to_json_numbers(numbers: ArrayLike) -> Any:
    """Return a float or nested lists of floats, with None for values that are not finite."""
    array = np.asarray(numbers, np.float64)
    is_finite = np.isfinite(array)
    if is_finite.all():
        return array.tolist()
    return np.where(is_finite, array, np.array(None)).tolist()
