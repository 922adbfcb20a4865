"""Searches for a small selection of parts that passes a test. They operate on boolean masks, never on the input."""
