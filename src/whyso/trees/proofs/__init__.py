"""Proved reasons and contrasts for sums of trees.

A `Domain` divides the model's inputs into cells, and an `Oracle` decides whether any input in a box of cells changes
the prediction. Reasons, contrasts and rule checks are all built on that query. `Prover` is the entry point.
"""
