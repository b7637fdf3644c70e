"""Compiled CPU loops. They work on NumPy arrays and know nothing of PyTorch."""
