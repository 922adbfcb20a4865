"""Deep SHAP (Lundberg and Lee, 2017): DeepLIFT's multipliers, averaged over the background.

Each row and each background row takes one forward pass. Only the backward pass runs for every pair of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyso.core.arrays import Floats, allocate_zeros, split_range
from whyso.core.backends import HOST, TorchBackend, select_backend, to_host
from whyso.core.batching import DeviceMemoryError, floor_power_of_two, is_out_of_memory
from whyso.core.deadline import get_deadline
from whyso.core.errors import WhysoError
from whyso.core.workers import Workers
from whyso.data.tables import Table
from whyso.data.tables.stack import BatchStructure
from whyso.estimators.paths import Paths, enforce_additivity
from whyso.neural.multipliers import Values
from whyso.neural.network import Network
from whyso.neural.recording import record_tape
from whyso.neural.rules import select_rule
from whyso.results.arrays import AttributionArrays

_MAX_RECORDINGS = 3
_MAX_CACHED_ROWS = 1024  # the largest background whose forward pass is cached between calls
_BACKGROUND_CHUNK_ROWS = 100  # of a larger background
_MAX_BLOCK_ROWS = 4096
_FORWARD_CELLS = 1 << 24  # of forward values, for the rows and again for the background
_STEP_CELLS = 1 << 20  # of multipliers in one step, so that they stay near the CPU's cache
_MAX_DEVICE_SCALE = 128  # multiplies those two on a device, with `_BYTES_PER_SCALE` of free memory for each unit
_BYTES_PER_SCALE = 1 << 29
_OUTPUTS_PER_PAIR = 4
_BACKGROUND_AXIS, _ROW_AXIS = 0, 1  # the axis of length 1 in each side's values
_ADDITIVITY_CAUSE = "An operation does not behave as Deep SHAP's rule for it assumes. Use method='gradient'."


class _TapeMismatchError(Exception):
    """The tape does not reproduce the network's outputs for `row`."""

    def __init__(self, row: Tensor) -> None:
        self.row = row


class _ForwardPass(NamedTuple):
    """The input cells and the values that the rules read, with the leading axes of their side, and the outputs."""

    cells: Tensor
    values: Values
    outputs: Floats

    def select_rows(self, rows: slice) -> "_ForwardPass":
        values = {value_id: value[rows] for value_id, value in self.values.items()}
        return _ForwardPass(self.cells[rows], values, self.outputs[rows])


def compute_deep_values(network: Network, paths: Paths, workers: Workers) -> AttributionArrays:
    """Return the Deep SHAP values of `paths.rows`."""
    structure = network.infer_structure(paths.rows)
    example = network.upload_table(paths.background.first_row, structure)
    cache = network.get_background_cache(paths.background, structure)
    deep_shap: _DeepShap | None = cache.get("deep")
    # A network may skip operations for some inputs, such as those without padding. Another example may cover all.
    for _ in range(_MAX_RECORDINGS):
        try:
            with torch.inference_mode(False), torch.no_grad():
                if deep_shap is None:
                    deep_shap = _DeepShap(network, structure, example)
                    cache["deep"] = deep_shap
                return deep_shap.compute_values(paths, workers)
        except _TapeMismatchError as mismatch:
            deep_shap = None
            example = mismatch.row
    raise WhysoError(
        "The network's operations differ from one input to another, or are random, so Deep SHAP cannot follow "
        "them. Use method='gradient'."
    )


class _DeepShap:
    """A network's tape with the rule for each step, and batch sizes that suit it."""

    def __init__(self, network: Network, structure: BatchStructure, example: Tensor) -> None:
        tape = record_tape(
            lambda inputs: network.compute_outputs(inputs, structure),
            network.split_inputs(example, structure),
            network.list_state_tensors(),
        )
        if tape is None or not tape.examples[tape.output_id].is_floating_point():
            raise WhysoError(
                "The network's output has no gradient: it must be a floating-point tensor that depends on the input."
            )
        self.network = network
        self.structure = structure
        self.tape = tape
        self.input_ids = range(len(structure.shapes))
        self.output_example = tape.examples[tape.output_id]
        self.rules = [select_rule(step, tape.examples) for step in tape.steps]
        self.required_ids = sorted({tape.output_id}.union(*(rule.required_ids for rule in self.rules)))
        self.tolerance = min(0.05, 2000 * torch.finfo(self.output_example.dtype).eps + 1e-9)
        self.backend = select_backend(structure.device)
        self.max_forward_rows, self.max_pairs = self._select_batch_sizes()
        self.outputs_per_pair = _OUTPUTS_PER_PAIR
        self._background_passes: dict[int, _ForwardPass] = {}

    def _select_batch_sizes(self) -> tuple[int, int]:
        """Return the maximum number of rows in a forward pass, and of pairs in a backward pass."""
        examples = self.tape.examples
        value_ids = [*self.input_ids, *(output_id for step in self.tape.steps for output_id in step.output_ids)]
        max_value_cells = max(examples[value_id].numel() for value_id in value_ids)
        cells_per_row = max_value_cells + sum(examples[value_id].numel() for value_id in self.required_ids)
        scale = 1
        if isinstance(self.backend, TorchBackend):
            scale = floor_power_of_two(min(self.backend.get_free_bytes() // _BYTES_PER_SCALE, _MAX_DEVICE_SCALE))
        return max(1, scale * _FORWARD_CELLS // cells_per_row), max(1, scale * _STEP_CELLS // max_value_cells)

    def compute_values(self, paths: Paths, workers: Workers) -> AttributionArrays:
        """Return the values. After an out-of-memory error, halve the batch sizes and start again."""
        while True:
            try:
                return self._compute_values(paths, workers)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.max_forward_rows == self.max_pairs == self.outputs_per_pair == 1:
                    raise DeviceMemoryError(str(error)) from error
            self._halve_batch_sizes(len(paths.rows), len(paths.background))

    def _halve_batch_sizes(self, row_count: int, background_count: int) -> None:
        forward_rows = min(self.max_forward_rows, max(row_count, background_count))
        pair_count = min(self.max_pairs, row_count * background_count * self.output_example.numel())
        self.max_forward_rows = max(1, forward_rows // 2)
        self.max_pairs = max(1, pair_count // 2)
        self.outputs_per_pair = max(1, self.outputs_per_pair // 2)
        self._background_passes.clear()

    def _compute_values(self, paths: Paths, workers: Workers) -> AttributionArrays:
        row_count = len(paths.rows)
        background_count = len(paths.background)
        output_count = self.output_example.numel()
        total_weight = paths.background.weights.sum()
        values = allocate_zeros((row_count, paths.player_count, output_count), "The values")
        prediction = np.zeros((row_count, output_count))
        base = np.zeros(output_count)
        identity = torch.eye(output_count, dtype=self.output_example.dtype, device=self.output_example.device)

        is_cached = background_count <= min(_MAX_CACHED_ROWS, self.max_forward_rows)
        chunk_size = background_count if is_cached else _BACKGROUND_CHUNK_ROWS
        chunk_size = min(chunk_size, self.max_forward_rows, 2 * self.max_pairs)
        with workers.track_progress(row_count * background_count, "pair") as advance:
            for chunk_index, (table, weights) in enumerate(paths.background.iterate_chunks(chunk_size)):
                background = self._background_passes.get(chunk_index)
                if background is None:
                    background = self._run_forward(table, _BACKGROUND_AXIS, is_verified=True)
                if is_cached:
                    self._background_passes[chunk_index] = background
                base += weights @ background.outputs / total_weight
                shares = identity.new_tensor(weights / total_weight)
                seeds = identity[:, None, None, None] * shares[:, None, None]
                for block in split_range(row_count, min(self.max_forward_rows, _MAX_BLOCK_ROWS)):
                    rows = self._run_forward(paths.rows.select_rows(block), _ROW_AXIS, is_verified=chunk_index == 0)
                    prediction[block] = rows.outputs
                    self._add_values(values[block], paths, seeds, rows, background, advance)
                del background  # before the next chunk allocates its own

        enforce_additivity(
            values, prediction - base, np.abs(prediction) + np.abs(base), self.tolerance, _ADDITIVITY_CAUSE
        )
        bases = np.tile(base, (row_count, 1))
        return AttributionArrays(values, bases, prediction, "deep", False, evaluations=row_count + background_count)

    def _run_forward(self, table: Table, new_axis: int, is_verified: bool) -> _ForwardPass:
        """Run the tape on `table`. With `is_verified`, compare its outputs with those of the network."""
        cells = self.network.upload_table(table, self.structure)
        values = self.tape.compute_values(self.network.split_inputs(cells, self.structure), self.required_ids)
        outputs = values[self.tape.output_id][:, 0]
        if not outputs.isfinite().all():
            raise WhysoError("The network returned NaN or infinity. Check X and the background for missing cells.")
        if is_verified:
            expected = self.network.predict_matrix(cells, self.structure)
            tolerance = self.tolerance * (1 + expected.abs().max())
            is_mismatched = ((expected - outputs).abs() > tolerance).any(1)
            if is_mismatched.any():
                raise _TapeMismatchError(cells[is_mismatched][:1])
        values = {value_id: value.unsqueeze(new_axis) for value_id, value in values.items()}
        return _ForwardPass(cells.unsqueeze(new_axis), values, outputs.double().cpu().numpy())

    def _add_values(
        self,
        values: Floats,
        paths: Paths,
        seeds: Tensor,
        rows: _ForwardPass,
        background: _ForwardPass,
        advance: Callable[[int], object],
    ) -> None:
        """Add the share of one chunk of the background to `values`. `seeds` are the multipliers of the output."""
        output_count, _, background_count = seeds.shape[:3]
        # A rule's slopes serve every output, so a batch takes more outputs before it takes more rows.
        batch_outputs = min(output_count, max(1, self.outputs_per_pair * self.max_pairs // background_count))
        batch_rows = max(1, self.max_pairs // (background_count * batch_outputs))
        for row_slice in split_range(len(rows.cells), batch_rows):
            get_deadline().raise_if_expired()
            batch = rows.select_rows(row_slice)
            for output_slice in split_range(output_count, batch_outputs):
                contributions = self._compute_contributions(seeds[output_slice], batch, background)
                by_cell = contributions.cpu().double().numpy() if self.backend is HOST else contributions.double()
                values[row_slice, :, output_slice] += to_host(paths.sum_by_player(by_cell))
            advance(background_count * len(batch.cells))

    def _compute_contributions(self, seeds: Tensor, rows: _ForwardPass, background: _ForwardPass) -> Tensor:
        """Return multipliers times changes, summed over the background rows, as (rows, cells, outputs)."""
        changes = rows.cells - background.cells
        pair_shape = changes.shape[:2]
        multipliers = self._run_backward(seeds, rows.values, background.values)
        contributions = []
        for input_id, change in zip(self.input_ids, self.structure.split_matrix(changes.flatten(0, 1))):
            multiplier = multipliers.get(input_id)
            if multiplier is None:
                multiplier = seeds.new_zeros(len(seeds), 1, 1, 1)
            flat_multiplier = multiplier.reshape(*multiplier.shape[:3], -1)
            contributions.append((flat_multiplier * change.reshape(*pair_shape, -1)).sum(2))
        return torch.cat(contributions, 2).permute(1, 2, 0)

    def _run_backward(self, seeds: Tensor, row_values: Values, background_values: Values) -> dict[int, Tensor]:
        """Return the multipliers of the inputs that affect the output, by value id."""
        multipliers = {self.tape.output_id: seeds}
        for step, rule in zip(reversed(self.tape.steps), reversed(self.rules)):
            output_multipliers = [multipliers.pop(output_id, None) for output_id in step.output_ids]
            if all(multiplier is None for multiplier in output_multipliers):
                continue
            input_multipliers = rule.propagate(output_multipliers, row_values, background_values)
            for input_id, multiplier in zip(step.input_ids, input_multipliers):
                if multiplier is not None:
                    previous = multipliers.get(input_id)
                    multipliers[input_id] = multiplier if previous is None else previous + multiplier
        return multipliers
