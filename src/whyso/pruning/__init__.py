"""Building blocks for a custom search: a flat mask over the parts of one input, and the moves that change it."""

from whyso.pruning.pruner import Pruner
from whyso.pruning.view import MaskView

__all__ = ["MaskView", "Pruner"]
