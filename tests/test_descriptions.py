"""The structured description of a result, and the class of `result.plot`."""

import copy
import inspect
import pydoc
import re

import numpy as np
import pytest

import whyso
from whyso.plot import Plots
from whyso.plot.drawing import DRAW_FUNCTIONS


def score_spam(texts):
    return [0.9 if "prize" in text else 0.1 for text in texts]


@pytest.fixture(scope="module")
def attribution():
    explainer = whyso.Explainer(lambda X: X @ [1.0, -2.0], np.zeros((1, 2)), feature_names=["age", "debt"])
    return explainer.attribute([[3.0, 2.0]])


def test_repr_formats_description():
    reason = whyso.Explainer(score_spam).reason("claim your prize")
    description = reason.build_description()
    (line,) = description.lines
    assert "prize" in line
    assert repr(reason) == f"{description.headline}\n  {line}\n{description.closing}"


def test_plots_and_reports_do_not_depend_on_repr(monkeypatch, tmp_path):
    monkeypatch.setattr(whyso.Reason, "__repr__", lambda self: "unrelated")
    explainer = whyso.Explainer(score_spam)
    reason = explainer.reason("claim your prize")
    title = reason.plot.data.text()["title"]
    assert title.endswith("with 1 of 3 parts")
    assert title in reason._repr_html_()
    report_path = explainer.report(["claim your prize"], tmp_path / "report.html")
    assert title in report_path.read_text("utf-8")


@pytest.mark.parametrize("name", DRAW_FUNCTIONS)
def test_each_plot_is_documented_method(attribution, name):
    method = getattr(Plots, name)
    help_text = pydoc.render_doc(attribution.plot, renderer=pydoc.plaintext)
    assert re.search(rf"\b{name}\([\s|]*self", help_text)  # Python 3.13 wraps a long signature
    for parameter in inspect.signature(method).parameters.keys() - {"self"}:
        assert f"{parameter} : " in method.__doc__


def test_unsupported_plot_error_lists_supported_plots(attribution):
    with pytest.raises(whyso.WhysoError, match=r"no plot 'matrix'\. It has 'bar', 'beeswarm'"):
        attribution.plot.matrix()


def test_plot_data_rejects_path(attribution, tmp_path):
    with pytest.raises(whyso.WhysoError, match="takes no ax or path"):
        attribution.plot.data.bar(path=tmp_path / "bar.png")


def test_plots_can_be_copied(attribution):
    plots = copy.copy(attribution.plot)
    assert plots.data.bar()["names"] == ["debt", "age"]
