"""Splits a text into words, sentences, lines, paragraphs or a tokenizer's pieces."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from whyso.core.errors import WhysoError

SpanTuple = tuple[int, int] | tuple[int, int, str | None]  # start, stop and an optional name
Partitioner = Callable[[str], Iterable[SpanTuple]]

_HAN = r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_HIRAGANA = r"\u3041-\u309f"
_KATAKANA = r"\u30a0-\u30ff"
# Characters of scripts that have no spaces between words, with Thai, Lao and full-width punctuation.
UNSPACED_CHARACTER = re.compile(rf"[{_HAN}{_HIRAGANA}{_KATAKANA}\u0e00-\u0eff\u3000-\u303f\uff00-\uff65]")
_PATTERNS = {
    # Chinese and Japanese have no spaces, so an ideograph or a run of one kana counts as a word.
    "word": rf"[^\s{_HAN}{_HIRAGANA}{_KATAKANA}]+|[{_HAN}]|[{_HIRAGANA}]+|[{_KATAKANA}]+",
    "line": r"\S(?:[^\n]*\S)?",
    "paragraph": r"\S+(?:(?:[^\S\n]++|[^\S\n]*+\n[^\S\n]*+)\S+)*+",
    "message": r"(?s).+",
}
UNITS = ("word", "sentence", "line", "paragraph", "message")


def find_spans(text: str, unit: str, language: str = "en") -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) of each `unit` of `text`. `language` selects the abbreviations of sentences."""
    if unit == "sentence":
        return _find_sentences(text, language)
    return (match.span() for match in re.finditer(_PATTERNS[unit], text))


def _find_sentences(text: str, language: str) -> Iterator[tuple[int, int]]:
    import sentencex

    # The segmenter takes UTF-8, which has no lone surrogates. Each becomes one other character.
    text = text.encode(errors="replace").decode()
    start = 0
    for segment in sentencex.segment(language, text):
        if sentence := segment.strip():
            start = text.index(sentence, start)
            yield start, start + len(sentence)
            start += len(sentence)


def find_finer_unit(text: str, language: str = "en") -> str | None:
    """Return the coarsest of "paragraph", "sentence" and "word" of which `text` has several, if there is one."""
    for unit in ("paragraph", "sentence", "word"):
        if len(list(islice(find_spans(text, unit, language), 2))) == 2:
            return unit
    return None


def is_tokenizer(value: object) -> bool:
    """Return whether `value` is a Hugging Face tokenizer."""
    return hasattr(value, "all_special_tokens")


def select_partitioner(by: Any, whole_words: bool, language: str) -> Partitioner:
    """Return the function from a text to its spans, for a unit's name, a tokenizer or such a function."""
    if is_tokenizer(by):
        return partial(_find_token_spans, by, whole_words)
    return by if callable(by) else partial(find_spans, unit=by, language=language)


def _find_token_spans(tokenizer: Any, whole_words: bool, text: str) -> list[tuple[int, int]]:
    """Return the span of each token except special ones. Tokens that share a character, such as bytes, are merged."""
    if not getattr(tokenizer, "is_fast", False):
        raise WhysoError(f"The tokenizer must be a fast one, which returns offsets; got a {type(tokenizer).__name__}.")
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    special_tokens = tokenizer.all_special_tokens
    spans: list[tuple[int, int]] = []
    previous_word = None
    for (start, stop), word in zip(encoded["offset_mapping"], encoded.word_ids()):
        piece = text[start:stop]
        if not piece.strip() or piece.strip() in special_tokens:
            previous_word = None
            continue
        stripped_start = stop - len(piece.lstrip())
        stripped_stop = start + len(piece.rstrip())
        continues_word = whole_words and word == previous_word
        if spans and (stripped_start < spans[-1][1] or continues_word):
            stripped_start, _ = spans.pop()
        spans.append((stripped_start, stripped_stop))
        previous_word = word
    return spans
