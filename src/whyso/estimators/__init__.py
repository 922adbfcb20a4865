"""Estimators of Shapley and related values. They see a game, and never the input behind it."""
