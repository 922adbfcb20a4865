"""CSV and TSV files. Arrow parses them, with the standard double quote."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from whyso.core.arrays import Bools
from whyso.core.errors import WhysoError
from whyso.core.formatting import format_value
from whyso.io.decoding import Encoding, is_gzipped, open_text
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.header import MAX_HEADER_ROWS, Row, are_row_names, find_header, find_named_row
from whyso.io.text_table import Batch, Cells, TextFormat, TextTable, get_batch_size

_DELIMITERS = "\t;|,"  # of two that fit alike, the earlier is less likely to be inside a cell
_SAMPLE_LINES = 2 * MAX_HEADER_ROWS
_BLOCK_BYTES = 1 << 21
_BLOCK_LINES = 256  # each column has a fixed cost in each block
_MAX_BLOCK_BYTES = 1 << 26
_ROW_COUNT_FOOTER = re.compile(r"\(\d+ [^()\d]+\)")  # as SQL clients print it, in any language


class _Sample(NamedTuple):
    """The first rows under one delimiter, and the number of lines up to the end of each."""

    delimiter: str
    rows: list[Row]
    line_counts: list[int]


def open_delimited(path: Path, encoding: Encoding, expected: ExpectedSchema, text_format: TextFormat) -> TextTable:
    """Open a delimited file. The delimiter and the header are inferred from its first lines."""
    with open_text(path, encoding, errors="replace") as file:  # the cells that are read are checked later
        lines = list(islice(file, _SAMPLE_LINES))
    samples = [_parse_sample(lines, delimiter) for delimiter in text_format.delimiter or _DELIMITERS]
    sample = max(samples, key=lambda sample: _rank_sample(sample, expected))
    if not sample.rows:
        raise WhysoError(f"The file {str(path)!r} is empty.")
    column_names, data_start = find_header(sample.rows, expected, text_format.header)
    data_rows = sample.rows[data_start:]
    if column_names is None and data_rows and data_start and len(sample.rows[data_start - 1]) != len(data_rows[0]):
        raise WhysoError(f"The first line of {str(path)!r} has another number of cells than the lines after it.")
    if column_names is not None:
        column_names = _align_header(column_names, data_rows)
    width = len(column_names or sample.rows[min(data_start, len(sample.rows) - 1)])
    skipped_line_count = sample.line_counts[data_start - 1] if data_start else 0
    block_size = min(max(_BLOCK_BYTES, _BLOCK_LINES * max(map(len, lines))), _MAX_BLOCK_BYTES)
    reader = _Reader(path, encoding, sample.delimiter, width, skipped_line_count, block_size)
    is_padded = _is_padded(column_names or (), expected)
    return TextTable(
        path,
        column_names,
        width,
        reader.read_batches,
        encoding,
        implies_point=sample.delimiter == ",",
        is_padded=is_padded,
        has_detached_tail=reader.has_detached_tail,
    )


def _parse_sample(lines: Sequence[str], delimiter: str) -> _Sample:
    sample = _Sample(delimiter, [], [])
    reader = csv.reader(lines, delimiter=delimiter)
    with suppress(csv.Error):  # a cell over this parser's size limit ends the sample
        for row in reader:
            is_blank_line = not row or (len(row) == 1 and row[0].isspace())
            if not is_blank_line:
                sample.rows.append(row)
                sample.line_counts.append(reader.line_num)
    return sample


def _rank_sample(sample: _Sample, expected: ExpectedSchema) -> tuple[int, int]:
    """Rank a delimiter by the model's names that it reveals, and then by the rows that it splits to one width."""
    widths = Counter(len(row) for row in sample.rows if len(row) > 1)
    _, name_count = find_named_row(sample.rows, expected)
    is_default = sample.delimiter == "," and not widths  # a single column
    return name_count, 2 * max(widths.values(), default=0) + is_default


def _align_header(names: list[str], data_rows: Sequence[Row]) -> list[str]:
    """Add or remove an unnamed column, where every row has one cell more or fewer than the header."""
    complete_rows = data_rows[:-1] or data_rows  # the sample may cut its last row
    rows = [row for row in complete_rows if len(row) > 1]
    widths = {len(row) for row in rows}
    if widths == {len(names) - 1} and not names[-1].strip():
        return names[:-1]
    if widths != {len(names) + 1}:
        return names
    first_cells = [row[0] for row in rows]
    if any(row[-1].strip() for row in rows):
        # R writes row names without a header cell.
        return ["", *names] if are_row_names(first_cells) else names
    counters = [[str(start + index) for index in range(len(rows))] for start in (0, 1)]
    if len(rows) > 1 and first_cells in counters:
        raise WhysoError(
            f"The rows have another number of cells than the header: {len(names) + 1}, and not {len(names)}. Either "
            "the first cell is a row number or each row ends with a delimiter. Add a delimiter to that end of the "
            "header."
        )
    return [*names, ""]


def _is_padded(column_names: Sequence[str], expected: ExpectedSchema) -> bool:
    """Return whether a space follows each delimiter of the header, and is not part of the model's names."""
    later_names = [name for name in column_names[1:] if name]
    return bool(later_names) and all(name[0] == " " and expected.find_index(name) is None for name in later_names)


@dataclass
class _InvalidRowHandler:
    """Decides on each row that has the wrong number of cells. Only blank lines and a footer are skipped."""

    has_footer: bool = False
    invalid_row: arrow_csv.InvalidRow | None = None

    def __call__(self, row: arrow_csv.InvalidRow) -> str:
        text = row.text.strip()
        if _ROW_COUNT_FOOTER.fullmatch(text):
            self.has_footer = True
        elif text and not (self.has_footer and text.startswith("Completion time")):
            self.invalid_row = row
            return "error"
        return "skip"


@dataclass(frozen=True)
class _Reader:
    """Parses the rows of a file whose dialect is known."""

    path: Path
    encoding: Encoding
    delimiter: str
    width: int
    skipped_line_count: int
    block_size: int

    def read_batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        """Yield every row after the header."""
        last_cell = None
        for table in self._read_tables(_InvalidRowHandler()):
            last_cell = table.column(self.width - 1)[-1].as_py() if len(table) else last_cell
            yield Batch([self._decode_cells(table.column(column)) for column in columns], _compute_blank_mask(table))
        if last_cell and b"\n" in last_cell.replace(b"\r", b"\n"):
            self._require_closed_quote()

    def has_detached_tail(self) -> bool:
        """Return whether a blank line follows the last row that has a cell, and none precedes that row."""
        follows_blank_line = False
        is_detached = False
        is_double_spaced = False
        is_directly_after_data = False
        with open_text(self.path, self.encoding, errors="replace") as file:
            for line in file:
                has_cell = bool(line.replace(self.delimiter, "").strip())
                is_blank_line = not has_cell and self.delimiter not in line
                if has_cell:
                    is_double_spaced = follows_blank_line
                    is_detached = False
                elif is_directly_after_data:
                    is_detached = is_blank_line
                is_directly_after_data = has_cell
                follows_blank_line = is_blank_line
        return self.width > 1 and is_detached and not is_double_spaced

    def _read_tables(self, row_handler: _InvalidRowHandler) -> Iterator[pa.Table]:
        names = [str(column) for column in range(self.width)]
        read_options = arrow_csv.ReadOptions(
            use_threads=False,
            block_size=self.block_size,
            skip_rows=self.skipped_line_count,
            column_names=names,
            encoding=self.encoding.name,
        )
        parse_options = arrow_csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=self.width > 1,  # in a single column, an empty line is a missing cell
            invalid_row_handler=row_handler,
        )
        # As bytes, the columns that are not read need not be valid text.
        convert_options = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        try:
            with pa.input_stream(self.path, "gzip" if is_gzipped(self.path) else None) as file:
                blocks = []
                for block in arrow_csv.open_csv(file, read_options, parse_options, convert_options):
                    blocks.append(block)
                    if sum(map(len, blocks)) >= get_batch_size(self.width):
                        yield pa.Table.from_batches(blocks)
                        blocks = []
                if blocks:
                    yield pa.Table.from_batches(blocks)
        except pa.ArrowInvalid as error:
            row = row_handler.invalid_row
            if row is not None:
                raise WhysoError(
                    f"Row {row.number} of {str(self.path)!r} has another number of cells than the table: "
                    f"{row.actual_columns}, and not {self.width}, with the delimiter {self.delimiter!r}. "
                    f"It reads: {format_value(row.text, 80)}"
                ) from error
            if "straddl" in str(error):
                raise WhysoError(
                    f"{str(self.path)!r} has a double quote that is never closed, or a row of more than "
                    f"{self.block_size:,} bytes."
                ) from error
            if "Empty CSV" not in str(error) and "Could not skip initial" not in str(error):
                raise

    def _require_closed_quote(self) -> None:
        # Arrow lets the end of the file close a quote, so the last cell could hide any number of rows.
        with open_text(self.path, self.encoding, errors="replace") as file:
            (last_line,) = deque(filter(str.strip, file), maxlen=1)
        if not last_line.rstrip().endswith('"'):
            raise WhysoError(f"{str(self.path)!r} has a double quote in its last column that is never closed.")

    def _decode_cells(self, cells: pa.ChunkedArray) -> Cells:
        try:
            return cells.combine_chunks().cast(pa.string())
        except pa.ArrowInvalid:
            for cell in cells.drop_null().to_pylist():
                cell.decode()  # raises with the bytes that are wrong
            raise


def _compute_blank_mask(table: pa.Table) -> Bools:
    """Return whether each row is null in every column."""
    blank_mask = np.ones(len(table), bool)
    for column in table.itercolumns():
        blank_mask &= np.asarray(column.is_null()) if column.null_count else False
        if not blank_mask.any():
            break
    return blank_mask
