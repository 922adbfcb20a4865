"""Trains a generator of absent columns against a critic, which sees completed rows and their masks.

An energy score (Gneiting and Raftery, 2007), which the true conditional distribution minimizes, stabilizes training.
On validation rows, it also selects the checkpoint of the generator's moving average that is returned.
"""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from whyso.core.arrays import Floats
from whyso.data.encoding import TableEncoding

_HIDDEN_UNITS_PER_COLUMN = 8
_MIN_HIDDEN_UNITS = 128
_MAX_HIDDEN_UNITS = 512
_CRITIC_HIDDEN_UNITS = 64
_GUMBEL_TEMPERATURE = 0.5

_BATCH_SIZE = 192
_LEARNING_RATE = 3e-3
_ADAM_BETAS = (0.8, 0.99)
_MIN_AVERAGING_RATE = 0.01
_CRITIC_LOSS_WEIGHT = 0.03
_LOG_LOSS_WEIGHT = 0.2
_EPSILON = 1e-6  # keeps the gradients of sqrt and log finite

_VALIDATION_INTERVAL = 50  # steps
_ROWS_PER_VALIDATION_ROW = 8
_MAX_VALIDATION_ROWS = 4096
_VALIDATION_INPUTS = 2048  # fewer validation rows are repeated, with different masks


class Generator(nn.Module):
    """A multilayer perceptron with a skip connection from its inputs to its output layer.

    In its methods, `variables` and `observed` have shape (rows, variables), and `known` has shape (rows, columns).
    """

    def __init__(self, encoding: TableEncoding, noise_count: int) -> None:
        super().__init__()
        self.noise_count = noise_count
        self.variable_to_column = torch.tensor(encoding.variable_to_column)
        column_count = len(encoding.column_encodings)
        input_size = noise_count + encoding.variable_count + column_count
        hidden_size = int(np.clip(_HIDDEN_UNITS_PER_COLUMN * column_count, _MIN_HIDDEN_UNITS, _MAX_HIDDEN_UNITS))
        sizes = [input_size, hidden_size, hidden_size, hidden_size]
        self.hidden_layers = nn.ModuleList(nn.Linear(in_size, out_size) for in_size, out_size in pairwise(sizes))
        self.output_layer = nn.Linear(hidden_size + input_size, encoding.variable_count)
        self.indicator_slices = [
            encoding.get_indicator_slice(column)
            for column, column_encoding in enumerate(encoding.column_encodings)
            if column_encoding.class_count
        ]

    def forward(self, variables: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return the completed rows and the output layer's values. Gumbel-softmax makes classes differentiable."""
        known_variables = known[:, self.variable_to_column]
        noise = torch.randn(len(variables), self.noise_count)
        inputs = torch.cat([noise, variables * known_variables, known], 1)
        activations = inputs
        for layer in self.hidden_layers:
            activations = functional.silu(layer(activations))
        outputs = self.output_layer(torch.cat([activations, inputs], 1))
        samples = outputs.clone()
        for indicators in self.indicator_slices:
            samples[:, indicators] = functional.gumbel_softmax(outputs[:, indicators], _GUMBEL_TEMPERATURE, hard=True)
        return torch.lerp(samples, variables, known_variables), outputs

    def compute_loss(self, variables: Tensor, observed: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return the energy score plus the log loss of the classes, and one completion of each row."""
        completions, outputs = self(variables.repeat(2, 1), known.repeat(2, 1))
        first, second = (completions * observed.repeat(2, 1)).chunk(2)
        first_error = _compute_mean_distance(first, variables)
        second_error = _compute_mean_distance(second, variables)
        spread = _compute_mean_distance(first, second)
        loss = (first_error + second_error - spread) / 2
        targets = variables * (1 - known[:, self.variable_to_column])
        for indicators in self.indicator_slices:
            # The two samples' probabilities are averaged first, so that classes may still depend on the noise.
            probabilities = outputs[:, indicators].softmax(1).view(2, len(variables), -1).mean(0)
            log_likelihood = (targets[:, indicators] * (probabilities + _EPSILON).log()).sum(1).mean()
            loss = loss - _LOG_LOSS_WEIGHT * log_likelihood
        return loss, first


class _Trainer:
    """The generator, its moving average and the critic, with their data and optimizers."""

    def __init__(self, encoding: TableEncoding, cells: Floats, noise_count: int) -> None:
        variables = encoding.compute_variables(cells)
        self.variables = torch.tensor(np.nan_to_num(variables), dtype=torch.float32)
        self.observed = torch.tensor(~np.isnan(variables), dtype=torch.float32)
        self.column_count = len(encoding.column_encodings)

        shuffled_rows = torch.randperm(len(cells))
        validation_count = min(1 + len(cells) // _ROWS_PER_VALIDATION_ROW, _MAX_VALIDATION_ROWS)
        self.training_rows = shuffled_rows[validation_count:]
        self.validation_rows = shuffled_rows[:validation_count].repeat(max(1, _VALIDATION_INPUTS // validation_count))

        self.generator = Generator(encoding, noise_count)
        self.averaged_generator = deepcopy(self.generator)
        self.critic = nn.Sequential(
            nn.Linear(encoding.variable_count + self.column_count, _CRITIC_HIDDEN_UNITS),
            nn.SiLU(),
            nn.Linear(_CRITIC_HIDDEN_UNITS, _CRITIC_HIDDEN_UNITS),
            nn.SiLU(),
            nn.Linear(_CRITIC_HIDDEN_UNITS, 1),
        )
        self.generator_optimizer = _create_optimizer(self.generator)
        self.critic_optimizer = _create_optimizer(self.critic)

    def train_batch(self, learning_rate: float) -> None:
        """Update the generator with `learning_rate`, and then the critic, on one random batch."""
        self.generator_optimizer.param_groups[0]["lr"] = learning_rate
        rows = self.training_rows[torch.randint(len(self.training_rows), (_BATCH_SIZE,))]
        known = _sample_coalitions(_BATCH_SIZE, self.column_count)
        loss, completions = self.generator.compute_loss(self.variables[rows], self.observed[rows], known)
        generated = torch.cat([completions, known], 1)
        real = torch.cat([self.variables[rows], known], 1)
        adversarial_loss = functional.softplus(-self.critic(generated)).mean()
        _apply_gradient_step(self.generator_optimizer, loss + _CRITIC_LOSS_WEIGHT * adversarial_loss)
        generated_losses = functional.softplus(self.critic(generated.detach()))
        real_losses = functional.softplus(-self.critic(real))
        _apply_gradient_step(self.critic_optimizer, (generated_losses + real_losses).mean())

    def update_average(self, rate: float) -> None:
        """Move the averaged generator's parameters towards the generator's by the fraction `rate`."""
        with torch.no_grad():
            for average, parameter in zip(self.averaged_generator.parameters(), self.generator.parameters()):
                average.lerp_(parameter, rate)

    def compute_validation_loss(self, seed: int) -> float:
        """Return the averaged generator's loss, with the same masks and noise in every call."""
        rows = self.validation_rows
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.manual_seed(seed)
            known = _sample_coalitions(len(rows), self.column_count)
            loss, _ = self.averaged_generator.compute_loss(self.variables[rows], self.observed[rows], known)
        return float(loss)


def train_generator(
    encoding: TableEncoding, cells: Floats, noise_count: int, step_count: int, seed: int
) -> list[Floats]:
    """Train a generator on `cells`, and return the weights of each layer, with the bias as the last row."""
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(seed)
        trainer = _Trainer(encoding, cells, noise_count)
        best_generator = trainer.generator
        best_loss = np.inf
        for step in range(1, step_count + 1):
            decay = min(1, 2 - 2 * (step - 1) / step_count)  # constant for the first half, and then linear to 0
            trainer.train_batch(_LEARNING_RATE * decay)
            trainer.update_average(max(_MIN_AVERAGING_RATE, 2 / (step + 1)))
            if step % _VALIDATION_INTERVAL == 0 or step == step_count:
                loss = trainer.compute_validation_loss(seed)
                if loss < best_loss:
                    best_generator = deepcopy(trainer.averaged_generator)
                    best_loss = loss
    layers = [module for module in best_generator.modules() if isinstance(module, nn.Linear)]
    return [torch.vstack([layer.weight.T, layer.bias]).detach().double().numpy() for layer in layers]


def _compute_mean_distance(first: Tensor, second: Tensor) -> Tensor:
    return ((first - second).square().sum(1) + _EPSILON).sqrt().mean()


def _sample_coalitions(count: int, column_count: int) -> Tensor:
    """Return masks whose size is uniformly distributed, which is how Shapley values weight coalitions."""
    return (torch.rand(count, column_count) < torch.rand(count, 1)).float()


def _create_optimizer(network: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(network.parameters(), _LEARNING_RATE, _ADAM_BETAS, fused=True)


def _apply_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(loss, inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
