"""The few target tokens that a source is likely to need. Scoring only those saves most of the output layer's work."""

from collections.abc import Collection, Sequence

import numpy as np

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.models.decoder import Shortlists

COMMON_TOKENS = 2048
TRANSLATIONS = 50  # of each source token


def pays_off(vocabulary_size: int) -> bool:
    return vocabulary_size > 2 * COMMON_TOKENS


class Shortlister:
    def __init__(self, lexicon: Lexicon, end: int) -> None:
        frequencies = lexicon.target_words[:, 0].copy()
        frequencies[end] = np.inf
        self.common = np.argsort(-frequencies, kind="stable")[:COMMON_TOKENS]
        self.is_common = np.isin(np.arange(len(frequencies)), self.common)
        translations, probabilities = lexicon.likeliest(TRANSLATIONS)
        self.candidates = np.where(probabilities > 0, translations, end)  # [source ids, ...]
        if lexicon.shared_ids:  # names and numbers are copied
            self.candidates = np.column_stack([self.candidates, np.arange(len(translations))])

    def __call__(self, sources: Sequence[Sequence[int]], allowed: Sequence[Collection[int]]) -> Shortlists:
        own = []
        for source, extra in zip(sources, allowed, strict=True):
            tokens = np.append(self.candidates[list(source)], np.fromiter(extra, np.int64))
            own.append(np.unique(tokens[~self.is_common[tokens]]))
        return Shortlists(self.common, own)
