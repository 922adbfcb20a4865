"""A text that is split into pieces, some of which are players, and how it is rendered when some are absent."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import compress, groupby, islice
from typing import NamedTuple

from whyso.core.errors import WhysoError
from whyso.core.masks import hash_bytes
from whyso.games.players import Players, format_message_prefix
from whyso.maskers.spans import UNSPACED_CHARACTER, SpanTuple, find_finer_unit, find_spans

MAX_CHARACTERS = 10_000_000
MAX_PLAYERS = 250_000
_MIN_RUN_PIECES = 8  # merging a shorter run saves no time

Piece = tuple[str, str, int | None]


class Span(NamedTuple):
    """The characters of one player, and its name if that is not its text."""

    start: int
    stop: int
    name: str | None = None

    def format_id(self, prefix: str) -> str:
        """Return the player's identifier. `prefix` identifies the passage."""
        return f"{prefix}:{self.start}-{self.stop}"


class MessageOrigin(NamedTuple):
    """The message of a conversation that a text belongs to."""

    message_index: int
    role: str


class Passage:
    """One `text`, whose `spans` are players. All other text is always present. Only a conversation's has an `origin`.

    Each of `pieces` is a tuple of the preceding white space, the piece's text, and its player or None.
    """

    def __init__(self, text: str, spans: Iterable[SpanTuple], origin: MessageOrigin | None = None) -> None:
        self.text = text
        self.origin = origin
        self.spans = [Span(*span) for span in spans]
        self.pieces: list[tuple[str, str, int | None]] = []
        sentinel = Span(len(text), len(text))  # collects the text after the last span
        previous_stop = 0
        for player, (start, stop, _) in enumerate([*self.spans, sentinel]):
            if not previous_stop <= start <= stop <= len(text):
                raise WhysoError(
                    f"The span {start, stop} is out of order, or outside a text of {len(text)} characters."
                )
            separator = text[previous_stop:start]
            if fixed_text := separator.strip():
                leading_length = len(separator) - len(separator.lstrip())
                self.pieces.append((separator[:leading_length], fixed_text, None))
                separator = separator[leading_length + len(fixed_text) :]
            self.pieces.append((separator, text[start:stop], player))
            previous_stop = stop
        self._trailing_space, _, _ = self.pieces.pop()

    def split_spans(self, ids: Collection[str], prefix: str, language: str) -> "Passage":
        """Return the passage in which the spans with these identifiers are split into finer units, recursively."""

        def split_span(span: Span) -> list[Span]:
            if span.format_id(prefix) not in ids:
                return [span]
            text = self.text[span.start : span.stop]
            unit = find_finer_unit(text, language) or "word"
            finer_spans = []
            for start, stop in find_spans(text, unit, language):
                finer_spans += split_span(Span(span.start + start, span.start + stop))
            return finer_spans

        return Passage(self.text, [finer_span for span in self.spans for finer_span in split_span(span)], self.origin)

    def render_text(self, present: Sequence[bool], replace: Callable[[str], str] | None, separate_words: bool) -> str:
        """Return the text with the absent pieces replaced by `replace(piece)`, or deleted if `replace` is None.

        A deletion leaves the widest of the separators around it. With `separate_words`, it leaves a space where the
        remaining pieces would otherwise join into another word.
        """
        parts: list[str] = []
        pending_separator = None  # the widest one since the last remaining piece, after a deletion
        for separator, piece, player in self.pieces if replace else self._merge_runs(present):
            if pending_separator is not None:
                if not parts:
                    separator = ""
                elif separator != pending_separator:  # most are equal, and measuring them is slow
                    separator = max(pending_separator, separator, key=_measure_separator)
            if player is not None and not present[player]:
                if replace is None:
                    pending_separator = separator
                    continue
                piece = replace(piece)
            is_joined = pending_separator is not None and not separator and parts
            if is_joined and separate_words and _is_in_word(parts[-1][-1:]) and _is_in_word(piece[:1]):
                separator = " "
            parts += separator, piece
            pending_separator = None
        return "".join(parts) + (self._trailing_space if pending_separator is None else "")

    @cached_property
    def _runs(self) -> list[tuple[list[Piece], list[str]]]:
        """Consecutive pieces, with their texts if they can be merged: many players with the same nonempty separator."""
        runs: list[tuple[list[Piece], list[str]]] = []
        for (separator, is_player), group in groupby(self.pieces, lambda piece: (piece[0], piece[2] is not None)):
            pieces = list(group)
            if separator and is_player and len(pieces) >= _MIN_RUN_PIECES:
                runs.append((pieces, [text for _, text, _ in pieces]))
            elif runs and not runs[-1][1]:
                runs[-1][0].extend(pieces)
            else:
                runs.append((pieces, []))
        return runs

    def _merge_runs(self, present: Sequence[bool]) -> list[Piece]:
        """Return fewer pieces that give the same text under deletion: the present ones of a run are joined."""
        merged: list[Piece] = []
        for pieces, texts in self._runs:
            if not texts:
                merged += pieces
                continue
            separator, _, first_player = pieces[0]
            assert first_player is not None
            run_present = present[first_player : first_player + len(texts)]
            # A deletion at either end of the run affects the separators of its neighbours.
            if not run_present[0]:
                merged.append(pieces[0])
            if present_texts := list(compress(texts, run_present)):
                merged.append((separator, separator.join(present_texts), first_player + run_present.index(True)))
            if not run_present[-1]:
                merged.append(pieces[-1])
        return merged


def _measure_separator(separator: str) -> tuple[int, int]:
    return separator.count("\n"), len(separator)


def _is_in_word(character: str) -> bool:
    """Return whether `character` is a letter, a mark or a digit of a script with spaces between words."""
    return bool(character) and unicodedata.category(character)[0] in "LMN" and not UNSPACED_CHARACTER.match(character)


def require_text(text: object, description: str) -> str:
    """Return `text`, and raise if it is not a str or is too long. The error refers to it as `description`."""
    if not isinstance(text, str):
        raise WhysoError(f"{description} must be a str; got a {type(text).__name__}.")
    require_length(len(text))
    return text


def require_length(character_count: int) -> None:
    """Raise if `character_count` exceeds `MAX_CHARACTERS`."""
    if character_count > MAX_CHARACTERS:
        raise WhysoError(f"The input has more than {MAX_CHARACTERS:,} characters, which is the limit.")


def require_player_count(player_count: int) -> None:
    """Raise if `player_count` exceeds `MAX_PLAYERS`."""
    if player_count > MAX_PLAYERS:
        raise WhysoError(
            f"The input has more than {MAX_PLAYERS:,} players, which is the limit for a text. "
            "Use a coarser masker, such as maskers.Text('paragraph'), or zoom."
        )


def exceeds_player_count(players: Iterable[object], limit: int) -> bool:
    """Return whether there are more than `limit` `players`. Raise if that takes counting past `MAX_PLAYERS`."""
    player_count = sum(1 for _ in islice(players, min(limit, MAX_PLAYERS) + 1))
    require_player_count(player_count)
    return player_count > limit


def compute_input_id(full_input: object) -> str:
    """Return a hexadecimal hash of the unmasked model input."""
    serialized = json.dumps(full_input, sort_keys=True, default=str)
    return f"{hash_bytes(serialized.encode()):016x}"


def build_players(passages: Sequence[Passage], input_id: str) -> Players:
    """Return the players of all `passages`, in order."""
    patterns: list[str] = []
    ids: list[str] = []
    segments: list[tuple[str, int | None]] = []
    origins: list[MessageOrigin] = []
    for index, passage in enumerate(passages):
        if index:
            segments.append(("\n\n", None))
        if passage.origin:
            segments.append((format_message_prefix(*passage.origin), None))
            origins += [passage.origin] * len(passage.spans)
        player_offset = len(patterns)
        for separator, piece, player in passage.pieces:
            segments += (separator, None), (piece, None if player is None else player_offset + player)
        patterns += [name or passage.text[start:stop] for start, stop, name in passage.spans]
        prefix = f"{input_id}:{index}"
        ids += [span.format_id(prefix) for span in passage.spans]
    return Players(
        _number_duplicates(patterns),
        patterns=patterns,
        ids=ids,
        segments=segments,
        roles=[origin.role for origin in origins] or None,
        message_indices=[origin.message_index for origin in origins] or None,
    )


def _number_duplicates(names: list[str]) -> list[str]:
    """Return `names` with a suffix such as " (2)" on each repetition, skipping suffixed names that already exist."""
    existing_names = set(names)
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name} ({counts[name]})" in existing_names:
            counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return unique_names
