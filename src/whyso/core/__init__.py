"""Array types, errors, compilation and threads: the layer that imports no other."""
