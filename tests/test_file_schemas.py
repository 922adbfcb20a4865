"""The column types that a model or a background implies for a text file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import create_catboost, create_lightgbm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from whyso import Explainer, WhysoError
from whyso.dispatch.schema import infer_model_schema
from whyso.io.reading import TableFile

# Without a schema, these categories would be read as numbers or missing values.
CATEGORIES = ["007", "NA", "010", "None", "7.5", "null"]
FRAME = pd.DataFrame({"code": CATEGORIES * 10, "x": np.arange(60.0)})
Y = FRAME["code"].isin(["007", "NA", "null"]).astype(int)


def create_one_hot_pipeline(estimator, *steps_before_encoder):
    encoder = make_pipeline(*steps_before_encoder, OneHotEncoder(handle_unknown="ignore"))
    preprocessor = make_column_transformer((encoder, ["code"]), remainder="passthrough")
    return make_pipeline(preprocessor, estimator)


def create_classifier():
    return create_one_hot_pipeline(LogisticRegression())


def create_target_encoder_pipeline():
    category_encoders = pytest.importorskip("category_encoders")
    return make_pipeline(category_encoders.TargetEncoder(), LogisticRegression())


MODEL_FACTORIES = {
    "calibrated": lambda: CalibratedClassifierCV(create_classifier(), cv=2),
    "grid search": lambda: GridSearchCV(create_classifier(), {}, cv=2),
    "voting": lambda: VotingClassifier([("a", create_classifier())], voting="soft"),
    "stacking": lambda: StackingClassifier([("a", create_classifier())], cv=2),
    "transformed target": lambda: TransformedTargetRegressor(create_one_hot_pipeline(Ridge())),
    "custom first step": lambda: make_pipeline(
        FunctionTransformer(pd.DataFrame.copy), create_one_hot_pipeline(Ridge())
    ),
    "custom missing marker": lambda: create_one_hot_pipeline(
        Ridge(), SimpleImputer(missing_values="?", strategy="most_frequent")
    ),
    "vectorizer": lambda: make_pipeline(make_column_transformer((CountVectorizer(), "code")), Ridge()),
    "category_encoders": create_target_encoder_pipeline,
    "catboost": lambda: create_catboost("Classifier", cat_features=["code"], one_hot_max_size=9),
    "calibrated catboost": lambda: CalibratedClassifierCV(create_catboost("Classifier", cat_features=("code",)), cv=2),
    "calibrated lightgbm": lambda: CalibratedClassifierCV(create_lightgbm("Classifier"), cv=2),
}


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_model_schema_keeps_number_like_categories_as_text(tmp_path, name):
    frame = FRAME.astype({"code": "category"}) if "lightgbm" in name else FRAME
    model = MODEL_FACTORIES[name]().fit(frame, Y)
    explainer = Explainer(model, frame[:2])
    rows = frame[: len(CATEGORIES)]
    path = tmp_path / "rows.csv"
    rows.to_csv(path, index=False)

    # The command line infers the schema before it has the background, which is also a file.
    adapter = explainer.context.model
    schema = infer_model_schema(model, adapter.ensemble, adapter.columns, ())
    table = TableFile(path, schema).read_all()

    assert table.get_column(0).tolist() == CATEGORIES
    assert_allclose(explainer.attribute(table).prediction, explainer.attribute(rows).prediction)


def test_background_determines_text_columns_of_function(tmp_path):
    explainer = Explainer(lambda rows: rows["code"].isin(["007", "NA"]) * rows["x"], FRAME[:1])
    rows = FRAME[: len(CATEGORIES)]
    path = tmp_path / "rows.csv"
    rows.to_csv(path, index=False, sep="!", decimal=",")

    (result,) = explainer.stream(path, delimiter="!", decimal=",")

    assert_array_equal(result.prediction, explainer.attribute(rows).prediction)
    with pytest.raises(WhysoError, match="'delimiter' describes a file"):
        explainer.stream([FRAME], delimiter="!")
