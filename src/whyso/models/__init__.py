"""The meaning of a model's outputs, and the rule that turns them into the result of its `predict`."""
