"""The base classes of results. Storage and plotting are higher layers, so they are imported on first use."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from whyso.results.description import Description

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from whyso.plot import Plots


class Saveable:
    """An object that can be the top-level content of a saved file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this object to a file that `whyso.load` reads. The file contains no pickle.

        Parameters
        ----------
        path : str or path-like
            A `.json` file or, for a result, a `.parquet` file. It is replaced atomically.

        Raises
        ------
        WhysoError
            If `path` has another suffix or is not writable, or the object holds a value that requires pickle.
        """
        from whyso.storage import save

        save(self, path)


class Result(Saveable, ABC):
    """An explanation that can be printed, plotted and saved."""

    @abstractmethod
    def build_description(self) -> Description:
        """Return the headline, lines and closing text that `repr` prints."""

    @property
    def plot(self) -> Plots[Axes]:
        """The plots of this result: `plot()` draws the default, and methods such as `plot.bar()` draw the others."""
        from whyso.plot import Plots, draw

        return Plots(self, draw)

    def __repr__(self) -> str:
        return self.build_description().to_text()

    def _repr_html_(self) -> str:
        from whyso.plot.notebook import render_result

        return render_result(self)
