"""Reads cells as text: categories that the model knows, and free text or ids, which stay unchanged."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import pyarrow as pa
from pyarrow import compute

from whyso.core.errors import WhysoError
from whyso.io.decoding import DEFAULT_CODE_PAGE, Encoding
from whyso.io.numbers import MISSING_MARKERS, SPACES
from whyso.io.text_table import Cells

_NOT_ASCII = r"[^\x00-\x7f]"
_NOT_WESTERN_LETTER = r"[^\x00-\x7f\x{c0}-\x{ff}]"  # another code page, misread as the default, rarely avoids these


class CategoricalColumn:
    """A known category stays as it is, even if it looks like a number or a missing value.

    A cell that differs from one only in its spaces, or in how its accents are encoded, is that category. A cell that
    differs as a typo or a spreadsheet would alter it may also be another category, so it is an error.
    """

    def __init__(self, name: str, categories: Sequence[str], encoding: Encoding) -> None:
        self.name = name
        self.encoding = encoding
        self.categories = set(categories)
        self.category_by_spelling = {_normalize_spaces(category): category for category in categories}
        self.category_by_loose_key = {_compute_loose_key(category): category for category in categories}

    def convert_batch(self, cells: Cells) -> Cells:
        """Return the categories, dictionary-encoded."""
        encoded_cells = (cells.fill_null("") if "" in self.categories else cells).dictionary_encode()
        distinct_cells = encoded_cells.dictionary.to_pylist()
        categories = list(map(self._resolve_cell, distinct_cells))
        if categories == distinct_cells:
            return encoded_cells
        return pa.array(categories, pa.string()).take(encoded_cells.indices).dictionary_encode()

    def _resolve_cell(self, cell: str) -> str | None:
        if cell in self.categories:
            return cell
        spelling = _normalize_spaces(cell)
        if spelling in self.category_by_spelling:
            return self.category_by_spelling[spelling]
        category = self.category_by_loose_key.get(_compute_loose_key(cell)) if spelling else None
        if category is not None:
            raise WhysoError(
                f"Column {self.name!r} holds {cell!r}, but the model knows {category!r}. A spreadsheet or a typo "
                "may have altered it. Correct it, or use Parquet if it is another category."
            )
        if spelling.lower() in MISSING_MARKERS:
            return None
        if self.encoding.status != "certain" and not cell.isascii():
            raise _make_encoding_error(self.name, cell, self.encoding, "the model does not know that category")
        if not cell.isascii() and (category := _repair_double_encoding(cell)) in self.categories:
            raise WhysoError(f"Column {self.name!r} holds {cell!r}, which is {category!r} saved in the wrong encoding.")
        return cell


def require_certain_text(name: str, cells: Cells, encoding: Encoding, is_id: bool) -> None:
    """Raise if a cell depends on a guessed encoding. Only an id may have Western letters in the default code page."""
    if encoding.status != "guessed":
        return
    pattern = _NOT_WESTERN_LETTER if is_id and encoding.name == DEFAULT_CODE_PAGE else _NOT_ASCII
    uncertain_cells = cells.filter(compute.match_substring_regex(cells, pattern))
    if len(uncertain_cells):
        raise _make_encoding_error(name, uncertain_cells[0].as_py(), encoding, "the model cannot confirm that")


def strip_padding(cells: Cells) -> Cells:
    """Remove the spaces around each cell. A cell of only spaces becomes null."""
    trimmed_cells = compute.utf8_trim(cells, SPACES)
    return compute.if_else(compute.equal(trimmed_cells, ""), None, trimmed_cells)


def _make_encoding_error(name: str, cell: str, encoding: Encoding, cause: str) -> WhysoError:
    return WhysoError(
        f"The file is not UTF-8. Column {name!r} holds {cell!r} if the encoding is {encoding.name}, but {cause}. "
        "Pass --encoding, or save the file as UTF-8."
    )


def _normalize_spaces(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _compute_loose_key(text: str) -> str | Decimal:
    """Return a key that is equal for `Oslo` and `OSLO.`, for `007` and `7.0`, and for `08:30` and `8:30:00`."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    key = "".join(filter(str.isprintable, " ".join(words))).rstrip(".")
    with suppress(InvalidOperation):
        number = Decimal(key.replace(",", "."))
        if number.is_finite() and "_" not in key:
            return number
    return re.sub(r"^0?(\d\d?:\d\d)(:00)?$", r"\1", key)


def _repair_double_encoding(text: str) -> str | None:
    """Return the UTF-8 text that reads as `text` in the default code page, as after a spreadsheet's wrong guess."""
    with suppress(UnicodeError):
        return text.encode(DEFAULT_CODE_PAGE).decode()
    return None
