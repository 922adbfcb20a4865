"""The command `whyso demo`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError
from whyso.core.formatting import format_aligned_lines
from whyso.explainer import Explainer
from whyso.io.writing import write_table
from whyso.results.attribution import Attribution

_FEATURE_NAMES = (
    "age",
    "sex",
    "body mass index",
    "blood pressure",
    "total cholesterol",
    "LDL cholesterol",
    "HDL cholesterol",
    "total / HDL",
    "log triglycerides",
    "blood sugar",
)
_FROZEN_FEATURES = ["age", "sex"]
_TOP_COUNT = 5
_BAR_WIDTH = 24  # characters


def demo(
    out: Annotated[Path, Option(help="The directory for the report and the values.")] = Path("whyso-demo"),
) -> None:
    """Train a small model on scikit-learn's diabetes data, and explain it."""
    from sklearn.datasets import load_diabetes
    from sklearn.ensemble import GradientBoostingClassifier

    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = GradientBoostingClassifier(n_estimators=40, max_depth=2, random_state=0)
    model.fit(X, np.where(y > np.median(y), "worse", "stable"))
    explainer = Explainer(model, feature_names=_FEATURE_NAMES)
    attribution = explainer.attribute(X)
    attribution.check_additivity()
    print(f"A gradient boosting model predicts whether diabetes gets worse or stays stable, for {len(X)} patients.\n")
    _print_importance(attribution)

    row = int(attribution.prediction.argmax())
    print(f"\nWhy does patient {row} have the highest risk?")
    _print_contributions(attribution[row], X[row])
    print(f"\nWhat is enough for that?\n{explainer.reason(X[row], widen=True)}")
    print(f"\nWhat would change it?\n{explainer.contrast(X[row], frozen=_FROZEN_FEATURES)}")

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WhysoError(f"Cannot create the directory {str(out)!r}: {error.strerror}.") from error
    values_path = out / "values.csv"
    report_path = out / "report.html"
    write_table(values_path, [attribution.to_columns()])
    explainer.report(X, report_path, title="Will diabetes get worse within a year?", frozen=_FROZEN_FEATURES, rows=30)
    print(f"\nWrote {values_path}, and a report to open in a browser: {report_path}")
    print("For your own model:\n  whyso.Explainer(model).attribute(X)\n  whyso report model.json data.csv")


def _print_importance(attribution: Attribution) -> None:
    print("What matters most? On average, each of these moves the log-odds of getting worse by so much:")
    top_features = attribution.top(_TOP_COUNT)
    rows = []
    for name, importance in top_features:
        bar = "#" * round(_BAR_WIDTH * importance / top_features[0].value)
        rows.append((name, f"{importance:.2f}", bar.ljust(_BAR_WIDTH)))
    print(*format_aligned_lines(rows), sep="\n")


def _print_contributions(attribution: Attribution, feature_values: Floats) -> None:
    """Print the steps from the base value to the prediction of one row."""
    top_features = attribution.top(_TOP_COUNT)
    value_by_name = dict(zip(_FEATURE_NAMES, feature_values))
    remainder = attribution.values.sum() - sum(contribution for _, contribution in top_features)
    rows = [
        ("the average log-odds", f"{attribution.base.item():.2f}"),
        *((f"{name} is {value_by_name[name]:.3g}", f"{contribution:+.2f}") for name, contribution in top_features),
        ("everything else", f"{remainder:+.2f}"),
        ("this patient's log-odds", f"{attribution.prediction.item():.2f}"),
    ]
    print(*format_aligned_lines(rows), sep="\n")
    print("These are exact Shapley values: they add up to the prediction.", flush=True)
