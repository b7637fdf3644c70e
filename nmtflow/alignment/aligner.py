"""Weighs the evidence that pairs are translations, by what a sample of their own corpus teaches."""

import numpy as np

from nmtflow.alignment.learn import learn_lexicon, select
from nmtflow.alignment.lexicon import Lexicon
from nmtflow.alignment.stems import stems_of
from nmtflow.batching.sequences import Sequences
from nmtflow.kernels import alignment as kernels
from nmtflow.parallel import ordered_map

Sides = tuple[Sequences, Sequences]
_MOST_IDS = 1 << 19
_MOST_FOLDS = 5
_CELLS_FOR_A_FOLD = 30_000_000  # source stems times target stems: the more of them a sample has, the fewer folds
_UNSEEN = 3  # occurrences that every stem is taken to have on both sides


class Aligner:
    """A lexicon would vouch for any pair that it had learned from.

    So pairs fall into folds by the hash of their source, and each fold's lexicon is learned from the other folds.
    """

    def __init__(self, sources: list[bytes], targets: list[bytes], hashes: np.ndarray) -> None:
        self.size = min(_MOST_IDS, 1 << sum(map(len, sources)).bit_length())
        self.sample = self.stems(sources, targets)
        cells = int((self.sample[0].lengths() * self.sample[1].lengths()).sum())
        self.fold_count = int(np.clip(1 + _CELLS_FOR_A_FOLD // cells, 2, _MOST_FOLDS))
        folds = self.folds(hashes)
        others = [np.flatnonzero(folds != fold) for fold in range(self.fold_count)]
        self.models = [lexicon.model for lexicon in ordered_map(self._learn, others, in_threads=True, pool_from=2)]

        counts = [np.bincount(side.ids, minlength=self.size) for side in self.sample]
        unseen = _UNSEEN / min(len(side.ids) for side in self.sample)
        source_share, target_share = (count / count.sum() + unseen for count in counts)
        self.leanings = np.log(source_share / target_share).astype(np.float32)
        self.leanings[0] = 0

    def _learn(self, numbers: np.ndarray) -> Lexicon:
        sources, targets = (select(side, numbers) for side in self.sample)
        return learn_lexicon(sources, targets, (self.size, self.size), shared_ids=True)

    def stems(self, sources: list[bytes], targets: list[bytes]) -> Sides:
        return stems_of(sources, self.size), stems_of(targets, self.size)

    def folds(self, hashes: np.ndarray) -> np.ndarray:
        return (hashes % np.uint64(self.fold_count)).astype(np.int64)

    def measure(self, sides: Sides, pairs: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """`pairs` is [pair, side], the numbers of its two sentences; `hashes` are those of all the sources."""
        arrays = [(side.ids, side.offsets) for side in sides]
        folds = self.folds(hashes[pairs[:, 0]])
        measures = np.zeros((len(pairs), 2, 3), np.float32)
        for fold, model in enumerate(self.models):
            measures[folds == fold] = kernels.measure_pairs(model, arrays[0], arrays[1], pairs[folds == fold])
        return measures

    def leaning(self, sentences: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """How much likelier each is in the source language than in the target's, in nats: in all, and by stem."""
        totals = np.add.reduceat(self.leanings[sentences.ids], sentences.offsets[:-1])
        return totals, totals / np.maximum(sentences.lengths() - 1, 1)
