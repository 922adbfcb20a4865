"""Closed-form values of linear models."""
