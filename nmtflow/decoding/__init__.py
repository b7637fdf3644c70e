"""Beam search, sampling, and trained models at work."""
