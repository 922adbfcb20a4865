"""Results are independent of the table type and column dtypes, and can be displayed and saved for all of them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet
from samples import create_catboost, create_lightgbm

import whyso
from whyso import Explainer, WhysoError, maskers

NUMERIC_COLUMNS = ["float32", "int8", "flag", "with_nan"]
CATEGORICAL_COLUMNS = ["text", "code"]
MODEL_COLUMNS = NUMERIC_COLUMNS + CATEGORICAL_COLUMNS


def generate_training_data(row_count=500):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame(
        {
            "float32": rng.normal(size=row_count).astype(np.float32),
            "int8": rng.integers(-5, 90, row_count).astype(np.int8),
            "flag": rng.random(row_count) < 0.4,
            "with_nan": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "text": pd.Categorical(rng.choice(list("uvwxy"), row_count)),
            "code": pd.Categorical(rng.choice([10, 20, 30], row_count)),
        }
    )
    y = frame["float32"] + frame["int8"] / 40 + 2 * frame["flag"] + frame["with_nan"].fillna(1)
    y = y + frame["text"].cat.codes % 2 + (frame["code"] == 20)
    return frame, y


X, Y = generate_training_data()
LABELS = Y.median() < Y
MODEL = create_lightgbm("Classifier", n_estimators=20).fit(X, LABELS)
# The index is unsorted and has duplicates.
ROWS = X[:8].set_axis([7, 7, 3, 9, 2, 2, 0, 1])
PLAIN_ROWS = ROWS.astype({"text": str, "code": int})
# Columns that the model does not use.
EXTRA_COLUMNS = {
    "timestamp": pd.date_range("2020", periods=8, tz="UTC"),
    "day": [datetime.date(2020, 1, day + 1) for day in range(8)],
    "key": 2**62 + np.arange(8),
    "note": ["a", None] * 4,
    "vector": list(np.eye(8)),
    "record": [{"a": 1, "tags": ["b"]}] * 8,
}


def convert_to_arrow_backed_frame(frame):
    arrow_backed_frame = pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype)
    return arrow_backed_frame.astype({"code": int})


def convert_to_categorical_polars(frame):
    return pl.from_pandas(frame).cast({"text": pl.Categorical})


def convert_in_two_chunks(frame, convert_to_arrow):
    return pa.concat_tables([convert_to_arrow(frame[:4]), convert_to_arrow(frame[4:])])


# Representations of ROWS. Polars exports strings to Arrow as view types.
TABLES = {
    "pandas nullable": ROWS.convert_dtypes(),
    "pandas Arrow-backed": PLAIN_ROWS.convert_dtypes(dtype_backend="pyarrow"),
    "pandas sparse": PLAIN_ROWS.astype({"int8": "Sparse[int8]", "flag": "Sparse[bool]", "with_nan": "Sparse"}),
    "pandas object": PLAIN_ROWS.astype({"text": object}),
    "polars": pl.from_pandas(PLAIN_ROWS).cast({"text": pl.Enum(list("yxwvu")), "int8": pl.Decimal(9, 2)}),
    "Arrow views": pa.table(pl.from_pandas(PLAIN_ROWS)),
}
TABLES_WITH_EXTRA_COLUMNS = {
    "pandas Arrow-backed, extra columns": convert_to_arrow_backed_frame(
        ROWS.assign(**EXTRA_COLUMNS, price=Decimal("1.50"))
    ),
    "pandas reversed, extra columns": ROWS.assign(**EXTRA_COLUMNS).iloc[:, ::-1],
    "polars, extra columns": convert_to_categorical_polars(PLAIN_ROWS.assign(**EXTRA_COLUMNS)),
    "Arrow views, extra columns": convert_in_two_chunks(
        PLAIN_ROWS.assign(**EXTRA_COLUMNS), lambda chunk: pa.table(convert_to_categorical_polars(chunk))
    ),
    "Arrow chunks, extra columns": convert_in_two_chunks(
        ROWS.assign(**EXTRA_COLUMNS), lambda chunk: pa.Table.from_pandas(chunk, preserve_index=False)
    ),
}
ALL_TABLES = TABLES | TABLES_WITH_EXTRA_COLUMNS


def convert_to_model_input(table):
    """Return `table` as a pandas frame with the columns and categories of the training data."""
    if isinstance(table, pa.Table) and "indices=uint" in str(table.schema):
        pytest.importorskip("pyarrow", "23")  # version 21 cannot convert such categories to pandas
    frame = table if isinstance(table, pd.DataFrame) else table.select(MODEL_COLUMNS).to_pandas()
    model_input = frame[NUMERIC_COLUMNS].astype(float)
    for name in CATEGORICAL_COLUMNS:
        model_input[name] = pd.Categorical(list(frame[name]), X[name].cat.categories)
    return model_input


def get_dtype_names(table):
    dtypes = table.schema.types if isinstance(table, pa.Table) else table.dtypes
    return [str(dtype) for dtype in dtypes]


def assert_witness_changes_prediction(contrast):
    assert MODEL.predict(convert_to_model_input(contrast.witness)) == contrast.outcome
    assert contrast.outcome != contrast.prediction


@pytest.mark.parametrize("table_name", ALL_TABLES)
def test_values_are_equal_and_can_be_displayed_and_saved(table_name, tmp_path):
    rows = ALL_TABLES[table_name]
    explainer = Explainer(MODEL, X[20:30])

    result = explainer.attribute(rows)
    assert_allclose(result[:, MODEL_COLUMNS].values, explainer.attribute(ROWS).values, atol=1e-12)
    assert len(result.describe()) == len(result.players)

    for path in (tmp_path / "saved.json", tmp_path / "saved.parquet"):
        result.save(path)
        assert repr(whyso.load(path)[3]) == repr(result[3])

    csv_path = tmp_path / "values.csv"
    explainer.stream_to([rows], csv_path, keep=result.players)
    assert_allclose(pd.read_csv(csv_path)["prediction"], MODEL.predict(ROWS, raw_score=True))


@pytest.mark.parametrize("table_name", ALL_TABLES)
def test_reasons_are_equal_and_witnesses_preserve_dtypes(table_name):
    rows = ALL_TABLES[table_name]
    explainer = Explainer(MODEL)

    actual_names = [set(reason.names) for reason in explainer.reason_each(rows)]
    expected_names = [set(reason.names) for reason in explainer.reason_each(ROWS)]
    assert actual_names == expected_names

    for contrast in explainer.contrast_each(rows):
        assert_witness_changes_prediction(contrast)
        assert get_dtype_names(contrast.witness) == get_dtype_names(rows)


@pytest.mark.parametrize("table_name", TABLES)
def test_function_receives_dtypes_of_input(table_name):
    rows = TABLES[table_name]
    background = X[20:24]

    def predict(batch):
        assert get_dtype_names(batch) == get_dtype_names(rows)
        return MODEL.predict(convert_to_model_input(batch), raw_score=True)

    result = Explainer(predict, background).attribute(rows)

    expected = Explainer(MODEL, background).attribute(ROWS)
    assert_allclose(result.values, expected.values, atol=1e-9)


@pytest.mark.parametrize("table_name", ["pandas object", "polars", "Arrow views"])
def test_black_box_booster_accepts_text_columns(table_name):
    rows = TABLES[table_name][:2]
    if table_name == "polars":
        rows = rows.cast({"int8": float})
    lightgbm_model = create_lightgbm(linear_tree=True)
    catboost_model = create_catboost(cat_features=["text", "code"], max_ctr_complexity=4, iterations=60)

    for model in (lightgbm_model, catboost_model):
        model.fit(X.astype({"code": int}), Y)
        result = Explainer(model, masker=maskers.Background(PLAIN_ROWS[2:4])).attribute(rows, method="kernel")
        expected = model.predict(ROWS[:2].astype({"code": int}))
        assert_allclose(result.prediction[:, 0], expected, atol=1e-6)


def test_parquet_file_with_view_types_is_streamed(tmp_path):
    rows = ALL_TABLES["Arrow views, extra columns"].drop_columns(["text", "record"])
    rows = rows.append_column("text", TABLES["Arrow views"]["text"])
    path = tmp_path / "rows.parquet"
    parquet.write_table(rows, path)

    (result,) = Explainer(MODEL).stream(path, keep=["note"])

    expected = Explainer(MODEL).attribute(ROWS)
    assert_allclose(result[:, MODEL_COLUMNS].values, expected.values, atol=1e-12)
    assert list(result[[2, 0]].to_frame()["note"]) == ["a", "a"]


def test_arrow_record_batches_are_streamed():
    explainer = Explainer(MODEL)
    record_batches = TABLES["Arrow views"].to_batches(max_chunksize=3)

    streamed_values = [result.values for result in explainer.stream(record_batches)]

    assert_allclose(np.concatenate(streamed_values), explainer.attribute(ROWS).values)


@pytest.mark.parametrize("dtype", [">f8", np.longdouble])
def test_big_endian_and_extended_floats_are_equivalent_to_float64(dtype, tmp_path):
    model = create_lightgbm("Classifier").fit(X.iloc[:, :2].to_numpy(float), LABELS)
    explainer = Explainer(model)
    rows = ROWS.iloc[:, :2].to_numpy(dtype)
    float64_rows = ROWS.iloc[:, :2].to_numpy(float)
    path = tmp_path / "saved.parquet"

    explainer.attribute(rows).save(path)

    assert_allclose(whyso.load(path).values, explainer.attribute(float64_rows).values)
    assert explainer.contrast(rows[:1]).names == explainer.contrast(float64_rows[:1]).names


def test_dicts_are_accepted_as_rows_or_columns():
    explainer = Explainer(MODEL)
    records = PLAIN_ROWS.to_dict("records")
    columns = PLAIN_ROWS.to_dict("list")

    for dict_rows, frame in ((records, ROWS), (columns, ROWS), (records[0], ROWS[:1])):
        assert_allclose(explainer.attribute(dict_rows).values, explainer.attribute(frame).values)
    assert_witness_changes_prediction(explainer.contrast(records[0]))


def test_inconsistent_or_empty_dicts_are_rejected():
    explainer = Explainer(MODEL)
    record = PLAIN_ROWS.to_dict("records")[0]
    records_with_different_keys = [record, {"int8": 1}]
    scalars_and_list = record | {"int8": [1, 2]}

    for invalid_rows in (records_with_different_keys, scalars_and_list, {}):
        with pytest.raises(WhysoError, match="dict"):
            explainer.attribute(invalid_rows)


@pytest.mark.parametrize(
    "dtype", ["int8", "Int8", "int8[pyarrow]", "Sparse[int8]", "Sparse[bool]", "boolean", "dictionary"]
)
def test_integer_column_is_promoted_for_fractional_background(dtype):
    if dtype == "dictionary":
        rows = pa.table({"x": pa.array([1]).dictionary_encode()})
    else:
        rows = pd.DataFrame({"x": [1]}, dtype=dtype)

    def predict(table):
        return np.asarray(table["x"]).astype(float)

    result = Explainer(predict, pd.DataFrame({"x": [0.25]})).attribute(rows)

    assert result.values.item() == 0.75


def test_boolean_column_is_promoted_but_enum_rejects_unknown_category():
    rows = pl.DataFrame({"flag": [True], "text": pl.Series(["u"], dtype=pl.Enum(["u"]))})

    explainer = Explainer(lambda table: table["flag"].cast(float).to_numpy(), masker=maskers.Constant(0.25))
    assert_allclose(explainer.attribute(rows).values.ravel(), [0.75, 0])

    background = pd.DataFrame({"flag": [False], "text": ["v"]})
    with pytest.raises(WhysoError, match="'text'"):
        Explainer(lambda table: np.zeros(len(table)), background).attribute(rows)
