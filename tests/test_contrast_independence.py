"""A contrast behind an opaque step depends neither on earlier calls nor on the other rows of its batch."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from whyso import Explainer, WhysoError


def fit_pipeline(estimator_class):
    """Return a pipeline in which only "angle" is opaque, and its training rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"angle": rng.uniform(0, 9, 200).round(2), "size": rng.uniform(0, 1, 200).round(2)})
    score = np.cos(frame["angle"]) + frame["size"] / 2
    transformer = make_column_transformer((FunctionTransformer(np.cos), ["angle"]), remainder="passthrough")
    pipeline = make_pipeline(transformer, estimator_class(5, max_depth=4, random_state=0))
    return pipeline.fit(frame, score > 0.2 if estimator_class is RandomForestClassifier else score), frame


def summarize_contrast(contrast):
    return contrast.conditions, contrast.outcome, contrast.interval, contrast.minimality, contrast.literals


@pytest.mark.parametrize(
    ("estimator_class", "background_size", "options"),
    [
        (RandomForestClassifier, 0, {}),
        (RandomForestClassifier, 3, {}),
        (RandomForestClassifier, 30, {"ranges": {"angle": (0, 9)}}),
        (RandomForestClassifier, 3, {"ranges": {"angle": [n / 100 for n in range(900)]}}),
        (RandomForestRegressor, 0, {}),
        (RandomForestRegressor, 3, {"blank": True}),
    ],
)
def test_a_contrast_is_the_same_alone_in_a_batch_and_after_other_calls(estimator_class, background_size, options):
    model, frame = fit_pipeline(estimator_class)
    background = frame[-background_size:] if background_size else None
    explainer = Explainer(model, background)
    batch_contrasts = explainer.contrast_each(frame[:100], **options)
    for index in range(0, 100, 20):
        row = frame[index : index + 1]
        expected = Explainer(model, background).contrast(row, **options)
        assert summarize_contrast(batch_contrasts[index]) == summarize_contrast(expected)
        assert summarize_contrast(explainer.contrast(row, **options)) == summarize_contrast(expected)


def test_an_opaque_column_takes_exactly_the_values_of_the_background():
    model, frame = fit_pipeline(RandomForestClassifier)
    background = frame[-2:]
    rows = frame[:30]
    for index, contrast in enumerate(Explainer(model, background).contrast_each(rows, frozen="size")):
        candidates = background.assign(size=rows["size"][index])
        is_changed = model.predict(candidates) != contrast.prediction
        assert contrast.found == is_changed.any()
        assert not contrast.found or contrast.witness["angle"].item() in set(candidates["angle"][is_changed])


def test_a_range_without_a_background_value_is_rejected_after_other_calls():
    model, frame = fit_pipeline(RandomForestClassifier)
    explainer = Explainer(model, frame[:1].assign(angle=100.0))
    explainer.contrast_each(frame[:10])
    with pytest.raises(WhysoError, match="holds none of the values"):
        explainer.contrast(frame[:1].assign(angle=np.nan), ranges={"angle": (0, 9)})
