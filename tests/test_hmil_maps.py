"""`hmil.Map`, for objects whose keys are identifiers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from whyso import Explainer, WhysoError
from whyso.pruning import MaskView

pytest.importorskip("torch")
from whyso import hmil


def create_articles():
    return [
        {
            "metadata": {"title": "A title", "year": 2000 + index},
            "references": {
                f"BIBREF{number}": {"title": "Another", "authors": [{"last": "Name"}], "ids": {"DOI": ["10.1"]}}
                for number in range(5 + 7 * index)
            },
        }
        for index in range(16)
    ]


def create_accounts(count, seed):
    """Return documents with unique keys. The label depends on the prefix of a key together with its value."""
    rng = np.random.default_rng(seed)
    documents = []
    for _ in range(count):
        kinds = rng.choice(["refund", "sale"], 2)
        orders = {f"{kind}-{rng.integers(10**9):x}": [str(rng.choice(["open", "paid"]))] for kind in kinds}
        documents.append({"orders": orders})
    labels = [
        any(key.startswith("refund") and value == ["open"] for key, value in document["orders"].items())
        for document in documents
    ]
    return documents, labels


@pytest.fixture(scope="module")
def model():
    return hmil.fit(*create_accounts(600, seed=0), epochs=20)


def test_numbered_keys_share_one_path():
    schema = hmil.Schema(iter(create_articles()))
    assert schema.get_extractors()["references"] == hmil.Map()
    assert schema.get_extractors()["references[*].ids"] == hmil.Object()
    assert "references: 16 objects, 5 to 110 fields -> Map" in repr(schema)
    assert len(repr(schema).splitlines()) == 13


@pytest.mark.parametrize("extractors", [{"references": hmil.Object()}, {"references.BIBREF0.title": None}])
def test_an_override_of_the_object_or_a_field_prevents_the_suggestion(extractors):
    assert "references.BIBREF9.title" in hmil.Schema(create_articles(), extractors).get_extractors()


@pytest.mark.parametrize(
    ("create_object", "expected"),
    [
        (lambda index: {f"layer{number}": {"size": 1} for number in range(12)}, hmil.Object()),
        (lambda index: {f"f{number}": 1.5 for number in range(50 + index % 50)}, hmil.Object()),
        (lambda index: {f"code{index % 40}": 1.5}, hmil.Object()),
        (lambda index: {f"user{index}": 1.5}, hmil.Map()),
    ],
    ids=["fixed containers", "optional numbers", "frequent sparse keys", "unique keys"],
)
def test_only_identifiers_are_suggested_as_a_map(create_object, expected):
    documents = [{"data": create_object(index)} for index in range(200)]
    assert hmil.Schema(documents).get_extractors()["data"] == expected


def test_nested_maps_and_overrides_inside_them():
    documents = [{"a": {f"u{index}": {"b": {f"v{index}": {"n": 1, "id": 2}}}}} for index in range(50)]
    paths = list(hmil.Schema(documents, {"a[*].b[*].id": None}).get_extractors())
    assert paths == ["a", "a[*]", "a[*].b", "a[*].b[*]", "a[*].b[*].n"]


def test_model_reads_unseen_keys_with_their_values(model):
    documents, labels = create_accounts(200, seed=1)
    assert (model.predict(documents) == labels).mean() > 0.95
    assert repr(model) == "hmil.Model(4 schema nodes, 2 classes)"
    document = {"orders": {"sale-77aa01": ["open"], "refund-90bc12": ["open"], "refund-1f00e3": ["paid"]}}
    assert Explainer(model).reason(document).pruned == {"orders": {"refund-90bc12": ["open"]}}


def test_masked_pass_equals_the_model_on_pruned_documents(model):
    document = {"orders": {"sale-1": ["open", "paid"], "refund-2": ["open"], "null": None, "number": 3}}
    view = MaskView(document)
    masks = np.random.default_rng(0).random((40, len(view))) < 0.8
    expected = model.predict_proba(view.render_inputs(masks))
    assert_allclose(model.masked(document)(masks), expected, atol=1e-12)
    assert_allclose(model.masked(document)(masks.astype(float)), expected, atol=1e-12)


def test_saved_model_predicts_the_same(model, tmp_path):
    documents, _ = create_accounts(10, seed=2)
    model.save(tmp_path / "model.npz")
    assert_allclose(hmil.load(tmp_path / "model.npz").predict_proba(documents), model.predict_proba(documents))


def test_a_map_at_the_root_does_not_read_the_label(tmp_path):
    documents = [{"a": "x", "label": "yes"}, {"b": "y", "label": "no"}]
    model = hmil.fit(documents, "label", extractors={"": hmil.Map(key_size=16)}, epochs=1)
    model.save(tmp_path / "model.npz")
    expected = model.predict_proba([{"a": "x"}, {"b": "y"}])
    for candidate in (model, hmil.load(tmp_path / "model.npz")):
        assert_allclose(candidate.predict_proba(documents), expected)


def test_invalid_maps_are_errors():
    with pytest.raises(WhysoError, match="key_size must be an integer"):
        hmil.Map(0)
    with pytest.raises(WhysoError, match="Map for 'a', but no document has an object"):
        hmil.Schema([{"a": [1]}], {"a": hmil.Map()})
    cyclic_document = {}
    cyclic_document["self"] = cyclic_document
    with pytest.raises(WhysoError, match="levels deep"):
        hmil.Schema([cyclic_document])
