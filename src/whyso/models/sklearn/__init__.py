"""Inspects and calls estimators that follow the scikit-learn interface."""
