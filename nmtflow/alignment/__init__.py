"""Which words of a sentence translate which, learned from the corpus itself."""
