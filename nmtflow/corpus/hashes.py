"""Sets of 64-bit hashes, at 8 bytes each."""

import numpy as np
from xxhash import xxh3_64_intdigest


def hashes_of(lines: list[bytes]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, lines), np.uint64, len(lines))


def pair_hashes(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return sources * np.uint64(0x9E3779B97F4A7C15) + targets


class SeenHashes:
    """Sorted runs that are merged as they grow."""

    def __init__(self) -> None:
        self.runs: list[np.ndarray] = []

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        found = np.zeros(len(hashes), bool)
        for run in self.runs:
            found |= run.take(np.searchsorted(run, hashes), mode="clip") == hashes
        return found

    def add(self, hashes: np.ndarray) -> np.ndarray:
        """Returns which of them are new."""
        distinct, firsts = np.unique(hashes, return_index=True)
        unseen = ~self.holds(distinct)
        is_new = np.zeros(len(hashes), bool)
        is_new[firsts[unseen]] = True
        run = distinct[unseen]
        while self.runs and len(self.runs[-1]) <= 4 * len(run):
            run = np.concatenate([self.runs.pop(), run])
            run.sort(kind="stable")
        if len(run):
            self.runs.append(run)
        return is_new
