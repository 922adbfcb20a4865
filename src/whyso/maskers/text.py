"""The masker for texts, and the base class that it shares with those for conversations and prompt templates."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, Self

from whyso.core.arrays import Bools, Ints, compute_offsets
from whyso.core.errors import WhysoError, require_choice
from whyso.games.game import Masked
from whyso.maskers.base import ItemMasker
from whyso.maskers.passages import (
    MAX_PLAYERS,
    MessageOrigin,
    Passage,
    build_players,
    compute_input_id,
    exceeds_player_count,
    require_length,
    require_player_count,
    require_text,
)
from whyso.maskers.spans import (
    UNITS,
    Partitioner,
    SpanTuple,
    find_finer_unit,
    find_spans,
    is_tokenizer,
    select_partitioner,
)
from whyso.results.attribution import Attribution

Assembler = Callable[[list[str]], object]  # builds a model input from the masked text of each source

_ABSENCES = {"delete": "deletion", "pad": "padding", "neutral": "filler"}
_CHARACTERS_PER_CELL = 4  # estimates the memory of a rendered text, to size batches


class _DefaultPlaceholder(str):
    """Marks the default placeholder. A tokenizer's mask token replaces it, but not an equal str from the caller."""


_DEFAULT_PLACEHOLDER = _DefaultPlaceholder("[MASK]")


class TextSource(NamedTuple):
    """One text of an input, the function that finds its players, and its message if it has one."""

    text: str
    partitioner: Partitioner
    origin: MessageOrigin | None = None


@dataclass(frozen=True, kw_only=True)
class TextMasker(ItemMasker):
    """A masker whose players are spans of one or more texts. `Text` documents the options.

    `refined_ids` holds the identifiers of the players that `refine_top_players` has selected for splitting into finer
    units.
    """

    absent: str = "delete"
    placeholder: str = _DEFAULT_PLACEHOLDER
    filler: str = "_"
    language: str = "en"
    refined_ids: frozenset[str] = field(default=frozenset(), repr=False)

    def __post_init__(self) -> None:
        require_choice("absent", self.absent, tuple(_ABSENCES))
        require_text(self.placeholder, "placeholder")
        if len(require_text(self.filler, "filler")) != 1:
            raise WhysoError(f"filler must be one character; got {self.filler!r}.")
        language_code, _, _region = require_text(self.language, "language").partition("-")
        if len(language_code) not in (2, 3):
            raise WhysoError(f"language must be an ISO 639 code, such as 'de'; got {self.language!r}.")

    @abstractmethod
    def _iterate_sources(self, x: Any) -> Iterator[TextSource]:
        """Validate `x`, and yield each text that can have players."""

    @abstractmethod
    def _create_assembler(self, x: Any) -> Assembler:
        """Return the function from the masked text of each source to a model input."""

    @property
    def _separates_words(self) -> bool:
        """Whether a deletion leaves a space between pieces that would otherwise join into one word."""
        return True

    @property
    def absence(self) -> str:
        """One of "deletion", "padding" and "filler"."""
        return _ABSENCES[self.absent]

    def adopt_mask_token(self, tokenizer: object) -> Self:
        """Return the masker with the tokenizer's mask token as its placeholder, unless the caller passed one."""
        placeholder = self._resolve_placeholder(tokenizer)
        return self if placeholder is self.placeholder else replace(self, placeholder=placeholder)

    def _resolve_placeholder(self, tokenizer: object) -> str:
        mask_token = getattr(tokenizer, "special_tokens_map", {}).get("mask_token")
        is_default = isinstance(self.placeholder, _DefaultPlaceholder)
        return str(mask_token) if mask_token and is_default else self.placeholder

    def has_more_players(self, x: object, limit: int) -> bool:
        """Return whether `x` has more than `limit` players, without listing them all."""
        spans = chain.from_iterable(self._find_minimum_spans(source) for source in self._iterate_sources(x))
        return exceeds_player_count(spans, limit)

    def _find_minimum_spans(self, source: TextSource) -> Iterable[SpanTuple]:
        """Return spans that are cheap to find, and no more numerous than the players of `source`."""
        return source.partitioner(source.text)

    def build_full_input(self, x: object) -> Any:
        """Return the model input in which every player is present, without splitting it."""
        assemble = self._create_assembler(x)
        return assemble([source.text for source in self._list_sources(x)])

    def _list_sources(self, x: object) -> list[TextSource]:
        """Return the sources of `x`, and raise as soon as their total length exceeds the limit."""
        sources = []
        character_count = 0
        for source in self._iterate_sources(x):
            sources.append(source)
            character_count += len(source.text)
            require_length(character_count)
        return sources

    def refine_top_players(self, attribution: Attribution, count: int) -> Self | None:
        """Return a masker that splits the top `count` players of `attribution`, or None if they are single words.

        `attribution` must have been computed with this masker.
        """
        parts = attribution.parts
        assert parts and parts.ids and parts.segments
        texts = {player: text for text, player in parts.segments}
        top_players = (attribution.players.index(name) for name, value in attribution.top(count) if value)
        ids = {parts.ids[player] for player in top_players if find_finer_unit(texts[player], self.language)}
        return replace(self, refined_ids=self.refined_ids | ids) if ids else None

    def split(self, x: object) -> Masked:
        """Return the spans of `x` as players. A coalition is converted to text only when it is evaluated."""
        passages = self._build_passages(x)
        assemble = self._create_assembler(x)
        input_id = compute_input_id(assemble([passage.text for passage in passages]))
        if self.refined_ids:
            passages = [
                passage.split_spans(self.refined_ids, f"{input_id}:{index}", self.language)
                for index, passage in enumerate(passages)
            ]
        player_offsets = compute_offsets([len(passage.spans) for passage in passages]).tolist()
        require_player_count(player_offsets[-1])  # refining adds players
        player_slices = [slice(start, stop) for start, stop in pairwise(player_offsets)]
        replace_piece = None if self.absent == "delete" else self._replace_piece
        separate_words = self._separates_words

        def render_input(present: list[bool]) -> object:
            texts = [
                passage.render_text(present[players], replace_piece, separate_words)
                for passage, players in zip(passages, player_slices)
            ]
            return assemble(texts)

        def render(coalitions: Bools, draws: Ints) -> list[object]:
            return [render_input(present) for present in coalitions.tolist()]

        cell_count = sum(len(passage.text) for passage in passages) // _CHARACTERS_PER_CELL
        return Masked(build_players(passages, input_id), render, key=input_id.encode(), cell_count=cell_count)

    def _build_passages(self, x: object) -> list[Passage]:
        """Return a passage for each source of `x`. Segmentation stops at the first player past the limit."""
        sources = self._list_sources(x)
        spans_by_source = []
        player_count = 0
        for source in sources:
            spans = list(islice(source.partitioner(source.text), MAX_PLAYERS - player_count + 1))
            spans_by_source.append(spans)
            player_count += len(spans)
            require_player_count(player_count)
        return [Passage(source.text, spans, source.origin) for source, spans in zip(sources, spans_by_source)]

    def _replace_piece(self, piece: str) -> str:
        return str(self.placeholder) if self.absent == "pad" else self.filler * len(piece)


@dataclass(frozen=True)
class Text(TextMasker):
    """Makes players of the pieces of a text. It is the default masker for a str.

    The input may also be a dict of texts, such as a pipeline's `{"text": ..., "text_pair": ...}`. It may have at
    most 10 million characters and 250,000 players.

    Parameters
    ----------
    by : {"word", "sentence", "line", "paragraph"}, tokenizer or callable, default "word"
        The unit of a player. A fast Hugging Face tokenizer makes a player of each token. A function maps a text to
        ordered spans, each `(start, stop)` or `(start, stop, name)`.
    whole_words : bool, default False
        Whether a tokenizer's tokens are merged into words.
    absent : {"delete", "pad", "neutral"}, default "delete"
        Whether an absent piece is deleted, replaced by `placeholder`, or replaced by one `filler` per character.
    placeholder : str, optional
        The replacement for "pad". Defaults to the mask token of the masker's or the model's tokenizer, or "[MASK]".
    filler : str, default "_"
        The replacement character for "neutral".
    language : str, default "en"
        The ISO 639 code of the language whose rules split sentences.

    Raises
    ------
    WhysoError
        If an option has a value that is not listed here.

    Examples
    --------
    >>> import whyso
    >>> def count_praise(texts):
    ...     return [text.count("good") for text in texts]
    >>> result = whyso.Explainer(count_praise, masker=whyso.maskers.Text("word")).attribute("a good film")
    >>> result.players[result.values.argmax()]
    'good'
    """

    by: Any = "word"
    whole_words: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_tokenizer(self.by):
            object.__setattr__(self, "placeholder", self._resolve_placeholder(self.by))
        elif not callable(self.by):
            require_choice("by", self.by, UNITS)

    @property
    def _partitioner(self) -> Partitioner:
        return select_partitioner(self.by, self.whole_words, self.language)

    @property
    def _separates_words(self) -> bool:
        # A user's spans are deleted exactly, since they may be characters or residues.
        return is_tokenizer(self.by) or not callable(self.by)

    def _find_minimum_spans(self, source: TextSource) -> Iterable[SpanTuple]:
        # A tokenizer reads the whole text at once, and gives each word at least one token.
        return find_spans(source.text, "word") if is_tokenizer(self.by) else source.partitioner(source.text)

    def _build_passages(self, x: object) -> list[Passage]:
        if is_tokenizer(self.by):  # it cannot stop at the limit, so the words are counted first
            self.has_more_players(x, MAX_PLAYERS)  # raises past the limit
        return super()._build_passages(x)

    def _iterate_sources(self, x: Any) -> Iterator[TextSource]:
        if not isinstance(x, Mapping):
            yield TextSource(require_text(x, "A text"), self._partitioner)
            return
        for name, text in x.items():
            yield TextSource(require_text(text, f"The field {name!r}"), self._partitioner)

    def _create_assembler(self, x: Any) -> Assembler:
        if not isinstance(x, Mapping):
            return get_only_text
        names = list(x)
        return lambda texts: dict(zip(names, texts))


def get_only_text(texts: list[str]) -> str:
    """Assemble an input that is a single text."""
    return texts[0]


def convert_to_names(names: Collection[str]) -> Collection[str]:
    """Return an option that is one name or several as a collection of names."""
    return [names] if isinstance(names, str) else names
