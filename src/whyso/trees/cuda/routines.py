"""Chooses the kernels for a job, and copies their arrays to the device."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from whyso.core.arrays import Floats
from whyso.trees.backend import TreeJob
from whyso.trees.cuda.background import BackgroundRoutine
from whyso.trees.cuda.blocks import Chunk
from whyso.trees.cuda.jit import Stream
from whyso.trees.cuda.lookup import LookupRoutine
from whyso.trees.cuda.path import PathRoutine
from whyso.trees.cuda.trace import CudaForest, TraceRoutine
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.lookup import tabulate_trees

_FRACTION_BITS = 57  # no term or sum exceeds an output's bound by the 6 bits that remain of an int64
_MAX_EXPONENT = 1000  # keeps a scale and its inverse within float64
_BACKGROUND_CAP_FACTOR = 4  # a walk against a background costs enough to repay larger tables than the CPU has


class Routine(Protocol):
    """One algorithm, with its arrays for some of the trees on the device."""

    def add_targets(self, chunk: Chunk, stream: Stream) -> None:
        """Launch kernels that add some trees' share to the chunk's sums."""


def compute_scales(job: TreeJob) -> Floats:
    """Return, for each output, the power of two that brings its values to fixed point."""
    bounds = job.forest.compute_bounds(int(job.target_outputs.max()) + 1)
    _, exponents = np.frexp(bounds)
    scales: Floats = np.ldexp(1.0, np.minimum(_FRACTION_BITS - exponents, _MAX_EXPONENT))
    return scales


def prepare_routines(job: TreeJob, scales: Floats) -> list[Routine]:
    """Return routines that together compute the job's targets, multiplied by their output's `scales`."""
    if not len(job.forest.steps):
        return []
    forest = _scale_leaves(job.forest, scales)
    if job.index == "saabas":
        return [TraceRoutine(CudaForest.from_forest(forest), adds_saabas_values=True)]
    cap_factor = 1 if job.background is None else _BACKGROUND_CAP_FACTOR
    tables, walked = tabulate_trees(forest, job.index, job.background, cap_factor)
    routines: list[Routine] = [LookupRoutine(tables)] if tables else []
    if walked is None:
        return routines
    cuda_forest = CudaForest.from_forest(walked)
    routines.append(TraceRoutine(cuda_forest, adds_saabas_values=False))
    if job.background is None:
        return [*routines, PathRoutine(walked, cuda_forest, job.index)]
    return [*routines, BackgroundRoutine(walked, cuda_forest, job.index, job.background)]


def _scale_leaves(forest: Forest, scales: Floats) -> Forest:
    steps = forest.steps.copy()
    step_scales = scales[steps["output"]]
    steps["left_value"] *= step_scales
    steps["right_value"] *= step_scales
    return replace(forest, steps=steps)
