"""`output=` selects the output in summaries of several attributions."""

import pytest

import whyso


def score_texts(texts):
    return [[10 + 3 * ("prize" in text), 0.25 * ("prize" in text)] for text in texts]


@pytest.fixture(scope="module")
def explainer():
    return whyso.Explainer(score_texts, output_names=["large", "small"])


@pytest.mark.parametrize(("output", "expected"), [(None, 3), ("large", 3), ("small", 0.25), (1, 0.25)])
def test_bar_plot_of_several_attributions_shows_requested_output(explainer, output, expected):
    attributions = explainer.attribute_each(["prize", "prize"])
    plot_data = attributions.plot.data.bar(output=output)
    assert plot_data["series"][0]["values"] == pytest.approx([expected])


def test_text_report_overview_shows_requested_output(explainer, tmp_path):
    path = explainer.report(["prize"], tmp_path / "report.html", rows=0, output="small")
    assert ">0.25</td>" in path.read_text("utf-8")
