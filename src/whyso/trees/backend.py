"""The interface between the planning of tree values and the device that computes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from whyso.core.arrays import Floats, Ints
from whyso.core.workers import Workers
from whyso.data.tables import Table
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.histogram import BackgroundParts


class ResultLayout(NamedTuple):
    """One result array, of shape (rows, *row_shape). Cell `cells[i]` of a row is `signs[i]` times `targets[i]`."""

    description: str
    row_shape: tuple[int, ...]
    targets: Ints
    cells: Ints
    signs: Floats


@dataclass(frozen=True, eq=False)
class TreeJob:
    """Everything that a backend needs except the rows. Target t belongs to output `target_outputs[t]`."""

    forest: Forest
    index: str
    background: BackgroundParts | None
    background_size: int
    target_outputs: Ints
    layouts: tuple[ResultLayout, ...]

    @property
    def target_count(self) -> int:
        """The number of sums that the kernels compute for each row."""
        return len(self.target_outputs)


class TreeKernel(Protocol):
    """A job that is prepared for one device. Its results are NumPy arrays, or arrays of the table's own library."""

    def allocate_results(self, table: Table) -> list[Any]:
        """Return an array for each of the job's layouts, in the memory where the table's results belong."""

    def write_results(self, ensemble: Ensemble, table: Table, results: Sequence[Any], workers: Workers) -> None:
        """Fill `results` for a table that has exactly the columns that `ensemble` encodes."""


class TreeBackend(Protocol):
    """One per device. Backends are hashable, and equal ones prepare interchangeable kernels."""

    def prepare_kernel(self, job: TreeJob) -> TreeKernel:
        """Do the work of `job` that does not depend on the rows."""
