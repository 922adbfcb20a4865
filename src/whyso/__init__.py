"""whyso explains a model's predictions: what mattered, what was enough, and what would change it."""

from importlib import import_module
from typing import TYPE_CHECKING

from whyso.core import workers as _workers  # noqa: F401 (it registers the fork hooks)
from whyso.core.errors import WhysoError
from whyso.games.game import Game
from whyso.results.attribution import Attribution
from whyso.results.correlations import Correlations
from whyso.results.interactions import Interactions
from whyso.results.many import Many
from whyso.results.reasons import Contrast, Reason, Reasons, Verdict
from whyso.results.semantics import Semantics

if TYPE_CHECKING:  # at run time, `__getattr__` imports these on first use
    from whyso import distributed, frameworks, hmil, llm, maskers, methods, plot, pruning, surrogates, trees  # noqa: F401
    from whyso.configuration import configure  # noqa: F401
    from whyso.explainer import Explainer
    from whyso.storage import load  # noqa: F401

__version__ = "0.1.0"
__all__ = [
    "Attribution",
    "Contrast",
    "Correlations",
    "Explainer",
    "Game",
    "Interactions",
    "Many",
    "Reason",
    "Reasons",
    "Semantics",
    "Verdict",
    "WhysoError",
    "maskers",
]

_LAZY_MODULES = (
    "distributed",
    "frameworks",
    "hmil",
    "llm",
    "maskers",
    "methods",
    "plot",
    "pruning",
    "surrogates",
    "trees",
)
_MODULES_OF_LAZY_NAMES = {"Explainer": "explainer", "configure": "configuration", "load": "storage"}


def __getattr__(name: str) -> object:
    if name in _LAZY_MODULES:
        return import_module(f"whyso.{name}")
    if name in _MODULES_OF_LAZY_NAMES:
        return getattr(import_module(f"whyso.{_MODULES_OF_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'whyso' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), "maskers", *_MODULES_OF_LAZY_NAMES})
