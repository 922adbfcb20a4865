"""The structured text of a result, which `repr`, the plots, the notebook view and the report format."""

from collections.abc import Sequence
from dataclasses import dataclass

from whyso.core.formatting import format_aligned_lines

_INDENT = "  "


@dataclass(frozen=True)
class Description:
    """A result as text. Control characters in the user's names and values are already escaped.

    Attributes
    ----------
    headline : str
        The main statement.
    lines : sequence of str
        The conditions or table rows, without indentation.
    closing : str
        The guarantees and notes that follow `lines`. Empty if there are none.
    introduction : sequence of str
        The lines between `headline` and `lines`, such as a table's caption.
    """

    headline: str
    lines: Sequence[str] = ()
    closing: str = ""
    introduction: Sequence[str] = ()

    def to_text(self) -> str:
        """Return the description as plain text, with `lines` indented."""
        text_lines = [self.headline, *self.introduction]
        text_lines += [_INDENT + line for line in self.lines]
        if self.closing:
            text_lines.append(self.closing)
        return "\n".join(text_lines)


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `rows` with aligned columns, as the `lines` of a `Description`."""
    return [line.removeprefix(_INDENT) for line in format_aligned_lines(rows)]


def format_omitted_count(count: int) -> str:
    """Return the text that replaces `count` omitted lines."""
    return f"… {count:,} more"
