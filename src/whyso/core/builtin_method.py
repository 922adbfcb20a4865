"""The base class of whyso's method objects. It is in the lowest layer because several packages define methods."""


class BuiltinMethod:
    """A value of the `method` argument that whyso provides, as opposed to a user's estimator."""
