"""The private PyTorch attribute that reveals in-place updates. It has no public equivalent."""

from typing import Any


def get_parameter_versions(network: Any) -> list[tuple[int, int]]:
    """Return the address and the count of in-place updates of each parameter of a `torch.nn.Module`."""
    return [(parameter.data_ptr(), parameter._version) for parameter in network.parameters()]
