"""Dask and Spark data frames, against one local call."""

import os
import shutil
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from batch_samples import CLASSIFIER, FEATURES, KEYED_ROWS, WIDE_ROWS, create_sampling_explainer
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.linear_model import Ridge

from whyso import Explainer, WhysoError, distributed


def assert_matches_local_results(run_on_cluster):
    """`run_on_cluster(function, explainer, rows, **options)` returns the result as a pandas frame."""
    explainer = Explainer(CLASSIFIER)

    actual = run_on_cluster(distributed.attribute, explainer, KEYED_ROWS, keep=["key", "age"])
    assert list(actual)[:2] == ["key", "age (id)"]
    assert actual["key"].tolist() == KEYED_ROWS["key"].tolist()
    assert_frame_equal(actual.iloc[:, 2:], explainer.attribute(FEATURES).to_frame(), check_exact=True)

    actual = run_on_cluster(distributed.contrast, explainer, KEYED_ROWS[:40], keep=["key"])
    contrasts = explainer.contrast_each(FEATURES[:40])
    assert actual["prediction"].tolist() == [contrast.prediction for contrast in contrasts]
    assert actual["players"].tolist() == ["; ".join(contrast.names) for contrast in contrasts]

    wide_rows = WIDE_ROWS.assign(key=range(len(WIDE_ROWS)))
    actual = run_on_cluster(distributed.attribute, create_sampling_explainer(), wide_rows, keep=["key"], budget=400)
    expected = create_sampling_explainer().attribute(WIDE_ROWS, budget=400).to_frame()
    assert_allclose(actual.iloc[:, 1:], expected, rtol=0, atol=1e-12)


@pytest.fixture(scope="module")
def dask_client():
    dask_distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask_distributed.LocalCluster(**options, silence_logs=50) as cluster,
        dask_distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("partition_count", [1, 7])
def test_dask_matches_local_results(dask_client, partition_count):
    import dask.dataframe as dd

    def run_on_dask(function, explainer, rows, **options):
        lazy_result = function(explainer, dd.from_pandas(rows, partition_count), **options)
        assert isinstance(lazy_result, dd.DataFrame)
        return lazy_result.compute()

    assert_matches_local_results(run_on_dask)
    empty_frame = dd.from_pandas(KEYED_ROWS, partition_count).query("age < 0")
    assert distributed.reason(Explainer(CLASSIFIER), empty_frame).compute().shape == (0, 6)


@pytest.mark.xdist_group("cluster")
def test_dask_recovers_from_killed_worker_and_unpickles_model_once_per_worker(dask_client, tmp_path):
    import dask.dataframe as dd

    process_log_path = tmp_path / "process_ids"
    crash_marker_path = tmp_path / "crashed"

    class CrashingModel:
        """Logs the id of each process that unpickles it, and kills the first process that evaluates row 200."""

        def __getstate__(self):
            return "state"  # without a state, pickle does not call __setstate__

        def __setstate__(self, state):
            with process_log_path.open("a") as file:
                print(os.getpid(), file=file)

        def __call__(self, rows):
            if (rows["x"] == 200).any() and not crash_marker_path.exists():
                crash_marker_path.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return 3.0 * rows["x"]

    rows = pd.DataFrame({"x": np.arange(300.0)})
    explainer = Explainer(CrashingModel(), rows[:1])

    result = distributed.attribute(explainer, dd.from_pandas(rows, 20)).compute()

    assert crash_marker_path.exists()
    assert result["x"].tolist() == (3 * rows["x"]).tolist()
    process_ids = process_log_path.read_text().split()
    assert len(process_ids) == len(set(process_ids))
    assert len(process_ids) <= 4


def convert_categories_to_strings(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), str))


def assert_spark_vectors_are_expanded(spark):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.linalg import Vectors

    rows = WIDE_ROWS.iloc[:6, :3].set_axis(["a", "b", "c"], axis=1)
    y = rows["a"] - 2 * rows["c"]

    # An assembled vector has column names in its metadata, here in another order than the model's.
    frame_explainer = Explainer(Ridge().fit(rows, y), rows)
    assembler = VectorAssembler(inputCols=["c", "a", "b"], outputCol="features")
    spark_frame = spark.createDataFrame(rows.assign(label=1.0))
    assembled_frame = assembler.transform(spark_frame).select("label", "a", "features")
    actual = distributed.attribute(frame_explainer, assembled_frame, keep=["a", "features"]).toPandas()
    assert [vector[1] for vector in actual.pop("features")] == rows["a"].tolist()
    assert actual.pop("a (id)").tolist() == rows["a"].tolist()
    assert_frame_equal(actual, frame_explainer.attribute(rows).to_frame(), check_like=True)

    matrix = rows.to_numpy()
    matrix_explainer = Explainer(Ridge().fit(matrix, y), matrix)
    sparse_frame = spark.createDataFrame([(1.0, Vectors.sparse(3, {2: 4.0}))], ["label", "my.vector"])
    actual = distributed.attribute(matrix_explainer, sparse_frame).toPandas()
    assert_frame_equal(actual, matrix_explainer.attribute([[0.0, 0.0, 4.0]]).to_frame())


def assert_spark_stream_is_explained(spark, input_directory):
    rows = convert_categories_to_strings(KEYED_ROWS[:5])
    rows.to_parquet(input_directory / "part.parquet")
    schema = spark.createDataFrame(rows).schema
    input_stream = spark.readStream.schema(schema).parquet(str(input_directory))

    output_stream = distributed.attribute(Explainer(CLASSIFIER), input_stream)
    query = output_stream.writeStream.format("memory").queryName("explained").trigger(availableNow=True).start()
    query.awaitTermination()

    expected = Explainer(CLASSIFIER).attribute(FEATURES[:5]).to_frame()
    assert_frame_equal(spark.table("explained").toPandas(), expected)


def test_spark_matches_local_results(monkeypatch, tmp_path):
    """All checks share one Spark session, which is slow to start."""
    spark_sql = pytest.importorskip("pyspark.sql")
    if not shutil.which("java"):
        pytest.skip("Java is not installed")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    builder = (
        spark_sql.SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.host", "127.0.0.1")
    )

    with builder.getOrCreate() as spark:

        def run_on_spark(function, explainer, rows, **options):
            spark_frame = spark.createDataFrame(convert_categories_to_strings(rows)).repartition(5)
            result = function(explainer, spark_frame, **options).toPandas()
            return result.sort_values("key", ignore_index=True)

        assert_matches_local_results(run_on_spark)
        assert_spark_vectors_are_expanded(spark)
        assert_spark_stream_is_explained(spark, tmp_path)


def test_local_frame_raises():
    with pytest.raises(WhysoError, match="not a Dask or Spark data frame"):
        distributed.attribute(Explainer(CLASSIFIER), FEATURES)
