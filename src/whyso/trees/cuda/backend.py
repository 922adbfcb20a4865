"""Runs a job on a CUDA device, a chunk of rows at a time.

Each chunk has a thread and a stream, so that the encoding and the transfers of some overlap with the kernels of others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from whyso.core.arrays import Floats, allocate_zeros, split_range
from whyso.core.workers import Workers
from whyso.data.tables import DeviceTable, Table
from whyso.trees.backend import ResultLayout, TreeJob
from whyso.trees.cuda.blocks import Chunk, clear_sums, store_results
from whyso.trees.cuda.jit import CudaArray, launch_kernel, upload_array
from whyso.trees.cuda.routines import compute_scales, prepare_routines
from whyso.trees.cuda.sources import create_source
from whyso.trees.cuda.workspace import MAX_WORKSPACES, POOLED_SIZE, Workspace, WorkspaceSize, borrow_workspace
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.blocks import BLOCK_SIZE

_MAX_CHUNK_STEPS = 1 << 35  # rows times splits: a fraction of a second, for the progress bar and Ctrl-C
_MIN_THREADS = 2  # one mostly waits for the device, so even `threads=1` gains from a second


@dataclass(frozen=True)
class CudaBackend:
    """The `TreeBackend` of one CUDA device."""

    device_index: int

    @classmethod
    def for_table(cls, table: Table) -> "CudaBackend":
        """Return the backend of the device that holds `table`, or else of the current device."""
        if isinstance(table, DeviceTable):
            _, device_index = table.array.__dlpack_device__()
            return cls(device_index)
        return cls(int(cuda.gpus.current.id))

    def prepare_kernel(self, job: TreeJob) -> "CudaKernel":
        """Copy the job's trees and tables to the device."""
        with cuda.gpus[self.device_index]:
            return CudaKernel(job, self.device_index)


class _CellSources(NamedTuple):
    """For each cell of a result's row, a target and its factor. The factor is 0 for a player that no tree reads."""

    targets: CudaArray
    factors: CudaArray
    cell_count: int

    @classmethod
    def from_layout(cls, layout: ResultLayout, target_scales: Floats) -> "_CellSources":
        targets = np.zeros(math.prod(layout.row_shape), np.int64)
        factors = np.zeros(len(targets))
        targets[layout.cells] = layout.targets
        factors[layout.cells] = layout.signs / target_scales[layout.targets]
        return cls(upload_array(targets), upload_array(factors), len(targets))


class CudaKernel:
    """A job whose arrays are on a CUDA device."""

    def __init__(self, job: TreeJob, device_index: int) -> None:
        self.job = job
        self.device_index = device_index
        scales = compute_scales(job)
        self.routines = prepare_routines(job, scales)
        self.cell_sources = [_CellSources.from_layout(layout, scales[job.target_outputs]) for layout in job.layouts]

    def allocate_results(self, table: Table) -> list[Any]:
        """Return an array for each of the job's layouts, in the memory that holds `table`."""
        shapes = [(len(table), *layout.row_shape) for layout in self.job.layouts]
        if isinstance(table, DeviceTable):
            return [table.allocate_floats(shape) for shape in shapes]
        return [allocate_zeros(shape, layout.description) for shape, layout in zip(shapes, self.job.layouts)]

    def write_results(self, ensemble: Ensemble, table: Table, results: Sequence[Any], workers: Workers) -> None:
        """Fill `results` for a table that has exactly the columns that `ensemble` encodes."""
        with cuda.gpus[self.device_index]:
            source = create_source(ensemble, table)
            destinations = [_view_destination(result) for result in results]
            cuda.synchronize()  # the caller's own streams may still be writing the table
        feature_count = len(ensemble.encoded_is_float32)
        is_staged = source.is_staged or isinstance(results[0], np.ndarray)
        staging_width = max(feature_count, *(cells.cell_count for cells in self.cell_sources)) if is_staged else 1
        row_size = WorkspaceSize(staging_width, feature_count, self.job.target_count)
        chunk_size = self._choose_chunk_size(row_size)
        size = WorkspaceSize(*(chunk_size * count for count in row_size))

        def run_chunk(rows: slice) -> None:
            with cuda.gpus[self.device_index], borrow_workspace(self.device_index, size) as workspace:
                row_count = rows.stop - rows.start
                chunk = Chunk(workspace.features, workspace.sums, row_count, feature_count, self.job.target_count)
                source.load_rows(rows, chunk, workspace)
                launch_kernel(clear_sums, workspace.stream, row_count, chunk.target_count, chunk)
                for routine in self.routines:
                    routine.add_targets(chunk, workspace.stream)
                for destination, cells in zip(destinations, self.cell_sources):
                    if cells.cell_count:
                        _store_rows(chunk, cells, destination, rows, workspace)

        thread_count = min(max(workers.thread_count, _MIN_THREADS), MAX_WORKSPACES)
        replace(workers, threads=thread_count).map(run_chunk, split_range(len(table), chunk_size))
        source.check_cells()

    def _choose_chunk_size(self, row_size: WorkspaceSize) -> int:
        """Return the rows that a pooled workspace holds, in whole blocks; one block if it holds fewer."""
        max_rows = min(pooled_count // count for pooled_count, count in zip(POOLED_SIZE, row_size))
        max_rows = min(max_rows, _MAX_CHUNK_STEPS // (len(self.job.forest.steps) + 1))
        return max(max_rows // BLOCK_SIZE, 1) * BLOCK_SIZE


def _view_destination(result: Any) -> Any:
    """Return a host array as it is, and a CuPy array or CUDA tensor as a flat array that kernels can write."""
    if isinstance(result, np.ndarray) or 0 in result.shape:
        return result
    return cuda.as_cuda_array(result.reshape(-1), sync=False)


def _store_rows(chunk: Chunk, cells: _CellSources, destination: Any, rows: slice, workspace: Workspace) -> None:
    is_on_host = isinstance(destination, np.ndarray)
    result = workspace.device_staging if is_on_host else destination
    offset = 0 if is_on_host else rows.start * cells.cell_count
    arguments = cells.targets, cells.factors, result, offset, chunk
    launch_kernel(store_results, workspace.stream, chunk.row_count, cells.cell_count, *arguments)
    if is_on_host:
        workspace.download_result(destination[rows])
