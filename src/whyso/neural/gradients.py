"""A network's gradients at points between background rows and rows, for expected gradients."""

from contextlib import nullcontext

import torch
from torch import Tensor

from whyso.core.arrays import Floats, Ints
from whyso.core.backends import HOST, BackendArray, TorchBackend, get_torch_backend, select_backend
from whyso.core.batching import floor_power_of_two, is_out_of_memory
from whyso.core.errors import WhysoError
from whyso.data.tables import Table
from whyso.estimators.paths import Paths
from whyso.models.predictor import validate_outputs
from whyso.neural.embeddings import EmbeddingInterpolator
from whyso.neural.inference import disable_fused_kernels
from whyso.neural.network import Network

_HOST_BATCH_CELLS = 1 << 22
_MIN_HOST_POINTS = 4
_MAX_POINTS = 4096
_MAX_DEVICE_CELLS = 1 << 33
_BYTES_PER_SAVED_CELL = 8  # a float32 activation and its gradient
_NO_GRADIENT = (
    "The network's output has no gradient with respect to its input: it is detached, or has an integer dtype, "
    "or token ids do not go directly to an embedding. Use method='auto'."
)


class NetworkGradientProvider:
    """The `GradientProvider` of a PyTorch network. Without `batch_size`, it selects one that fits in memory."""

    def __init__(self, network: Network, paths: Paths, batch_size: int | None) -> None:
        self.network = network
        self.structure = network.infer_structure(paths.rows)
        self.backend = select_backend(self.structure.device)
        self.additivity_hint = ""
        example = network.upload_table(paths.background.first_row, self.structure)
        self.cache = network.get_background_cache(paths.background, self.structure)

        has_integer_input = not all(dtype.is_floating_point for dtype in self.structure.dtypes)
        self._interpolates_embeddings = network.may_embed or has_integer_input
        # cuDNN has no gradients for a recurrent layer in evaluation mode.
        self._avoids_cudnn = example.is_cuda and any(
            isinstance(module, torch.nn.RNNBase) for module in network.module.modules()
        )
        if "sizes" not in self.cache:
            saved_cells = self._count_saved_cells_per_point(example)
            self.cache["sizes"] = saved_cells, network.predict_matrix(example, self.structure).shape[1]
        saved_cells, self.output_count = self.cache["sizes"]
        self.batch_size = batch_size or self._select_batch_size(saved_cells, example.numel() * self.output_count)

    def predict(self, table: Table) -> Floats:
        """Return the network's outputs, as (rows, outputs)."""
        matrix = self.network.upload_table(table, self.structure)
        return validate_outputs(self.network.predict_matrix(matrix, self.structure), len(table), "The network")

    def compute_contributions(
        self, rows: Table, row_indices: Ints, background: Table, background_indices: Ints, fractions: Floats
    ) -> BackendArray:
        """Return gradients times changes, as (points, cells, outputs).

        Point i lies at `fractions[i]` of the line from `background[background_indices[i]]` to `rows[row_indices[i]]`.
        """
        upload = get_torch_backend(self.structure.device).upload
        ends = self.network.upload_table(rows, self.structure).index_select(0, upload(row_indices))
        starts = self.network.upload_table(background, self.structure).index_select(0, upload(background_indices))
        dtype = ends.dtype if ends.is_floating_point() else torch.float32
        # Cast on the host, because MPS has no float64.
        point_fractions = torch.from_numpy(fractions[:, None]).to(dtype).to(ends.device, non_blocking=ends.is_cuda)
        contributions = self._compute_contributions(starts, ends, point_fractions, self.output_count)
        contributions = contributions.to(torch.promote_types(contributions.dtype, torch.float32)).permute(1, 2, 0)
        return contributions.cpu().numpy() if self.backend is HOST else contributions

    def _select_batch_size(self, saved_cells: int, gradient_cells: int) -> int:
        """Return the points in a batch, given the cells that one point saves for its backward pass and returns."""
        if not isinstance(self.backend, TorchBackend):
            point_count = _HOST_BATCH_CELLS // (saved_cells + gradient_cells)
            return min(max(_MIN_HOST_POINTS, point_count), _MAX_POINTS)
        max_cells = min(self.backend.get_free_bytes() // 2 // _BYTES_PER_SAVED_CELL, _MAX_DEVICE_CELLS)
        point_count = max_cells // (saved_cells + 2 * gradient_cells)
        return floor_power_of_two(min(point_count, _MAX_POINTS * self.backend.block_scale))

    def _count_saved_cells_per_point(self, example: Tensor) -> int:
        """Take the difference between two batch sizes, because a pass also saves the weights."""
        try:
            return self._count_saved_cells(example.expand(3, -1)) - self._count_saved_cells(example.expand(2, -1))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return _MAX_DEVICE_CELLS  # selects the smallest batch

    def _count_saved_cells(self, points: Tensor) -> int:
        sizes = []

        def record_size(tensor: Tensor) -> Tensor:
            sizes.append(tensor.numel())
            return tensor.detach()

        fractions = torch.ones(len(points), 1, device=points.device)
        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            self._compute_contributions(points, points, fractions, output_count=1)
        return sum(sizes)

    def _compute_contributions(self, starts: Tensor, ends: Tensor, fractions: Tensor, output_count: int) -> Tensor:
        """Return gradients times changes for the first `output_count` outputs, as (outputs, points, cells)."""
        changes = (ends - starts).to(fractions.dtype)
        kernel_context = disable_fused_kernels() if self._avoids_cudnn else nullcontext()
        with torch.inference_mode(False), torch.enable_grad(), kernel_context:
            points = torch.addcmul(starts, fractions, changes).requires_grad_()
            outputs, interpolator = self._run_forward(points, starts, ends, fractions)
            if not outputs.requires_grad:
                raise WhysoError(_NO_GRADIENT)
            leaves = [points, *interpolator.embeddings] if interpolator else [points]
            contributions = changes.new_zeros(output_count, *changes.shape)
            for output_index, total in enumerate(outputs.sum(0)[:output_count]):
                is_last = output_index == output_count - 1
                gradients = torch.autograd.grad(total, leaves, retain_graph=not is_last, allow_unused=True)
                if all(gradient is None for gradient in gradients):
                    raise WhysoError(_NO_GRADIENT)
                if gradients[0] is not None:
                    torch.mul(gradients[0], changes, out=contributions[output_index])
                if interpolator:
                    interpolator.add_contributions(gradients[1:], contributions[output_index])
        if interpolator is None:
            return contributions

        is_discontinuous = interpolator.is_discontinuous.view_as(changes)
        if is_discontinuous.any():
            contributions += self._attribute_discontinuity(starts, ends, fractions, is_discontinuous)
        if interpolator.unsupported_operation:
            self.additivity_hint = (
                f"Integers reach the operation {interpolator.unsupported_operation!r}, which has no gradient."
            )
        return contributions

    def _attribute_discontinuity(
        self, starts: Tensor, ends: Tensor, fractions: Tensor, is_discontinuous: Tensor
    ) -> Tensor:
        """Masks switch to the row's at the start of the line. Divide the effect equally among the cells that switch."""
        with torch.no_grad():
            switched_outputs, _ = self._run_forward(starts.to(fractions.dtype), starts, ends, 0 * fractions)
        effects = switched_outputs - self.network.predict_matrix(starts, self.structure)
        shares = is_discontinuous / is_discontinuous.sum(1, keepdim=True).clamp(min=1)
        return effects.T[:, :, None] * shares

    def _run_forward(
        self, points: Tensor, starts: Tensor, ends: Tensor, fractions: Tensor
    ) -> tuple[Tensor, EmbeddingInterpolator | None]:
        inputs = self.network.split_inputs(points, self.structure)
        if not self._interpolates_embeddings:
            return self.network.compute_outputs(inputs, self.structure), None
        start_inputs = self.network.split_inputs(starts, self.structure)
        end_inputs = self.network.split_inputs(ends, self.structure)
        inputs = [point if point.is_floating_point() else end.clone() for point, end in zip(inputs, end_inputs)]
        cell_indices = self.structure.split_matrix(torch.arange(ends.numel(), device=ends.device).view_as(ends))
        cell_fractions = fractions.expand_as(ends).reshape(-1)
        with EmbeddingInterpolator(inputs, cell_indices, start_inputs, end_inputs, cell_fractions) as interpolator:
            return self.network.compute_outputs(inputs, self.structure), interpolator
