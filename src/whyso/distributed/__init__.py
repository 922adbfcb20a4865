"""Explains Dask and Spark data frames. Each function returns a lazy frame with one row for each input row."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from whyso.core.devices import Device
from whyso.core.errors import WhysoError
from whyso.dispatch.schema import infer_context_schema
from whyso.distributed.dask_frames import map_dask_frame
from whyso.distributed.spark_frames import map_spark_frame
from whyso.explainer import Explainer
from whyso.streaming import ChunkTask

__all__ = ["attribute", "contrast", "reason"]

FrameT = TypeVar("FrameT")


def attribute(
    why: Explainer, frame: FrameT, keep: Sequence[str] = (), *, device: Device | None = None, **options: object
) -> FrameT:
    """Compute the attribution of each row of a distributed data frame.

    Parameters
    ----------
    why : Explainer
        It is sent to each worker once, and uses one thread for each partition.
    frame : Dask or Spark data frame
        The rows to explain. Columns that the model does not read are ignored.
    keep : sequence of str, default ()
        Columns to copy to the result.
    device : {"auto", "cpu", "cuda"}, optional
        Replaces the explainer's device on the workers, so that the driver needs no GPU.
    **options
        The options of `Explainer.attribute`.

    Returns
    -------
    Dask or Spark data frame
        A lazy frame with one row for each row of `frame`. The `keep` columns are followed by
        a column for each player, `base` and `prediction`.

    Raises
    ------
    WhysoError
        If `frame` is not a Dask or Spark data frame, or lacks a `keep` column.

    Examples
    --------
    >>> distributed.attribute(why, frame, keep=["patient"]).compute()  # doctest: +SKIP
    """
    return _map_frame(why.replace_workers(1, False, device), frame, "attribute", keep, options)


def reason(why: Explainer, frame: FrameT, keep: Sequence[str] = (), **options: object) -> FrameT:
    """Find a sufficient reason for each row of a distributed data frame.

    Parameters
    ----------
    why : Explainer
        It is sent to each worker once, and uses one thread for each partition.
    frame : Dask or Spark data frame
        The rows to explain. Columns that the model does not read are ignored.
    keep : sequence of str, default ()
        Columns to copy to the result.
    **options
        The options of `Explainer.reason`.

    Returns
    -------
    Dask or Spark data frame
        A lazy frame with one row for each row of `frame`. The `keep` columns are followed by
        `prediction`, `size`, `players`, `conditions`, `holds_for` and `minimality`.

    Raises
    ------
    WhysoError
        If `frame` is not a Dask or Spark data frame, or lacks a `keep` column.

    Examples
    --------
    >>> distributed.reason(why, frame, keep=["patient"]).compute()  # doctest: +SKIP
    """
    return _map_frame(why, frame, "reason", keep, options)


def contrast(why: Explainer, frame: FrameT, keep: Sequence[str] = (), **options: object) -> FrameT:
    """Find a contrast for each row of a distributed data frame.

    Parameters
    ----------
    why : Explainer
        It is sent to each worker once, and uses one thread for each partition.
    frame : Dask or Spark data frame
        The rows to explain. Columns that the model does not read are ignored.
    keep : sequence of str, default ()
        Columns to copy to the result.
    **options
        The options of `Explainer.contrast`.

    Returns
    -------
    Dask or Spark data frame
        A lazy frame with one row for each row of `frame`. The `keep` columns are followed by
        the columns of `reason`, `found` and `outcome`.

    Raises
    ------
    WhysoError
        If `frame` is not a Dask or Spark data frame, or lacks a `keep` column.

    Examples
    --------
    >>> distributed.contrast(why, frame, keep=["patient"], frozen=["age"]).compute()  # doctest: +SKIP
    """
    return _map_frame(why, frame, "contrast", keep, options)


def _map_frame(
    explainer: Explainer, frame: FrameT, verb: str, keep: Sequence[str], options: Mapping[str, object]
) -> FrameT:
    library = type(frame).__module__.partition(".")[0]
    if library not in ("dask", "pyspark") or not hasattr(frame, "columns"):
        raise WhysoError(f"frame is a {type(frame).__name__}, and not a Dask or Spark data frame.")
    worker_explainer = explainer.replace_workers(threads=1, progress=False)  # the cluster gives each task one core
    context = worker_explainer.context
    expected = infer_context_schema(context, keep)
    outputs = context.find_known_outputs()
    model_width = context.model.columns.width if context.model.columns else None
    task = ChunkTask(worker_explainer, context, verb, expected, dict(options))
    result: FrameT
    if library == "dask":
        result = map_dask_frame(task, frame, outputs)
    else:
        result = map_spark_frame(task, frame, outputs, model_width)
    return result
