"""The private PyTorch APIs that whyso uses still behave as it assumes."""

import pytest

torch = pytest.importorskip("torch")

from whyso.neural import torch_internals  # noqa: E402


def test_the_dispatch_mode_receives_operations_with_their_schemas():
    argument_names = []

    class Recorder(torch_internals.EagerDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            argument_names.extend(argument.name for argument in torch_internals.get_schema_arguments(func))
            return func(*args, **(kwargs or {}))

    values, indices = torch.ones(3), torch.tensor([1])
    with Recorder():
        values.index_select(0, indices)
    assert argument_names == ["self", "dim", "index"]
    assert torch_internals.get_schema_arguments(len) == []


def test_nested_arguments_flatten_and_unflatten():
    nested = (1, [2, 3]), {"dim": 4}
    leaves, structure = torch_internals.tree_flatten(nested)
    assert leaves == torch_internals.tree_leaves(nested) == [1, 2, 3, 4]
    assert structure == torch_internals.tree_structure(nested)
    assert torch_internals.tree_unflatten(leaves, structure) == nested


def test_versions_count_changes_in_place():
    assert torch_internals.get_version(torch.zeros(2).add_(1).mul_(2)) == 2
    with torch.inference_mode():
        assert torch_internals.get_version(torch.zeros(2)) is None


def test_state_tensors_are_the_parameters_and_buffers():
    network = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.BatchNorm1d(2))
    expected = [*network.parameters(), *network.buffers()]
    assert sorted(map(id, torch_internals.list_state_tensors(network))) == sorted(map(id, expected))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of PyTorch has no oneDNN")
def test_onednn_computes_a_linear_layer():
    inputs, weight, bias = torch.randn(5, 4), torch.randn(4, 3).T, torch.randn(3)
    assert torch_internals.has_onednn_linear()
    torch.testing.assert_close(torch_internals.apply_onednn_linear(inputs, weight, bias), inputs @ weight.T + bias)
