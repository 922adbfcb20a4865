"""The masker for the fields of a prompt template."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from string import Formatter

from whyso.core.errors import WhysoError, format_items
from whyso.maskers.passages import exceeds_player_count, require_length, require_player_count, require_text
from whyso.maskers.text import Assembler, TextMasker, TextSource, convert_to_names, get_only_text


@dataclass(frozen=True)
class Passages(TextMasker):
    """Makes players of the fields of a prompt template. The input is a dict with a text for each field.

    A field may hold a list of passages. Each is then a player, and is written on a separate line.

    Parameters
    ----------
    template : str
        The prompt, with a `{name}` for each field. A literal brace is written twice.
    fixed : str or collection of str, default ()
        The fields that are always present.
    absent, placeholder, filler, language
        As for `Text`.

    Raises
    ------
    WhysoError
        If `template` is invalid, or `fixed` names a field that it does not have.

    Examples
    --------
    >>> from whyso import maskers
    >>> masker = maskers.Passages("{notes} {question}", fixed="question")
    >>> masker.split({"notes": ["It is red.", "It is round."], "question": "What is it?"}).players.names
    ['notes[0]', 'notes[1]']
    """

    template: str
    fixed: Collection[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            parsed_template = list(Formatter().parse(require_text(self.template, "template")))
        except ValueError as error:
            raise WhysoError(f"The template is invalid: {error}. Write a literal brace twice.") from None
        fields = [name for _, name, _, _ in parsed_template if name is not None]
        if unknown_fields := [name for name in convert_to_names(self.fixed) if name not in fields]:
            raise WhysoError(
                f"fixed names {format_items(unknown_fields)}, which is not among the template's fields, "
                f"{format_items(fields)}."
            )

    def has_more_players(self, x: object, limit: int) -> bool:
        """Return whether `x` has more than `limit` passages that are not fixed, without listing them all."""
        names = (name for _, name in self._iterate_pieces(x) if name is not None)
        return exceeds_player_count(names, limit)

    def _iterate_pieces(self, x: object) -> Iterator[tuple[str, str | None]]:
        """Yield the consecutive texts of the prompt, each with its name if it is a player."""
        for literal, name, _, _ in Formatter().parse(self.template):
            yield literal, None
            if name is None:
                continue
            if not isinstance(x, Mapping) or name not in x:
                raise WhysoError(f"The input must be a dict with a value for the template's field {name!r}.")
            is_list = isinstance(x[name], list | tuple)
            is_fixed = name in convert_to_names(self.fixed)
            for index, value in enumerate(x[name] if is_list else [x[name]]):
                if index:
                    yield "\n", None
                player_name = f"{name}[{index}]" if is_list else name
                yield require_text(value, f"The field {name!r}"), None if is_fixed else player_name

    def _iterate_sources(self, x: object) -> Iterator[TextSource]:
        texts = []
        spans = []
        length = 0
        for text, name in self._iterate_pieces(x):
            texts.append(text)
            if name is not None:
                spans.append((length, length + len(text), name))
                require_player_count(len(spans))
            length += len(text)
            require_length(length)
        yield TextSource("".join(texts), lambda text: spans)

    def _create_assembler(self, x: object) -> Assembler:
        return get_only_text
