"""The current code against the files, signatures and seeded results of the released version, in `tests/saved`."""

import dataclasses
import json
import shutil
from unittest import mock

import pytest
from numpy.testing import assert_allclose
from saved import files, seeded, signatures
from saved.freeze import DIRECTORY

import whyso
from whyso.core.registry import Registry, SavedClass
from whyso.storage import reader, registry, writer

FORMAT_1_DIRECTORY = DIRECTORY / "format-1"
EXPECTED_CONTENT = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text())
EXPECTED_RESULTS = json.loads((DIRECTORY / "seeded.json").read_text())
RELEASED_SIGNATURES = json.loads((DIRECTORY / "signatures.json").read_text())
RESULT_FILE_NAMES = [name for name in EXPECTED_CONTENT if name.endswith((".json", ".parquet"))]
LIBRARY_BY_OPTIONAL_MODULE = {"hmil": "torch", "llm": "transformers"}


def assert_contains(actual, expected, tolerance=0.0, location="$"):
    """Compare JSON values. `actual` may have additional keys, and floats may differ by `tolerance`."""
    if isinstance(expected, dict):
        for key, item in expected.items():
            assert key in actual, f"{location} has no key {key!r}"
            assert_contains(actual[key], item, tolerance, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, item in enumerate(expected):
            assert_contains(actual[index], item, tolerance, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=location)
    else:
        assert actual == expected, location


def require_frozen_random_streams():
    if seeded.get_random_stream_sample() != EXPECTED_RESULTS["random stream"]:
        pytest.skip("this version of NumPy has different random streams")


def collect_tags(value):
    """Return the type tags, which are stored under the key "$", in the JSON `value` and its descendants."""
    tags = set()
    if isinstance(value, dict):
        if "$" in value:
            tags.add(value["$"])
        tags |= collect_tags(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            tags |= collect_tags(item)
    return tags


def list_constructor_fields(cls):
    """Return the field names that the named tuple or dataclass `cls` takes as arguments."""
    if issubclass(cls, tuple):
        return cls._fields
    return [field.name for field in dataclasses.fields(cls) if field.init]


def get_optional_module(path):
    """Return the optional module that the dotted `path` starts with, or "" if there is none."""
    prefix = path.partition(".")[0]
    return prefix if prefix in LIBRARY_BY_OPTIONAL_MODULE else ""


def find_signature_problems(path, released_signature):
    if not signatures.has_attribute(path):
        return ["it does not exist"]
    if not released_signature:
        return []
    return signatures.find_incompatibilities(signatures.resolve_path(path), released_signature)


@pytest.mark.parametrize("file_name", RESULT_FILE_NAMES)
def test_format_1_file_has_its_recorded_content(file_name):
    if file_name == "tensor.json":
        pytest.importorskip("torch")
    if file_name.removesuffix(".json") in files.MASKER_NAMES:
        require_frozen_random_streams()

    content = files.describe_file(FORMAT_1_DIRECTORY / file_name)

    assert_contains(content, EXPECTED_CONTENT[file_name], tolerance=1e-9)


@pytest.mark.parametrize("file_name", RESULT_FILE_NAMES)
def test_saving_a_format_1_file_again_preserves_every_field(file_name, tmp_path):
    if file_name == "tensor.json":
        pytest.importorskip("torch")
    if file_name in ("pandas.json", "configuration.json"):
        pytest.importorskip("pandas", "3")  # earlier versions have no "str" dtype
    original_path = FORMAT_1_DIRECTORY / file_name
    copy_path = tmp_path / "copy.json"
    # Each Parquet file has a JSON counterpart with the same result.
    expected = json.loads(original_path.with_suffix(".json").read_text())

    whyso.load(original_path).save(copy_path)

    actual = json.loads(copy_path.read_text())
    assert actual["kind"] == expected["kind"]
    assert_contains(actual["content"], expected["content"])


def test_every_tag_occurs_in_a_frozen_file():
    documents = [json.loads(path.read_text()) for path in DIRECTORY.glob("format-*/*.json")]
    readable_tags = {*registry.RESULT_FILE.classes, *reader._DECODERS, "array"}

    assert collect_tags(documents) == readable_tags


@pytest.mark.parametrize("tag", registry.RESULT_FILE.classes)
def test_registry_lists_every_field_of_a_saved_class(tag):
    saved_class = registry.RESULT_FILE.classes[tag]
    cls = saved_class.import_class()

    assert set(saved_class.attributes.values()) == set(list_constructor_fields(cls))
    assert registry.RESULT_FILE.find_tag(cls) == tag


def test_renamed_class_and_attribute_keep_their_saved_names(monkeypatch):
    saved_class = SavedClass("results.conditions:Interval", fields="start high", renamed={"start": "low"})
    renaming_registry = Registry({"Span": saved_class})
    monkeypatch.setattr(reader, "RESULT_FILE", renaming_registry)
    monkeypatch.setattr(writer, "RESULT_FILE", renaming_registry)
    document = {"$": "Span", "start": 1.0, "high": 2.0}

    interval = reader.Reader().deserialize_value(document)

    assert interval.low == 1.0
    assert interval.high == 2.0
    assert writer.Writer().serialize_value(interval) == document


@pytest.mark.parametrize("file_name", ["classifier.npz", "regressor.npz"])
def test_format_1_hmil_model_predicts_as_recorded(file_name, tmp_path):
    pytest.importorskip("torch")
    from saved import models

    original_path = FORMAT_1_DIRECTORY / file_name
    copy_path = tmp_path / file_name

    whyso.load(original_path).save(copy_path)

    for path in (original_path, copy_path):
        assert_contains(models.predict_documents(path), EXPECTED_CONTENT[file_name], tolerance=1e-9)


def test_format_1_archive_is_replayed_without_model_calls(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from saved import models

    network, tokenizer = models.build_language_model()
    network.register_forward_pre_hook(lambda *arguments: pytest.fail("The network was called."))
    archive_path = shutil.copy(FORMAT_1_DIRECTORY / "archive.db", tmp_path)

    with mock.patch(models.COMPLETION_METHOD, side_effect=AssertionError("The server was called.")):
        values = models.attribute_prompt(archive_path, network, tokenizer)

    assert_contains(values, EXPECTED_CONTENT["archive.db"], tolerance=1e-9)


@pytest.mark.parametrize("module_name", ["", "hmil", "llm"])
def test_signatures_accept_every_documented_call(module_name):
    if module_name:
        pytest.importorskip(LIBRARY_BY_OPTIONAL_MODULE[module_name])
    paths = [path for path in RELEASED_SIGNATURES if get_optional_module(path) == module_name]
    assert paths

    problems_by_path = {}
    for path in paths:
        problems = find_signature_problems(path, RELEASED_SIGNATURES[path])
        if problems:
            problems_by_path[path] = problems

    assert not problems_by_path


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda X, method="auto", *, y=None, **options: None, True),
        (lambda X, method="auto", order=2, *, y=None, timeout=None, device="auto": None, True),
        (lambda X=None, method="auto", y=None, timeout=None: None, True),
        (lambda rows, method="auto", *, y=None, **options: None, False),
        (lambda X, order=2, method="auto", *, y=None, **options: None, False),
        (lambda X, *, method="auto", y=None, **options: None, False),
        (lambda X, /, method="auto", *, y=None, **options: None, False),
        (lambda X, method="exact", *, y=None, **options: None, False),
        (lambda X, method="auto", *, y, **options: None, False),
        (lambda X, method="auto", *, order, y=None, **options: None, False),
        (lambda X, method="auto", *, y=None: None, False),
    ],
)
def test_signature_check_accepts_only_compatible_changes(function, is_compatible):
    def released_function(X, method="auto", *, y=None, **options):
        pass

    released_signature = signatures.describe_signature(
        released_function, documented_words={"X", "method", "y"}, variadic_keywords="timeout"
    )

    incompatibilities = signatures.find_incompatibilities(function, released_signature)

    assert (not incompatibilities) == is_compatible


@pytest.mark.parametrize("call_name", seeded.CALLS)
def test_seeded_result_is_unchanged(call_name):
    """After an intended change, run `python -m saved.freeze seeded NAME` in `tests/`."""
    if call_name.startswith("network"):
        pytest.importorskip("torch")
    if call_name in seeded.RANDOM_CALLS:
        require_frozen_random_streams()

    result = seeded.CALLS[call_name]()

    assert_contains(seeded.summarize_result(result), EXPECTED_RESULTS[call_name], tolerance=1e-8)
