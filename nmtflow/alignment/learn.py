"""Learns a lexicon by expectation maximisation. The same pairs always give the same bytes."""

import numpy as np

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.sequences import Sequences
from nmtflow.kernels import alignment as kernels

MOST_PAIRS = 200_000
_MOST_CELLS = 150_000_000  # source tokens times target tokens, summed over the sample
_MOST_ENTRIES = 690_000  # so that their table has 2**21 rows
_MOST_ROWS = 1 << 22  # of the table of counts, at 16 bytes each
_LEAST_PROBABILITY = 0.004
_LEAST_COUNT = 0.5
# The most pairs that each round sees. The first rounds only have to find the frequent words.
_ROUNDS = (10_000, 10_000, 20_000, 50_000, MOST_PAIRS, MOST_PAIRS)


def learn_lexicon(sources: Sequences, targets: Sequences, sizes: tuple[int, int], shared_ids: bool) -> Lexicon:
    """`sizes` are those of the two vocabularies; `shared_ids` says that they are one."""
    chosen = even_sample(sources, targets)
    sources, targets = select(sources, chosen), select(targets, chosen)
    no_ids = np.zeros(0, np.int32)
    words = _unlinked_words(sources, sizes[0]), _unlinked_words(targets, sizes[1])
    lexicon = Lexicon(no_ids, no_ids, np.zeros((0, 2), np.float32), *words, shared_ids)
    for most in _ROUNDS:
        chosen = _spread(len(sources), most)
        lexicon = _recount(lexicon, select(sources, chosen), select(targets, chosen))
    # A link that was seen less than once is chance, and most entries are such.
    return lexicon.keeping(lexicon.counts.max(axis=1, initial=0) >= _LEAST_COUNT)


def even_sample(sources: Sequences, targets: Sequences) -> np.ndarray:
    """The numbers of pairs from all over the corpus that are neither empty nor overlong."""
    chosen = _spread(len(sources), MOST_PAIRS)
    lengths = np.array([side.offsets[chosen + 1] - side.offsets[chosen] - 1 for side in (sources, targets)])
    fit = (lengths.min(axis=0) > 0) & (lengths.max(axis=0) <= kernels.MOST_TOKENS)
    cells = int(lengths[:, fit].prod(axis=0).sum())
    count = int(fit.sum())
    return chosen[fit][_spread(count, count * _MOST_CELLS // max(cells, 1))]


def select(sentences: Sequences, numbers: np.ndarray) -> Sequences:
    starts = sentences.offsets[numbers]
    lengths = sentences.offsets[numbers + 1] - starts
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return Sequences(sentences.ids[places].astype(np.int32), offsets)


def _spread(count: int, most: int) -> np.ndarray:
    taken = min(count, most)
    return np.arange(taken) * count // max(taken, 1)


def _unlinked_words(sentences: Sequences, size: int) -> np.ndarray:
    words = np.full((size, 3), kernels.SMOOTHING, np.float32)
    occurrences = np.bincount(sentences.ids, minlength=size)
    words[:, kernels.FREQUENCY] = np.maximum(occurrences, 1) / max(len(sentences.ids), 1)
    return words


def _recount(lexicon: Lexicon, sources: Sequences, targets: Sequences) -> Lexicon:
    rows = min(_MOST_ROWS, 1 << (16 * (len(sources.ids) + len(targets.ids))).bit_length())
    table = np.zeros(rows, kernels.CELL)
    totals = np.zeros(len(lexicon.source_words)), np.zeros(len(lexicon.target_words))
    kernels.count_links(lexicon.model, (sources.ids, sources.offsets), (targets.ids, targets.offsets), table, totals)

    cells = table[table["key"] != 0]
    del table
    source_ids = ((cells["key"] >> 32) - 1).astype(np.int32)
    target_ids = (cells["key"] & 0xFFFFFFFF).astype(np.int32)
    counts = np.column_stack([cells["forward"], cells["backward"]])
    source_words = _counted_words(lexicon.source_words, totals[0], source_ids, cells["forward"])
    target_words = _counted_words(lexicon.target_words, totals[1], target_ids, cells["backward"])
    counted = Lexicon(source_ids, target_ids, counts, source_words, target_words, lexicon.shared_ids)
    kept = np.maximum(*counted.probabilities()) >= _LEAST_PROBABILITY
    if kept.sum() > _MOST_ENTRIES:
        larger = np.maximum(counts[:, 0], counts[:, 1])
        kept &= larger > np.partition(larger[kept], -_MOST_ENTRIES)[-_MOST_ENTRIES]
    return counted.keeping(kept)


def _counted_words(before: np.ndarray, totals: np.ndarray, ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
    words = before.copy()
    without_entry = np.maximum(totals - np.bincount(ids, counts, len(words)), 0)
    words[:, kernels.TOTAL] = totals + kernels.SMOOTHING
    words[:, kernels.SPARE] = without_entry + kernels.SMOOTHING
    return words
