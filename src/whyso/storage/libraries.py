"""The optional libraries that a saved file may need."""

from importlib.util import find_spec

from whyso.core.errors import WhysoError


def require_library(name: str) -> None:
    """Raise `WhysoError` unless the top-level module `name` is installed."""
    if not find_spec(name):
        raise WhysoError(f"This file holds data of {name}, which is not installed.")
