"""Numba kernels for branch and bound over boxes. `boxes.py` describes the layout of a box."""
