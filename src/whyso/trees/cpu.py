"""Runs the tree kernels on the CPU, with one chunk of rows per thread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whyso.core.arrays import Floats, allocate_zeros, split_range
from whyso.core.deadline import get_deadline
from whyso.core.workers import Workers
from whyso.data.tables import Table
from whyso.trees.backend import TreeJob
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.background import BackgroundRoutine
from whyso.trees.kernels.blocks import BLOCK_SIZE, Blocks
from whyso.trees.kernels.lookup import Routine, create_traversal, tabulate_trees
from whyso.trees.kernels.saabas import SaabasRoutine

# A task encodes its rows at once, and then computes them in chunks. A row-step is one row at one step.
_MAX_TASK_CELLS = 1 << 21
_MAX_TASK_ROWS = 1 << 14
_MAX_CHUNK_CELLS = 1 << 19
_MAX_CHUNK_ROW_STEPS = 1 << 25
_MAX_SINGLE_THREAD_ROW_STEPS = 1 << 19

# A chunk that is traversed against a background grows with the background's size, clipped to this range.
_MIN_BACKGROUND_SIZE = 1024
_MAX_BACKGROUND_SIZE = 5000
_CELLS_PER_BACKGROUND_ROW = 1 << 12
_MIN_CELLS_PER_ROW = 1 << 7
# On long paths few patterns are equal, so each row is compared with each background row.
_LONG_PATH_PLAYERS = 14
_MAX_CHUNK_COMPARISONS = 1 << 37
_MIN_COMPARED_ROWS = 256


@dataclass(frozen=True)
class CpuBackend:
    """The CPU backend. Without `uses_tables` every tree is traversed, which is faster to prepare and slower per row."""

    uses_tables: bool = True

    def prepare_kernel(self, job: TreeJob) -> "CpuKernel":
        """Choose the routines for `job`, and build their lookup tables."""
        if not len(job.forest.steps):
            return CpuKernel(job, [])
        if job.index == "saabas":
            return CpuKernel(job, [SaabasRoutine(job.forest)])
        if not self.uses_tables:
            return CpuKernel(job, [create_traversal(job.forest, job.index, job.background)])
        table_routine, remaining_forest = tabulate_trees(job.forest, job.index, job.background)
        routines: list[Routine] = [] if table_routine is None else [table_routine]
        if remaining_forest is not None:
            routines.append(create_traversal(remaining_forest, job.index, job.background))
        return CpuKernel(job, routines)


@dataclass(frozen=True, eq=False)
class CpuKernel:
    """A job, and the routines that together cover its trees."""

    job: TreeJob
    routines: list[Routine]

    def allocate_results(self, table: Table) -> list[Floats]:
        """Return an array of zeros for each of the job's layouts."""
        return [allocate_zeros((len(table), *layout.row_shape), layout.description) for layout in self.job.layouts]

    def write_results(self, ensemble: Ensemble, table: Table, results: Sequence[Floats], workers: Workers) -> None:
        """Fill `results` for a table that has exactly the columns that `ensemble` encodes."""
        chunk_size = self._choose_chunk_size(ensemble, len(table), workers)
        chunks_per_task = 1
        if table.non_numeric_columns:  # each column of labels has a fixed cost to encode, which more rows amortize
            task_size = min(_MAX_TASK_CELLS // table.width, len(table) // workers.thread_count, _MAX_TASK_ROWS)
            chunks_per_task = max(1, task_size // chunk_size)

        deadline = get_deadline()  # the workers' threads do not inherit it

        def run_task(task_rows: slice) -> None:
            deadline.raise_if_expired()
            matrix = ensemble.encoder.encode(table.select_rows(task_rows), ensemble.encoded_features)
            for chunk in split_range(len(matrix), chunk_size):
                features = Blocks.from_matrix(matrix[chunk], ensemble.encoded_is_float32)
                sums = Blocks.allocate_zeros(features.row_count, self.job.target_count)
                for routine in self.routines:
                    routine.add_targets(features, sums)
                rows = slice(task_rows.start + chunk.start, task_rows.start + chunk.stop)
                for result, layout in zip(results, self.job.layouts):
                    if len(layout.targets):
                        sums.scatter_columns(result[rows], layout.targets, layout.cells, layout.signs)

        workers.map(run_task, split_range(len(table), chunk_size * chunks_per_task))

    def _choose_chunk_size(self, ensemble: Ensemble, row_count: int, workers: Workers) -> int:
        """Return a number of rows, in whole blocks, that gives each thread the same number of chunks."""
        if row_count <= BLOCK_SIZE:
            return BLOCK_SIZE
        max_chunk_size = max(self._compute_max_chunk_size(ensemble), BLOCK_SIZE)
        thread_count = (
            workers.thread_count if row_count * len(self.job.forest.steps) > _MAX_SINGLE_THREAD_ROW_STEPS else 1
        )
        chunks_per_thread = -(-row_count // (max_chunk_size * thread_count))
        blocks_per_chunk = -(-row_count // (chunks_per_thread * thread_count * BLOCK_SIZE))
        return int(blocks_per_chunk * BLOCK_SIZE)

    def _compute_max_chunk_size(self, ensemble: Ensemble) -> int:
        """Return a size that is small enough for the cache, a progress bar and Ctrl-C, but amortizes fixed costs."""
        steps = self.job.forest.steps
        cells_per_row = len(ensemble.encoded_is_float32) + self.job.target_count
        if not any(isinstance(routine, BackgroundRoutine) for routine in self.routines):
            return min(_MAX_CHUNK_CELLS // cells_per_row, _MAX_CHUNK_ROW_STEPS // (len(steps) + 1))
        # Each chunk counts the background's patterns again, so a large background justifies more memory.
        background_size = self.job.background_size
        clipped_size = min(max(background_size, _MIN_BACKGROUND_SIZE), _MAX_BACKGROUND_SIZE)
        memory_limit = clipped_size * _CELLS_PER_BACKGROUND_ROW // max(cells_per_row, _MIN_CELLS_PER_ROW)
        comparisons_per_row = int(np.count_nonzero(steps["path_player_count"] > _LONG_PATH_PLAYERS)) * background_size
        time_limit = max(_MIN_COMPARED_ROWS, _MAX_CHUNK_COMPARISONS // (comparisons_per_row + 1))
        return min(memory_limit, time_limit)
