"""Tokenisers, and text as ids."""
