"""The text around a model: what it is shown of a line, and how its answer becomes a translation."""
