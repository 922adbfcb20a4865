"""PyTorch networks: called on masked inputs, or explained through their gradients and operations."""
