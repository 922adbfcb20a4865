"""The choice of the output that is shown when the user names none."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from whyso.results.attribution import Attribution

_PROBABILITY_SUM_TOLERANCE = 1e-4


def find_fixed_output(attribution: Attribution) -> int | None:
    """Return the index of the output that is shown for every row, or None if that depends on the predictions.

    It is the only output, a language model's total, or a binary model's second class.
    """
    output_count = len(attribution.outputs)
    # A language model's first output is the total of the others.
    if output_count == 1 or attribution.semantics.scale == "log-probability":
        return 0
    if output_count == 2 and _has_class_outputs(attribution):
        return 1
    return None


def find_main_output(attribution: Attribution) -> int:
    """Return the fixed output; or else the second of two outputs over several rows; or else the largest on average."""
    fixed_output = find_fixed_output(attribution)
    if fixed_output is not None:
        return fixed_output
    if not len(attribution):
        return 0
    if len(attribution.outputs) == 2 and len(attribution) > 1:
        return 1
    return int(attribution.prediction.mean(0).argmax())


def _has_class_outputs(attribution: Attribution) -> bool:
    semantics = attribution.semantics
    if semantics.is_binary is not None:
        return semantics.is_binary

    # A plain function declares no task, and neither does a result that an earlier version saved.
    if semantics.scale in ("log-odds", "margin"):
        return True
    if semantics.scale == "prediction":
        return False
    prediction = attribution.prediction
    is_non_negative = bool((prediction >= 0).all())
    return is_non_negative and np.allclose(prediction.sum(1), 1, rtol=0, atol=_PROBABILITY_SUM_TOLERANCE)
