"""Files and iterables that are explained in chunks, against one call on the whole table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from batch_samples import CLASSIFIER, FEATURES, KEYED_ROWS, WIDE_ROWS, create_sampling_explainer
from numpy.testing import assert_allclose, assert_array_equal

from whyso import Explainer, WhysoError
from whyso.io import reading


def stack_values(results):
    return np.vstack([result.values for result in results])


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_chunked_file_matches_single_call(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 500)
    explainer = Explainer(CLASSIFIER)
    input_path = tmp_path / f"rows{suffix}"
    output_path = tmp_path / "out.parquet"
    rows = KEYED_ROWS.astype({"key": "Int64"})
    rows.loc[rows.index[-1], "key"] = pd.NA  # only the last chunk has a missing key
    if suffix == ".parquet":
        rows.to_parquet(input_path, row_group_size=150)
    else:
        rows.to_csv(input_path, index=False)
    expected_attribution = explainer.attribute(FEATURES)

    chunks = list(explainer.stream(input_path))
    assert len(chunks) > 2
    assert_array_equal(stack_values(chunks), expected_attribution.values)

    explainer.stream_to(input_path, output_path, keep=["key"])
    output = pd.read_parquet(output_path, dtype_backend="pyarrow")
    assert [int(key) for key in output["key"][:-1]] == KEYED_ROWS["key"][:-1].tolist()
    assert output["key"].isna().iloc[-1]
    assert_array_equal(output.iloc[:, 1:].astype(float), expected_attribution.to_frame())

    explainer.stream_to(input_path, output_path, "contrast", frozen=["age", "net.pay"])
    output = pd.read_parquet(output_path)
    expected_columns = explainer.contrast_each(FEATURES, frozen=["age", "net.pay"]).to_columns()
    for name in ("row", "conditions", "outcome"):
        assert_array_equal(output[name], expected_columns[name])

    explainer.stream_to(input_path, output_path, "interactions")
    output = pd.read_parquet(output_path)
    assert output.to_dict("list") == explainer.interactions(FEATURES).to_frame().to_dict("list")

    with pytest.raises(WhysoError, match="one of the inputs"):
        explainer.stream_to(input_path, input_path)


def test_partitioned_directories_and_feather_file_match_single_call(tmp_path):
    explainer = Explainer(CLASSIFIER)
    pandas_directory = tmp_path / "rows"
    polars_directory = tmp_path / "polars"
    feather_path = tmp_path / "rows.feather"
    output_path = tmp_path / "out.parquet"
    KEYED_ROWS.to_parquet(pandas_directory, partition_cols=["town"])
    (pandas_directory / "_SUCCESS").touch()
    pl.from_pandas(KEYED_ROWS).write_parquet(polars_directory, partition_by="town")
    pl.from_pandas(KEYED_ROWS).write_ipc(feather_path)
    expected_values = explainer.attribute(FEATURES).values[..., 0]

    for input_path in (pandas_directory, polars_directory, feather_path):
        explainer.stream_to(input_path, output_path, keep=["key"])
        output = pd.read_parquet(output_path).sort_values("key")
        assert_array_equal(output["key"], KEYED_ROWS["key"])
        assert_array_equal(output[FEATURES.columns], expected_values)

    with pytest.raises(WhysoError, match="in the directory that is read"):
        explainer.stream_to(pandas_directory, pandas_directory / "out.parquet")

    KEYED_ROWS.drop(columns=["town", "net.pay"]).to_parquet(pandas_directory / "more.parquet")
    with pytest.raises(WhysoError, match=r"more\.parquet.* has 'net\.pay'"):
        list(explainer.stream(pandas_directory))


def test_values_do_not_depend_on_frame_size():
    large_frame = pd.concat([FEATURES] * 12, ignore_index=True).astype({"age": "Int64"})
    large_frame.loc[::5, "age"] = None
    explainer = Explainer(CLASSIFIER, threads=1)
    row_count = len(FEATURES)

    for table in (large_frame, pl.from_pandas(large_frame)):
        actual = explainer.attribute(table).values[:row_count]
        assert_array_equal(actual, explainer.attribute(table[:row_count]).values)


def test_method_is_selected_once_for_all_chunks():
    chunks = iter([WIDE_ROWS[:1], WIDE_ROWS[1:12], WIDE_ROWS[12:12], WIDE_ROWS[12:]])
    results = create_sampling_explainer().stream(chunks, budget=400)
    expected = create_sampling_explainer().attribute(WIDE_ROWS, budget=400)
    assert_array_equal(stack_values(results), expected.values)


def test_chunks_with_different_column_orders_are_aligned_in_output(tmp_path):
    explainer = Explainer(CLASSIFIER)
    output_path = tmp_path / "out.csv"
    explainer.stream_to([FEATURES[:2], FEATURES.iloc[2:4, ::-1]], output_path)
    assert_allclose(pd.read_csv(output_path), explainer.attribute(FEATURES[:4]).to_frame(), atol=1e-12)
