"""JSON documents in a file: an array of them, a single one, or one after another as in JSON Lines."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from whyso.core.errors import WhysoError
from whyso.data.documents import DEPTH_LIMIT_MESSAGE
from whyso.io.decoding import Encoding, detect_encoding, open_text, report_read_errors

_NON_SPACE = re.compile(r"\S")
_BLOCK_CHARACTERS = 1 << 20
_BLOCK_GROWTH_FACTOR = 4  # keeps the repeated parsing of one long value linear


def read_documents(path: Path, encoding: str | None = None) -> list[object]:
    """Return the documents of the file, of which there must be at least one. `encoding` is detected if it is None."""
    with report_read_errors(path):
        documents = list(iterate_documents(path, Encoding(encoding) if encoding else detect_encoding(path)))
    if not documents:
        raise WhysoError(f"The file {str(path)!r} holds no documents.")
    return documents


def iterate_documents(path: Path, encoding: Encoding) -> Iterator[object]:
    """Yield the file's values, or the items of its only value if that is an array."""
    values = _iterate_values(path, encoding)
    first_values = list(islice(values, 2))
    if len(first_values) == 1 and isinstance(first_values[0], list):
        yield from first_values[0]
    else:
        yield from chain(first_values, values)


def _iterate_values(path: Path, encoding: Encoding) -> Iterator[object]:
    """Read whole lines, a block at a time. A value that runs past its block is parsed again with more lines."""
    decoder = json.JSONDecoder()
    text = ""
    line_offset = 0
    with open_text(path, encoding) as file:
        while True:
            block = "".join(file.readlines(max(_BLOCK_CHARACTERS, _BLOCK_GROWTH_FACTOR * len(text))))
            text += block
            offset = 0
            while value_start := _NON_SPACE.search(text, offset):
                offset = value_start.start()
                try:
                    value, offset = decoder.raw_decode(text, offset)
                except (ValueError, RecursionError) as error:
                    error_offset = getattr(error, "pos", offset)
                    if block and error_offset == len(text):
                        break
                    is_too_deep = isinstance(error, RecursionError)
                    cause = (
                        DEPTH_LIMIT_MESSAGE if is_too_deep else f"It is not valid JSON: {getattr(error, 'msg', error)}."
                    )
                    line = line_offset + text.count("\n", 0, error_offset) + 1
                    raise WhysoError(f"{str(path)!r}, line {line}: {cause}") from None
                yield value
            if not block:
                return
            line_offset += text.count("\n", 0, offset)
            text = text[offset:]
