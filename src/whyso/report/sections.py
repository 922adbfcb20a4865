"""The section of the report for one input: its attribution, reason and contrast."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from whyso.core.errors import WhysoError
from whyso.explainer import Explainer
from whyso.plot.data.common import OutputKey
from whyso.plot.data.rows import build_waterfall_data
from whyso.plot.notebook import render_input, render_waterfall
from whyso.results.attribution import Attribution
from whyso.results.reasons import Contrast, Reason

_PLAYER_COUNT = 10
_MAX_LINES = 200
_WIDENING_TIME_DIVISOR = 10


@dataclass(frozen=True)
class Answer:
    """A reason or contrast as the template shows it. `badge` names its guarantee, and `input_html` is markup."""

    badge: str
    headline: str
    lines: Sequence[str] = ()
    closing: str = ""
    input_html: str = ""


@dataclass(frozen=True)
class Section:
    """Everything that the template shows for one input."""

    name: str
    prediction: float
    exact: bool
    attribution_html: Markup
    reason: Answer
    contrast: Answer


@dataclass(frozen=True)
class SectionBuilder:
    """Computes the sections of one report.

    Attributes
    ----------
    explainer : Explainer
        Computes the reasons and contrasts.
    output : int, str or None
        The output whose values are shown.
    target_options : mapping
        The keyword arguments of `reason` and `contrast` that select the target of that output.
    frozen, timeout
        As for `Explainer.contrast`. `timeout` also applies to each reason.
    """

    explainer: Explainer
    output: OutputKey
    target_options: Mapping[str, Any]
    frozen: Any
    timeout: float | None

    def build_section(self, x: object, attribution: Attribution, name: str, prediction: float) -> Section:
        """Return the section for the input `x`, whose values are `attribution`."""
        waterfall = build_waterfall_data(attribution, 0, _PLAYER_COUNT, self.output)
        return Section(
            name=name,
            prediction=prediction,
            exact=attribution.exact,
            attribution_html=Markup(render_input(attribution) + render_waterfall(waterfall)),
            reason=_compute_answer(self._find_reason, x),
            contrast=_compute_answer(self._find_contrast, x),
        )

    def _find_reason(self, x: object) -> Reason:
        if self.explainer.proves:
            # Widening uses all the time it is given. If a fraction is too little for the proof, that is repeated.
            timeout = self.timeout and self.timeout / _WIDENING_TIME_DIVISOR
            widened_reason = self.explainer.reason(x, widen=True, timeout=timeout, **self.target_options)
            if widened_reason.minimality != "unproven":
                return widened_reason
        return self.explainer.reason(x, timeout=self.timeout, **self.target_options)

    def _find_contrast(self, x: object) -> Contrast:
        return self.explainer.contrast(x, timeout=self.timeout, frozen=self.frozen, **self.target_options)


def _compute_answer(explain: Callable[[object], Reason | Contrast], x: object) -> Answer:
    """Return the result of `explain(x)` as an answer, or its error message."""
    try:
        result = explain(x)
    except WhysoError as error:
        return Answer("No answer", str(error))
    description = result.build_description()
    lines = list(description.lines[:_MAX_LINES])
    omitted_count = len(description.lines) - _MAX_LINES
    if omitted_count > 0:
        lines.append(f"… and {omitted_count:,} more, without which this does not hold")
    input_html = Markup(render_input(result))
    return Answer(_select_badge(result), description.headline, lines, description.closing, input_html)


def _select_badge(result: Reason | Contrast) -> str:
    if not result.proved:
        return "Searched"
    if isinstance(result, Reason) or result.impossible:
        return "Proved"
    return "Checked" if result.found else "No answer"
