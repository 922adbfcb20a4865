"""Small PyTorch networks that are trained on scikit-learn's digits."""

from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import nn

CLASS_COUNT = 10
MAX_PIXEL_VALUE = 16
TRAINING_STEP_COUNT = 150
TRAINING_BATCH_SIZE = 64
BACKGROUND_SIZE = 100
BATCH_SIZES = {"MLP": 50, "convolutional": 10}


class Workload(NamedTuple):
    """A network, the rows to explain, and their background."""

    architecture: str
    output_count: int
    network: nn.Module
    rows: torch.Tensor
    background: torch.Tensor

    @property
    def title_cells(self):
        return [self.architecture, self.output_count, len(self.rows)]


def create_mlp():
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, CLASS_COUNT))


def create_convolutional_network():
    """Return a network for single-channel images of 24 by 24 pixels."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 6 * 6, 64),
        nn.ReLU(),
        nn.Linear(64, CLASS_COUNT),
    )


def train_network(architecture):
    """Return a trained "MLP" or "convolutional" network, and its training inputs."""
    torch.manual_seed(0)
    digits = load_digits()
    inputs = torch.tensor(digits.data).float() / MAX_PIXEL_VALUE
    labels = torch.tensor(digits.target)
    if architecture == "MLP":
        network = create_mlp()
    else:
        inputs = nn.functional.interpolate(inputs.view(-1, 1, 8, 8), scale_factor=3, mode="bilinear")
        network = create_convolutional_network()
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    for row_indices in torch.randint(len(inputs), (TRAINING_STEP_COUNT, TRAINING_BATCH_SIZE)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(inputs[row_indices]), labels[row_indices])
        loss.backward()
        optimizer.step()
    return network.eval(), inputs


def select_first_output(network):
    """Return `network` followed by a linear layer that selects its first output."""
    selector = nn.Linear(CLASS_COUNT, 1).requires_grad_(False)
    selector.weight.copy_(torch.eye(1, CLASS_COUNT))
    selector.bias.zero_()
    return nn.Sequential(*network, selector).eval()


def generate_workloads():
    """Yield a `Workload` for each architecture, with one output and with all, and with one row and with a batch."""
    for architecture, batch_size in BATCH_SIZES.items():
        full_network, inputs = train_network(architecture)
        networks = {1: select_first_output(full_network), CLASS_COUNT: full_network}
        background = inputs[:BACKGROUND_SIZE]
        for output_count, network in networks.items():
            for row_count in (1, batch_size):
                rows = inputs[BACKGROUND_SIZE : BACKGROUND_SIZE + row_count]
                yield Workload(architecture, output_count, network, rows, background)
