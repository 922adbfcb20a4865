"""Results, fitted maskers and surrogates in files, without pickle. docs/saving.md describes the format."""

from whyso.storage.files import load, save

__all__ = ["load", "save"]
