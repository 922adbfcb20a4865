"""Runs the command line for `python -m whyso`."""

from whyso.cli import main

main()
