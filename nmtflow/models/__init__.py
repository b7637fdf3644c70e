"""Cells, attention and the architectures."""
