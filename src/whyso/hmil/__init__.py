"""Hierarchical multi-instance networks, which learn from JSON documents as they are (Pevný and Somol, 2016)."""

from importlib.util import find_spec

from whyso.core.errors import WhysoError

if not find_spec("torch"):
    raise WhysoError("whyso.hmil needs PyTorch. Install whyso with its `torch` extra.")

from whyso.hmil.extractors import Array, Category, Map, NGram, Number, Object
from whyso.hmil.model import Model, load
from whyso.hmil.schema import Schema
from whyso.hmil.training import fit

__all__ = ["Array", "Category", "Map", "Model", "NGram", "Number", "Object", "Schema", "fit", "load"]
