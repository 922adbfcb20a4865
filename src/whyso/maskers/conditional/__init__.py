"""Maskers that sample absent columns conditionally on the present ones."""
