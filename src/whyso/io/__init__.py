"""Tables on disk, read and written a chunk at a time."""
