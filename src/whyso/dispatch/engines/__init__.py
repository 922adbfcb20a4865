"""One engine for each family of algorithms. An engine passes plain arguments to its family, and holds no state."""
