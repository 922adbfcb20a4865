"""Decodes files. charset-normalizer proposes encodings, and the model's names and categories confirm one."""

import codecs
import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TextIO, cast

from whyso.core.errors import WhysoError

_SAMPLE_BYTES = 1 << 16
_WIDE_PREFIX_BYTES = 4  # in UTF-16 without a byte order mark, a first ASCII character has a NUL byte
_MAX_CHAOS = 0.2  # charset-normalizer's own bound on a plausible reading
_UNLIMITED_CHAOS = 9  # a table is not prose, so no reading is excluded for its chaos
_ERROR_CONTEXT_BYTES = 20
_CELL_BOUNDARY = re.compile(r' *[,;\t|"\r\n] *')
DEFAULT_CODE_PAGE = "cp1252"


class Encoding(NamedTuple):
    """A code page is "confirmed" if it spells one of the model's names or categories, and otherwise "guessed"."""

    name: str
    status: Literal["certain", "confirmed", "guessed"] = "certain"


def is_gzipped(path: Path) -> bool:
    """Return whether the file name ends in `.gz`."""
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> BinaryIO:
    """Open the file for binary reading, decompressed if it is gzipped."""
    return cast(BinaryIO, gzip.open(path) if is_gzipped(path) else path.open("rb"))


def open_text(path: Path, encoding: Encoding, errors: str = "strict") -> TextIO:
    """Open the file without its byte order mark."""
    codec_name = "utf-8-sig" if encoding.name == "utf-8" else encoding.name
    return TextIOWrapper(open_bytes(path), codec_name, errors)


def detect_encoding(path: Path, known_texts: Collection[str] = ()) -> Encoding:
    """Return the encoding of the first block of the file that is not plain ASCII."""
    with open_bytes(path) as file:
        blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), None)
        if sample is None:
            return Encoding("utf-8")
        may_be_wide = b"\0" in sample[:_WIDE_PREFIX_BYTES] or sample.startswith((codecs.BOM_LE, codecs.BOM_BE))
        if not may_be_wide:  # complete a character that the block cuts
            sample += file.readline(_SAMPLE_BYTES)
    from charset_normalizer import from_bytes

    candidates = from_bytes(sample, threshold=_UNLIMITED_CHAOS)
    matches = {name: match for match in candidates for name in match.could_be_from_charset}
    wide_names = [name for name in matches if name.startswith(("utf_16", "utf_32"))]
    if may_be_wide and wide_names:
        return Encoding(wide_names[0])
    matches = {name: match for name, match in matches.items() if name not in wide_names}
    if "utf_8" in matches or not matches:
        return Encoding("utf-8")
    evidence = {text for text in known_texts if not text.isascii()}

    def rank_encoding(name: str) -> tuple[int, bool]:
        confirmed_texts = evidence.intersection(_CELL_BOUNDARY.split(str(matches[name]))) if evidence else ()
        return len(confirmed_texts), name == DEFAULT_CODE_PAGE and matches[name].chaos < _MAX_CHAOS

    best_name = max(matches, key=rank_encoding)
    confirmed_count, _ = rank_encoding(best_name)
    return Encoding(best_name, "confirmed" if confirmed_count else "guessed")


@contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Convert decoding and I/O errors to a `WhysoError` that names `path`."""
    try:
        yield
    except UnicodeDecodeError as error:
        context = error.object[max(error.start - _ERROR_CONTEXT_BYTES, 0) : error.end + _ERROR_CONTEXT_BYTES]
        raise WhysoError(
            f"Cannot read {str(path)!r}: the bytes {context!r} are not valid {error.encoding}. "
            "Save the file as UTF-8, or pass --encoding."
        ) from error
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise WhysoError(f"Cannot read {str(path)!r}: {getattr(error, 'strerror', None) or error}.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return the text of the file. `encoding` is detected if it is None."""
    with report_read_errors(path):
        resolved_encoding = Encoding(encoding) if encoding else detect_encoding(path)
        with open_text(path, resolved_encoding) as file:
            return file.read()
