"""Plots, their data, and the HTML that notebooks display."""

import json
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.container import ErrorbarContainer
from numpy.testing import assert_allclose
from plot_samples import ATTRIBUTION, EXPLAINER, FRAME, MARKUP_TEXT, MATHTEXT, MATHTEXT_COLUMN, detect_mathtext

import whyso
from whyso import Explainer, WhysoError, maskers

matplotlib.use("agg")


def attribute_image():
    masker = maskers.Image("grid", 4, 0)
    explainer = Explainer(lambda images: images[:, 0, 0, 0], masker=masker, output_names=[MATHTEXT])
    return explainer.attribute(np.ones((8, 8, 3)))


# A case is a function that returns the result, the name of the plot, and the plot's positional arguments.
PLOT_CASES = {
    "bar": (lambda: ATTRIBUTION, "bar", []),
    "beeswarm": (lambda: ATTRIBUTION, "beeswarm", []),
    "heatmap": (lambda: ATTRIBUTION, "heatmap", []),
    "decision": (lambda: ATTRIBUTION, "decision", []),
    "waterfall": (lambda: ATTRIBUTION, "waterfall", []),
    "force": (lambda: ATTRIBUTION, "force", []),
    "numeric scatter": (lambda: ATTRIBUTION, "scatter", [MATHTEXT_COLUMN, "job"]),
    "categorical scatter": (lambda: ATTRIBUTION, "scatter", ["job", MATHTEXT_COLUMN]),
    "cohorts": (lambda: ATTRIBUTION.cohorts("job"), "bar", []),
    "contrasts": (lambda: EXPLAINER.contrast_each(FRAME[:20]), "bar", []),
    "interactions": (lambda: EXPLAINER.interactions(FRAME), "matrix", []),
    "table reason": (lambda: EXPLAINER.reason(FRAME[1:2]), "intervals", [FRAME]),
    "text attribution": (lambda: Explainer(detect_mathtext).attribute(MARKUP_TEXT), "text", []),
    "text reason": (lambda: Explainer(detect_mathtext).reason(MARKUP_TEXT), "text", []),
    "document attribution": (lambda: Explainer(detect_mathtext).attribute({"a": [MATHTEXT, 1], "b": {}}), "tree", []),
    "document reason": (lambda: Explainer(detect_mathtext).reason({"a": [MATHTEXT, 1, 2, 3], "b": {}}), "tree", []),
    "image": (attribute_image, "image", []),
}


@pytest.mark.parametrize(("compute_result", "plot_name", "arguments"), PLOT_CASES.values(), ids=PLOT_CASES)
def test_plot_has_json_data_draws_on_axes_and_escapes_text(compute_result, plot_name, arguments, tmp_path, monkeypatch):
    result = compute_result()
    monkeypatch.setattr(pyplot, "show", pytest.fail)
    plot_data = getattr(result.plot.data, plot_name)(*arguments)
    plot_json = json.dumps(plot_data, allow_nan=False)

    figure, ax = pyplot.subplots()
    returned_ax = getattr(result.plot, plot_name)(*arguments, ax=ax)
    assert returned_ax is ax
    assert ax.has_data() or ax.texts
    figure.canvas.draw()  # Raises if a label is parsed as mathtext.
    pyplot.close(figure)

    path = tmp_path / "plot.svg"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        whyso.plot.draw(json.loads(plot_json), path=path)
    svg_text = " ".join(ElementTree.parse(path).getroot().itertext())
    assert MATHTEXT_COLUMN in svg_text or MATHTEXT in svg_text

    assert "<b>" not in result._repr_html_()
    assert not pyplot.get_fignums()


def test_waterfall_steps_lead_from_base_to_prediction():
    plot_data = ATTRIBUTION.plot.data.waterfall(3, count=2)
    top_players = [player for player, _ in ATTRIBUTION[3].top(2)]
    step_sum = sum(step["value"] for step in plot_data["steps"])
    assert [step["name"] for step in plot_data["steps"]] == [*top_players, "2 others"]
    assert_allclose(plot_data["base"] + step_sum, plot_data["prediction"])
    assert plot_data["scale"] == "log-odds of class 1"


def test_bar_values_are_sorted_mean_absolute_values():
    plot_data = ATTRIBUTION.plot.data.bar()
    mean_absolute_values = np.abs(ATTRIBUTION.values).mean(axis=0).ravel()
    assert_allclose(plot_data["series"][0]["values"], np.sort(mean_absolute_values)[::-1])


def test_decision_paths_end_at_predictions():
    plot_data = ATTRIBUTION.plot.data.decision(2, most=400)
    path_ends = np.array(plot_data["paths"])[:, -1]
    assert_allclose(path_ends, np.sort(ATTRIBUTION.prediction[:, 0]))


def test_heatmap_columns_sum_to_predictions():
    plot_data = ATTRIBUTION.plot.data.heatmap(2, most=8)
    column_sums = np.sum(plot_data["values"], axis=0)
    assert_allclose(column_sums + ATTRIBUTION.base[0], plot_data["predictions"])


def test_subsampled_beeswarm_keeps_extreme_values():
    plot_data = ATTRIBUTION.plot.data.beeswarm(most=10)
    top_player = plot_data["players"][0]
    all_values = ATTRIBUTION[:, top_player["name"]].values
    assert top_player["values"][::9] == [all_values.min(), all_values.max()]  # The first and the last of 10.
    assert "10 of 400 rows" in plot_data["note"]


def test_matrix_cell_is_full_interaction_of_pair():
    interactions = EXPLAINER.interactions(FRAME[:1])
    plot_data = interactions.plot.data.matrix()
    first_index = interactions.players.index(plot_data["names"][0])
    second_index = interactions.players.index(plot_data["names"][1])
    half_interaction = interactions.to_dense()[0, first_index, second_index, 0]
    assert_allclose(plot_data["values"][0][1], 2 * half_interaction)


def test_estimates_are_plotted_with_error_bars_and_residual():
    explainer = Explainer(lambda rows: np.sin(rows.sum(axis=1)), np.eye(14)[:2])
    attribution = explainer.attribute(np.ones((3, 14)) / 3, "lime", budget=200)
    for plot_name in ("bar", "waterfall", "force", "beeswarm", "scatter"):
        ax = getattr(attribution.plot, plot_name)()
        assert any(isinstance(container, ErrorbarContainer) for container in ax.containers)
        pyplot.close(ax.figure)

    last_step = attribution.plot.data.waterfall()["steps"][-1]
    assert last_step["name"] == "not attributed"


def test_invalid_plot_request_is_rejected():
    with pytest.raises(WhysoError, match=r"no plot 'violin'\. It has 'bar'"):
        ATTRIBUTION.plot.violin()
    with pytest.raises(WhysoError, match="is for all the parts of a text"):
        ATTRIBUTION.plot.text()
    with pytest.raises(WhysoError, match="no rows"):
        ATTRIBUTION[:0].plot.bar()
    with pytest.raises(WhysoError, match="no player named 'height'"):
        ATTRIBUTION.plot.scatter("height")
    with pytest.raises(WhysoError, match="must end in"):
        ATTRIBUTION.plot.bar(path="bar.txt")
