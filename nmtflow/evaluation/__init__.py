"""Perplexity, BLEU and plots."""
