"""A Keras model of the PyTorch backend, with the calling convention of a PyTorch module."""

from functools import partial
from typing import Any

from torch import Tensor, nn


class KerasModule(nn.Module):
    """Shares the parameters of `model`, and calls it in inference mode.

    `model` is not a submodule, because Keras ignores the `training` flag of PyTorch, and leaves it set.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.function = partial(model, training=False)
        self.shared_parameters = nn.ParameterList(model.parameters())
        self.eval()

    def forward(self, *inputs: Tensor, **named_inputs: Tensor) -> object:
        """Return the model's outputs. Keras takes several inputs as one list or dict."""
        if named_inputs:
            return self.function(named_inputs)
        return self.function(inputs[0] if len(inputs) == 1 else list(inputs))
