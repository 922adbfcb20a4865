"""Draw the figures of docs/plots.md from scikit-learn's data sets. The text and the image need the `llm` extra."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_diabetes, load_sample_image
from sklearn.ensemble import HistGradientBoostingClassifier

import whyso

DIRECTORY = Path(__file__).resolve().parent
NAMES = {"bmi": "body mass index", "bp": "blood pressure", "s1": "cholesterol", "s2": "LDL", "s3": "HDL"}
NAMES |= {"s4": "cholesterol / HDL", "s5": "log triglycerides", "s6": "blood sugar"}


def draw_table_plots():
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X = X.rename(columns=NAMES).assign(sex=X["sex"].map({1: "first", 2: "second"}).astype("category"))
    X.loc[::15, "blood pressure"] = np.nan
    model = HistGradientBoostingClassifier(max_depth=3, max_iter=60).fit(X, np.where(y > 140, "worse", "stable"))
    why = whyso.Explainer(model)
    a = why.attribute(X)
    for kind in ("bar", "beeswarm", "heatmap", "decision"):
        getattr(a.plot, kind)(path=DIRECTORY / f"{kind}.png")
    a[0].plot.waterfall(path=DIRECTORY / "waterfall.png")
    a[0].plot.force(path=DIRECTORY / "force.png")
    a.plot.scatter("blood pressure", color="body mass index", path=DIRECTORY / "scatter.png")
    a.cohorts("age").plot.bar(count=6, path=DIRECTORY / "cohorts.png")
    why.interactions(X).plot.matrix(count=7, path=DIRECTORY / "matrix.png")
    why.reason(X[:1], widen=True).plot.intervals(X, path=DIRECTORY / "intervals.png")


def draw_document_plot():
    def predict_risk(orders):
        is_expensive = [any(item.get("price", 0) > 500 for item in order.get("items", ())) for order in orders]
        is_new = [order.get("customer", {}).get("days") == 0 for order in orders]
        return 0.1 + 0.8 * np.logical_and(is_expensive, is_new)

    items = [{"name": name, "price": price} for name, price in (("cable", 9), ("laptop", 1400), ("mouse", 25))]
    order = {"customer": {"days": 0, "country": "NZ"}, "items": items, "gift": False}
    whyso.Explainer(predict_risk).reason(order).plot.tree(path=DIRECTORY / "tree.png")


def capture_report():
    """Take a screenshot of the demo's report with Chromium."""
    with tempfile.TemporaryDirectory() as output_directory:
        subprocess.run(
            [sys.executable, "-m", "whyso", "demo", "--out", output_directory], check=True, capture_output=True
        )
        flags = ["--headless", "--disable-background-networking", "--hide-scrollbars", "--window-size=1300,1130"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--screenshot={DIRECTORY / 'report.png'}"]
        subprocess.run(
            ["chromium", *flags, Path(output_directory, "report.html").as_uri()], check=True, capture_output=True
        )


def draw_pretrained_model_plots():
    from transformers import pipeline

    sentiment = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    review = "The acting is wooden and the plot drags, yet the last half hour has a strange warmth that won me over."
    whyso.Explainer(sentiment).attribute(review, budget=600).plot.text(path=DIRECTORY / "text.png")
    why = whyso.Explainer(pipeline("image-classification", "microsoft/resnet-50"))
    photo = Image.fromarray(load_sample_image("flower.jpg"))
    why.attribute(photo, budget=500).plot.image(path=DIRECTORY / "image.png")
    why.reason(photo, budget=500).plot.image(path=DIRECTORY / "image-reason.png")


if __name__ == "__main__":
    draw_table_plots()
    draw_document_plot()
    capture_report()
    draw_pretrained_model_plots()
    for path in DIRECTORY.glob("*.png"):  # 256 colours take a fifth of the size
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
            path, optimize=True
        )
