"""Plans the exact values of a tree model, and runs a backend to compute them."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.core.devices import Device, DeviceArray, copy_to_host
from whyso.core.errors import WhysoError
from whyso.core.workers import Workers
from whyso.data.background import Background
from whyso.data.tables import DeviceTable, Table
from whyso.trees.backend import ResultLayout, TreeBackend, TreeJob, TreeKernel
from whyso.trees.cpu import CpuBackend
from whyso.trees.cuda import require_cuda
from whyso.trees.ensemble import Ensemble
from whyso.trees.kernels.blocks import BLOCK_SIZE
from whyso.trees.kernels.histogram import BackgroundPart, BackgroundParts
from whyso.trees.kernels.links import add_links
from whyso.trees.kernels.plan import Plan, build_plan
from whyso.trees.kernels.predict import compute_tree_sums

_BACKGROUND_CELLS = 1 << 23  # per part
_MAX_PART_ROWS = 1 << 16
_CPU = CpuBackend()
_VERIFIED_ROWS = 8
_RELATIVE_TOLERANCE = 1e-10


class TreeBackground:
    """A background in the kernels' layout. If it has more than one part, it is encoded again on each pass."""

    def __init__(self, ensemble: Ensemble, background: Background) -> None:
        self.ensemble = ensemble
        self.background = background
        self.part_size = max(BLOCK_SIZE, min(_MAX_PART_ROWS, _BACKGROUND_CELLS // len(ensemble.encoded_is_float32)))
        self.total_weight = float(background.weights.sum())
        self.mean_sums = np.zeros(len(ensemble.base))
        for part_index, (table, weights) in enumerate(self.iterate_tables()):
            if part_index == 0:
                ensemble.verify_outputs(table)
            self.mean_sums += weights @ ensemble.sum_trees(table) / self.total_weight
        self.cached_parts = list(self._encode_parts()) if len(background) <= self.part_size else None

    @property
    def parts(self) -> BackgroundParts:
        """The background as the kernels receive it."""
        return BackgroundParts(self._iterate_parts, self.total_weight, self.background.is_weighted)

    def iterate_tables(self) -> Iterator[tuple[Table, Floats]]:
        """Yield each part as a table with the model's columns, and its weights."""
        for table, weights in self.background.iterate_chunks(self.part_size):
            yield self.ensemble.encoder.columns.select_from_table(table, "The background"), weights

    def replace_covers(self) -> Ensemble:
        """Return the ensemble with the background's weight at each leaf as its cover."""
        covers = np.zeros(len(self.ensemble.nodes.left))
        for part in self._iterate_parts():
            compute_tree_sums(self.ensemble, part.features, part.weights, covers)
        return replace(self.ensemble, nodes=replace(self.ensemble.nodes, cover=covers))

    def _encode_parts(self) -> Iterator[BackgroundPart]:
        for table, weights in self.iterate_tables():
            yield BackgroundPart(self.ensemble.encode_blocks(table), np.append(weights, np.zeros(BLOCK_SIZE)))

    def _iterate_parts(self) -> Iterable[BackgroundPart]:
        return self.cached_parts or self._encode_parts()


class TreeValues:
    """Exact values for `player_count` players. The model's column c belongs to player `column_players[c]`.

    With `interactions`, the rows of `pairs` are the pairs of players that share some path.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        background: TreeBackground | None,
        column_players: Ints,
        player_count: int,
        index: str,
        interactions: bool = False,
    ) -> None:
        if index == "saabas" and background is not None:
            ensemble = background.replace_covers()
            background = None
        plan = build_plan(ensemble, column_players[ensemble.encoder.source_columns])
        self.ensemble = ensemble
        self.constant = plan.constant
        self.expected_sums = plan.expected_sums if background is None else background.mean_sums
        if np.isnan(self.expected_sums).any():
            raise WhysoError("The model records no node covers, so it needs a background.")
        self.job, self.pairs = _plan_job(plan, background, player_count, index, interactions)
        self._kernels: dict[TreeBackend, TreeKernel] = {}
        self._verified: set[tuple[TreeBackend, type[Table]]] = set()

    def __getstate__(self) -> dict[str, object]:
        # Device memory does not outlive the process.
        kernels = {backend: kernel for backend, kernel in self._kernels.items() if backend == _CPU}
        return self.__dict__ | {"_kernels": kernels, "_verified": set()}

    def compute_values(self, table: Table, workers: Workers, checks_model: bool) -> tuple[Floats, Floats, Floats]:
        """Return the values, half of each pair's interaction, and the sums of the trees.

        `table` must have exactly the model's columns. With `checks_model`, the trees are compared with the original
        model. Values on a device are returned as a `DeviceArray`, which a result reads as a NumPy array.
        """
        backend = _select_backend(table, workers.device)
        with workers.share_progress_bar(len(table)) if len(table) > BLOCK_SIZE else nullcontext():
            results = self._run_backend(backend, table, workers, checks_model)
        if backend is not _CPU and (backend, type(table)) not in self._verified:
            self._verify_results(table, results)
            self._verified.add((backend, type(table)))
        values, pair_values, sums = results
        if not isinstance(sums, np.ndarray):
            values = DeviceArray(values)
            pair_values = DeviceArray(pair_values)
            sums = copy_to_host(sums)
        sums += self.constant
        return values, pair_values, sums

    def _run_backend(self, backend: TreeBackend, table: Table, workers: Workers, checks_model: bool) -> list[Any]:
        kernel = self._kernels.get(backend)
        if kernel is None:
            kernel = self._kernels[backend] = backend.prepare_kernel(self.job)
        results = kernel.allocate_results(table)
        for first_row, ensemble, part in self.ensemble.iterate_stages(table):
            if checks_model:
                ensemble.verify_outputs(part)
            kernel.write_results(ensemble, part, [result[first_row:] for result in results], workers)
        return results

    def _verify_results(self, table: Table, results: list[Any]) -> None:
        """Raise unless a few rows of a device's results equal those of the CPU."""
        rows = np.unique(np.linspace(0, len(table) - 1, _VERIFIED_ROWS).astype(np.intp))
        workers = Workers(1, progress=False)
        expected_results = self._run_backend(CpuBackend(uses_tables=False), table.select_rows(rows), workers, False)
        tolerance = _RELATIVE_TOLERANCE * self.job.forest.compute_bounds(len(self.constant)).max()
        for result, expected, layout in zip(results, expected_results, self.job.layouts):
            actual = result[rows] if isinstance(result, np.ndarray) else copy_to_host(result[rows])
            error = np.abs(actual - expected).max(initial=0)
            if not error <= tolerance:
                raise WhysoError(
                    f"{layout.description} from the CUDA device differ from the CPU's by {error:.3g}, and the "
                    f"tolerance is {tolerance:.3g}. Check the driver and numba-cuda, or use device='cpu'."
                )


def _select_backend(table: Table, device: Device) -> TreeBackend:
    is_on_device = isinstance(table, DeviceTable)
    if device == "cpu" or (device == "auto" and not is_on_device) or not len(table):
        return _CPU
    require_cuda()
    from whyso.trees.cuda.backend import CudaBackend

    return CudaBackend.for_table(table)


def _plan_job(
    plan: Plan, background: TreeBackground | None, player_count: int, index: str, interactions: bool
) -> tuple[TreeJob, Ints]:
    """Return the job, and the pairs of players whose interactions it computes."""
    output_count = len(plan.constant)
    outputs = np.arange(output_count)
    forest = plan.forest
    linked_targets: Ints = np.zeros((0, 2), np.intp)
    if interactions:
        forest, linked_targets = add_links(forest, plan.target_count)
    first_indices, second_indices = (linked_targets - output_count).T
    link_keys = plan.players[first_indices] * player_count + plan.players[second_indices]
    pair_keys, pair_indices = np.unique(link_keys, return_inverse=True)
    pairs = np.column_stack(np.divmod(pair_keys, player_count))
    pair_outputs = plan.outputs[first_indices]

    value_targets = np.arange(output_count, plan.target_count)
    pair_targets = plan.target_count + np.arange(len(linked_targets))
    sum_targets = outputs if plan.output_total is None else outputs[1:]
    value_mapping = plan.map_targets(value_targets, plan.players, plan.outputs)
    pair_mapping = plan.map_targets(pair_targets, pair_indices, pair_outputs, 0.5)
    sum_mapping = plan.map_targets(sum_targets, np.zeros_like(sum_targets), sum_targets)
    layouts = (
        ResultLayout("The values", (player_count, output_count), *value_mapping),
        ResultLayout("The interactions", (len(pairs), output_count), *pair_mapping),
        ResultLayout("The predictions", (output_count,), *sum_mapping),
    )
    target_outputs = np.concatenate([outputs, plan.outputs, pair_outputs])
    if background is None:
        return TreeJob(forest, index, None, 0, target_outputs, layouts), pairs
    return TreeJob(forest, index, background.parts, len(background.background), target_outputs, layouts), pairs
