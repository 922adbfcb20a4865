"""Language models, local or behind a server. Only `Transformers` needs PyTorch, so it is imported on first use."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from whyso.core.errors import WhysoError
from whyso.llm.scores import Judged, LogProb, Similarity
from whyso.llm.server import Server

if TYPE_CHECKING:
    from whyso.llm.local import Transformers

__all__ = ["Judged", "LogProb", "Server", "Similarity", "Transformers"]


def __getattr__(name: str) -> object:
    if name != "Transformers":
        raise AttributeError(f"module 'whyso.llm' has no attribute {name!r}")
    if not (find_spec("torch") and find_spec("transformers")):
        raise WhysoError("llm.Transformers needs PyTorch and Transformers. Install whyso with its `llm` extra.")
    from whyso.llm.local import Transformers

    return Transformers
