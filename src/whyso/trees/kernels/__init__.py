"""The compiled tree algorithms. Importing any of them imports Numba."""
