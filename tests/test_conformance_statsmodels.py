"""Fitted statsmodels results pass the conformance checks."""

import numpy as np
import pytest
from conformance import BINARY, MULTICLASS, POSITIVE, SCORES, Case, X, check_conformance
from numpy.testing import assert_allclose
from scipy.special import expit

from whyso import Explainer

# The class labels of each model, or None for a regression.
CLASS_LABELS = {
    "logit formula": [0, 1],
    "probit": [0, 1],
    "binomial": [0, 1],
    "multinomial": [0, 2, 4],
    "ordered": [0, 2, 4],
    "binomial labels": ["flag[True]", "flag[False]"],
    "multinomial labels": ["x", "y", "z"],
    "fractional": None,
    "least squares": None,
    "poisson formula": None,
}


def fit_model(name):
    sm = pytest.importorskip("statsmodels.api")
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    data = X.assign(binary=BINARY, label=np.array(["x", "y", "z"])[MULTICLASS], number=POSITIVE)
    binomial = sm.families.Binomial()
    factories = {
        "logit formula": lambda: sm.formula.logit("binary ~ a + b * c", data).fit(disp=0),
        "probit": lambda: sm.Probit(BINARY, X).fit(disp=0),
        "binomial": lambda: sm.GLM(BINARY, X, family=binomial).fit(),
        "binomial labels": lambda: sm.formula.glm("flag ~ a", data.assign(flag=BINARY > 0), family=binomial).fit(),
        "multinomial": lambda: sm.MNLogit(2 * MULTICLASS, X).fit(disp=0),
        "multinomial labels": lambda: sm.MNLogit(data["label"], X).fit(disp=0),
        "ordered": lambda: OrderedModel(2 * MULTICLASS, X).fit(method="bfgs", disp=0),
        "fractional": lambda: sm.GLM(expit(SCORES), X, family=binomial).fit(),
        "least squares": lambda: sm.OLS(expit(SCORES), X).fit(),
        "poisson formula": lambda: sm.formula.poisson("number ~ a + np.log(b)", data).fit(disp=0),
    }
    return factories[name]()


@pytest.mark.parametrize("name", CLASS_LABELS)
def test_statsmodels_result_conforms(name):
    model = fit_model(name)
    class_labels = CLASS_LABELS[name]
    is_classifier = class_labels is not None

    def predict(rows):
        outputs = np.asarray(model.predict(rows))
        if not is_classifier:
            return outputs
        class_indices = outputs.argmax(axis=1) if outputs.ndim == 2 else (outputs > 0.5).astype(int)
        return np.array(class_labels)[class_indices]

    for source in (model, model.predict):
        check_conformance(Case(source, is_classifier, predict=predict))
    if is_classifier:
        result = Explainer(model, X[:3], output="probability").attribute(X[:2])
        assert_allclose(result.prediction, np.reshape(model.predict(X[:2]), (2, -1)))
