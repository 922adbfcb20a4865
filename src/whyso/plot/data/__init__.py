"""The content of each plot, as dicts and lists of JSON types. Nothing here imports Matplotlib."""
