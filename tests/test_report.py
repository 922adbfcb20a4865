"""The HTML report, as text and in a browser."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from plot_samples import ATTRIBUTION, EXPLAINER, FRAME, MARKUP_TEXT, detect_mathtext
from samples import create_xgboost, generate_numeric_data

from whyso import Explainer

HTML_INJECTION = r"</script><img src=x onerror=alert(1)>$\frac$"
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--dump-dom",
]
# Shows three rows in turn: the initial one, one chosen in the drop-down list, and one reached by the "next" button.
NAVIGATION_SCRIPT = """
    const sections = [...document.querySelectorAll("section")];
    const getVisibleTexts = () => sections.filter(section => section.offsetHeight).map(section => section.innerText);
    const visibleTexts = [getVisibleTexts()];

    const rowSelector = document.querySelector("select");
    rowSelector.selectedIndex = 1;
    rowSelector.dispatchEvent(new Event("change"));
    visibleTexts.push(getVisibleTexts());

    document.querySelector("[data-step='1']").click();
    visibleTexts.push(getVisibleTexts());

    return {
        visibleTexts,
        bodyText: document.body.innerText,
        imageCount: document.images.length,
        requestCount: performance.getEntriesByType("resource").length,
    };
"""


def evaluate_in_browser(page_path, script, tmp_path):
    """Return the value of the JavaScript function body `script`, which runs after the page has loaded."""
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("chromium is not installed")

    script_element = f"<script>document.body.dataset.result = JSON.stringify((() => {{ {script} }})())</script>"
    instrumented_path = tmp_path / "instrumented.html"
    instrumented_path.write_text(page_path.read_text("utf-8") + script_element, "utf-8")

    flags = [*CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    command = [browser, *flags, instrumented_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    escaped_json = re.search('<body data-result="([^"]*)"', dom)[1]
    return json.loads(html.unescape(escaped_json))


def test_report_shows_attribution_reason_and_contrast_of_selected_row(tmp_path):
    row_indices = [5, 9, 2]
    ids = [HTML_INJECTION] * len(FRAME)
    path = tmp_path / "report.html"
    page_path = EXPLAINER.report(FRAME, path, rows=row_indices, ids=ids, title=HTML_INJECTION, frozen=["age"])

    page_state = evaluate_in_browser(page_path, NAVIGATION_SCRIPT, tmp_path)

    assert page_state["imageCount"] == 0
    assert page_state["requestCount"] == 0
    assert page_state["bodyText"].startswith(HTML_INJECTION)
    assert "embeds 3 rows of your data" in page_state["bodyText"]
    for row_index, (section_text,) in zip(row_indices, page_state["visibleTexts"]):
        row = FRAME[row_index : row_index + 1]
        reason = EXPLAINER.reason(row, widen=True)
        contrast = EXPLAINER.contrast(row, frozen=["age"])
        top_value = ATTRIBUTION[row_index].top(1)[0].value
        for expected_text in (*reason.conditions, *contrast.conditions, f"{top_value:+.3g}", "Exact", "Proved"):
            assert expected_text in section_text


def test_report_on_many_rows_is_small_and_embeds_only_displayed_rows(tmp_path):
    rows = pd.concat([FRAME] * 250, ignore_index=True)
    ids = [f"person-{index}" for index in range(len(rows))]

    page = EXPLAINER.report(rows, tmp_path / "report.html", ids=ids).read_text("utf-8")

    assert len(page) < 5e6
    assert page.count("person-") == 50
    assert "100,000 rows" in page
    assert "http" not in page.replace("http-equiv", "")


def test_report_on_multi_target_model_proves_displayed_target(tmp_path):
    rows, target = generate_numeric_data()
    explainer = Explainer(create_xgboost().fit(rows, np.column_stack([target, -target])))
    for output, expected_index in ((None, 1), (0, 0), ("output 1", 1)):
        page = explainer.report(rows, tmp_path / "report.html", rows=[0], output=output).read_text("utf-8")
        reason = explainer.reason(rows[0], output=expected_index)
        assert f"The prediction is {reason.interval} whenever" in page


def test_report_on_texts_claims_no_proof_and_escapes_html(tmp_path):
    page = Explainer(detect_mathtext).report([MARKUP_TEXT, "none"], tmp_path / "report.html").read_text("utf-8")
    assert "Searched" in page
    assert "It holds for every possible input" not in page
    assert "&lt;b&gt;" in page
