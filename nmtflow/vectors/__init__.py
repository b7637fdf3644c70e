"""Word vectors: word2vec, counting, and queries."""
