"""The result classes and their post-processing."""
