"""Training, masking, explaining and saving `whyso.hmil` models of JSON documents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from visit_documents import RISKY_DOCUMENTS, TEST_DOCUMENTS, TEST_LABELS, TRAINING_DOCUMENTS, TRAINING_LABELS

torch = pytest.importorskip("torch")

from whyso import Explainer, WhysoError, hmil, maskers  # noqa: E402
from whyso.data.documents import Document  # noqa: E402
from whyso.methods import Search  # noqa: E402

OUT_OF_SCHEMA_DOCUMENT = {"new": {"a": [1]}, "events": [None, {"kind": "new", "ms": "text"}, 5]}
MIXED_TYPE_DOCUMENTS = [
    {"id": 0, "tags": [], "size": "0", "x": {"p": 1, "q": 2}},
    {"id": 1, "tags": ["a"], "size": 1, "x": {"p": 1, "q": 2}},
    {"id": 2, "tags": ["a", "b"], "size": "2", "x": {"p": 1, "q": 2}},
    {"id": 3, "tags": [], "size": 3, "x": {"p": 1, "q": 2}},
]


@pytest.fixture(scope="module")
def classifier():
    return hmil.fit(TRAINING_DOCUMENTS, TRAINING_LABELS)


def is_failed_login(pruned_event):
    return pruned_event.get("kind") == "login" and pruned_event.get("ok") is False


def compute_total_duration(document):
    return sum(event["ms"] for event in document["events"])


def test_classifier_learns_a_conjunction_of_two_fields_of_one_item(classifier):
    accuracy = np.mean(classifier.predict(TEST_DOCUMENTS) == TEST_LABELS)
    assert accuracy >= 0.97

    for method in ("auto", Search("scores", "gradient")):
        reasons = Explainer(classifier).reason_each(RISKY_DOCUMENTS, method=method, rel_tol=0.7)
        kept_events = [event for reason in reasons for event in reason.pruned["events"]]
        failed_login_fraction = np.mean([is_failed_login(event) for event in kept_events])
        assert failed_login_fraction > 0.8


def test_regressor_on_few_documents_is_reproducible_accurate_and_explainable():
    documents = TRAINING_DOCUMENTS[:120]
    targets = [compute_total_duration(document) for document in documents]
    global_rng_state = torch.random.get_rng_state()

    regressor = hmil.fit(documents, targets, seed=3)
    refitted_regressor = hmil.fit(documents, targets, seed=3)

    assert torch.equal(torch.random.get_rng_state(), global_rng_state)
    predictions = regressor.predict(TEST_DOCUMENTS)
    assert_array_equal(refitted_regressor.predict(TEST_DOCUMENTS), predictions)

    test_targets = [compute_total_duration(document) for document in TEST_DOCUMENTS]
    assert np.corrcoef(predictions, test_targets)[0, 1] > 0.9

    reason = Explainer(regressor).reason(RISKY_DOCUMENTS[0], interval=0.2)
    pruned_prediction = regressor.predict([reason.pruned])[0]
    assert abs(pruned_prediction - reason.prediction) <= 0.2


def test_masked_forward_pass_matches_predictions_on_pruned_documents(classifier):
    for document in [*TEST_DOCUMENTS[:12], OUT_OF_SCHEMA_DOCUMENT, {}]:
        parsed_document = Document(document)
        masks = np.random.default_rng(0).random((30, len(parsed_document))) < 0.8
        reachable_masks = parsed_document.nesting.find_reachable(masks)
        predict_masked = classifier.masked(document)

        actual = predict_masked(masks)

        for use_nulls in (False, True):
            pruned_documents = parsed_document.build_pruned_copies(reachable_masks, use_nulls)
            assert_allclose(actual, classifier.predict_proba(pruned_documents), atol=1e-12)
        assert_allclose(predict_masked(masks.astype(float)), actual, atol=1e-12)


def test_soft_mask_gradients_match_finite_differences(classifier):
    predict_masked = classifier.masked(RISKY_DOCUMENTS[0])
    part_count = len(predict_masked.document)
    uniform_samples = torch.rand(2, part_count, dtype=torch.float64, generator=torch.manual_seed(0))
    soft_masks = 0.5 + uniform_samples / 2

    assert torch.autograd.gradcheck(predict_masked, soft_masks.requires_grad_())


def test_values_match_those_of_the_black_box_function(classifier):
    # The lambda prevents whyso from recognizing the model behind the bound method.
    black_box_explainer = Explainer(lambda documents: classifier.predict_proba(documents))
    expected = black_box_explainer.attribute(RISKY_DOCUMENTS[0])

    actual = Explainer(classifier).attribute(RISKY_DOCUMENTS[0])

    assert_allclose(actual.values, expected.values, atol=1e-12)


def test_masker_of_depth_one_attributes_to_top_level_fields(classifier):
    result = Explainer(classifier, masker=maskers.Json(depth=1)).attribute(RISKY_DOCUMENTS[0])

    assert result.top(1)[0].player == "events"


def test_schema_repr_shows_statistics_and_overridden_extractors():
    overrides = {"id": None, "size": hmil.Number(), "x": hmil.Object(["q"]), "tags[*]": hmil.NGram()}

    schema = hmil.Schema(MIXED_TYPE_DOCUMENTS, overrides)

    assert repr(schema).splitlines() == [
        "documents: 4 objects, 4 fields",
        "  tags: 4 arrays, 0 to 2 items",
        "    [*]: 3 strings, 2 distinct -> NGram",
        "  size: 2 strings, 2 distinct -> Number",
        "  size: 2 numbers, 2 distinct -> Number",
        "  x: 4 objects, 2 fields",
        "    q: 4 numbers, 1 distinct -> Number",
    ]


def test_schema_treats_few_distinct_strings_as_categories():
    extractors = hmil.Schema(MIXED_TYPE_DOCUMENTS).get_extractors()

    assert extractors["tags[*]"] == hmil.Category(["a", "b"])


def test_schema_rejects_an_override_of_an_unknown_path():
    with pytest.raises(WhysoError, match="No document has 'tag'"):
        hmil.Schema(MIXED_TYPE_DOCUMENTS, {"tag": None})


def test_loaded_model_has_the_same_probabilities_and_classes(classifier, tmp_path):
    path = tmp_path / "model.npz"
    classifier.save(path)

    loaded_classifier = hmil.load(path)

    assert_array_equal(loaded_classifier.predict_proba(TEST_DOCUMENTS), classifier.predict_proba(TEST_DOCUMENTS))
    assert loaded_classifier.classes_.tolist() == ["fine", "risky"]


def test_truncated_model_file_is_rejected(classifier, tmp_path):
    path = tmp_path / "model.npz"
    classifier.save(path)
    path.write_bytes(path.read_bytes()[:900])

    with pytest.raises(WhysoError, match="Cannot read"):
        hmil.load(path)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1], "1 labels for 2"), ([1, 1], "nothing to learn"), ([1, None], "Document 1"), ("y", "key 'y'")],
)
def test_invalid_labels_are_rejected(labels, message):
    with pytest.raises(WhysoError, match=message):
        hmil.fit(TEST_DOCUMENTS[:2], labels)
