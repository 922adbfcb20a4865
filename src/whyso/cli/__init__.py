"""The command line."""

import os
import sys
from typing import NoReturn

import typer

from whyso.cli.attribute import attribute, interactions
from whyso.cli.demo import demo
from whyso.cli.plots import plot, report
from whyso.cli.reasons import contrast, reason
from whyso.cli.text import text
from whyso.cli.train import train
from whyso.core.errors import WhysoError
from whyso.core.formatting import format_value

__all__ = ["app", "main"]

_MAX_ERROR_LENGTH = 1000

app = typer.Typer(
    help="Explains a model's predictions.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, attribute, interactions, reason, contrast, report, plot, text, train):
    app.command()(command)


def main() -> None:
    """Run the command in `sys.argv`, and exit. An error is one line on stderr, with a non-zero status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="whyso", standalone_mode=False))
    except BrokenPipeError:
        sys.exit(1)
    except WhysoError as error:
        _exit_with_error(str(error))
    except Exception as error:
        if hasattr(error, "format_message"):  # a usage error, whose class depends on Typer's version
            _exit_with_error(f"{error.format_message()} See --help.")
        if os.environ.get("WHYSO_DEBUG"):
            raise
        _exit_with_error(f"{type(error).__name__}: {error} (set WHYSO_DEBUG=1 for the traceback)")


def _exit_with_error(message: str) -> NoReturn:
    line = " ".join(message.split())
    sys.exit(f"whyso: {format_value(line, _MAX_ERROR_LENGTH)}")
