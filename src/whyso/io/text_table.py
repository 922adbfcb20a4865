"""A table whose cells are still text, and the options with which it is read."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from whyso.core.arrays import Bools
from whyso.core.errors import WhysoError, require_choice
from whyso.io.decoding import Encoding

if TYPE_CHECKING:
    import pyarrow as pa

Cells: TypeAlias = "pa.Array"  # strings, in which an empty cell is null

_BATCH_CELLS = 1 << 19
_MIN_BATCH_ROWS = 2048


class Batch(NamedTuple):
    """Some columns of consecutive rows. `blank_mask` marks the rows that are empty in every column of the file."""

    columns: Sequence[Cells]
    blank_mask: Bools


@dataclass(frozen=True)
class TextFormat:
    """How a text file is written. An option that is None is inferred from the file and the model."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    blank_rows: str | None = None

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal, (None, ".", ","))
        require_choice("header", self.header, (None, True, False))
        require_choice("blank_rows", self.blank_rows, (None, "keep", "skip"))
        if self.delimiter in ("tab", "\\t"):  # a tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        delimiter = "," if self.delimiter is None else self.delimiter
        if not isinstance(delimiter, str) or len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise WhysoError(f"delimiter must be 'tab' or one ASCII character other than a quote; got {delimiter!r}.")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, TypeError):
                raise WhysoError(f"encoding={self.encoding!r} is not a text encoding that Python knows.") from None
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name.replace("utf-8-sig", "utf-8"))


@dataclass(frozen=True)
class TextTable:
    """A table whose cells have not been converted yet.

    Attributes
    ----------
    column_names : list of str or None
        None if the file has no header.
    read_batches : callable
        Takes column indices, and yields those columns one batch of rows at a time. It may be called repeatedly.
    implies_point : bool
        Whether `1.100` is a fraction unless other cells show otherwise.
    is_padded : bool
        Whether the spaces around a cell are layout, and not content.
    is_sheet : bool
        Whether the table is in a spreadsheet, where a gap between rows looks like a row of missing values.
    has_detached_tail : callable
        Returns whether a blank line separates the trailing blank rows from the table.
    """

    path: Path
    column_names: list[str] | None
    width: int
    read_batches: Callable[[Sequence[int]], Iterator[Batch]]
    encoding: Encoding = Encoding("utf-8")  # noqa: RUF009
    implies_point: bool = True
    is_padded: bool = False
    is_sheet: bool = False
    has_detached_tail: Callable[[], bool] = lambda: False


def get_batch_size(width: int) -> int:
    """Return the row count of a batch. A wide table takes more cells, since each column has a fixed cost."""
    return max(_BATCH_CELLS // width, _MIN_BATCH_ROWS)
