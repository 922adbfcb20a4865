"""Tree models: one flat ensemble type, a reader for each library, and kernels for exact values."""

from whyso.trees.build import Leaf, Split, build
from whyso.trees.ensemble import Ensemble
from whyso.trees.readers import read, read_xgboost_dump

__all__ = ["Ensemble", "Leaf", "Split", "build", "read", "read_xgboost_dump"]
