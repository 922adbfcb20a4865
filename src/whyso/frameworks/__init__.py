"""Networks of frameworks other than PyTorch, and the base class for adding one."""

from whyso.frameworks.base import Model
from whyso.frameworks.jax_model import Jax
from whyso.frameworks.onnx_model import Onnx

__all__ = ["Jax", "Model", "Onnx"]
