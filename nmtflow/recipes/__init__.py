"""Settings that are chosen for a corpus, a machine and a budget of time."""
