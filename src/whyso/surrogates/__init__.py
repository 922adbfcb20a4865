"""Surrogates, which are fitted once to a model's scores and are then fast to explain. Pass one to `Explainer`."""

from whyso.surrogates.neighbours import Neighbours
from whyso.surrogates.proxies import MissingProxy, TreeProxy

__all__ = ["MissingProxy", "Neighbours", "TreeProxy"]
