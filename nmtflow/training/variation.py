"""Makes new pairs from a corpus's own, with the word aligner.

Pairs that are cut into phrases teach a new model where to look far sooner than long sentences do. Words that are
swapped between pairs cannot be guessed from their neighbours, so a small corpus is not learned by heart. Made-up names
teach it to copy a word that it has never seen, and split pieces to read one.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from random import Random

import numpy as np

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.batches import Batch, batch_of
from nmtflow.batching.sequences import Sequences
from nmtflow.kernels.phrases import Tokens, cut_points, word_pairs
from nmtflow.tokens import EOS, PAD
from nmtflow.training.settings import TrainSettings
from nmtflow.training.words import Side
from nmtflow.vocab.tokenizers import SPACE_MARK, Vocabulary

MOST_CUTS = 3
_COMMON_WORD_FREQUENCY = 0.002  # such words carry the grammar, and are not swapped
_COPIED_WORD_FACTOR = 8  # a word that is the same on both sides is likely a name already
_LONGEST_NAME_PART = 4
Pair = tuple[list[int], list[int]]


class VariedBatches:
    """As with the batches that it varies, batch number n depends only on n and the seed."""

    def __init__(
        self, batches: Callable[[int], Batch], vocabulary: Vocabulary, lexicon: Lexicon, settings: TrainSettings
    ) -> None:
        self.batches = batches
        self.lexicon = lexicon
        self.settings = settings
        source, target = Side(vocabulary.source), Side(vocabulary.target)
        self.tables = [(np.logical_or(side.after_space, side.unspaced), _letters(side)) for side in (source, target)]
        self.is_common = lexicon.source_words[:, 0] > _COMMON_WORD_FREQUENCY
        self.halves = [_halves(side.pieces) for side in (vocabulary.source, vocabulary.target)]
        self.name_parts = _name_parts(vocabulary.source.pieces) if vocabulary.joint else ([], [])
        tags = vocabulary.profile.tags if vocabulary.profile else []
        tag_tokens = {number for number, piece in enumerate(vocabulary.source.pieces) if piece in tags}
        self.keep_whole = source.mark_tokens | tag_tokens  # they concern more than their phrase

    def __call__(self, number: int) -> Batch:
        batch, settings = self.batches(number), self.settings
        cut_share = 1.0 if number < settings.phrase_batches else settings.phrase_share
        if not any([cut_share, settings.swap_share, settings.name_share, settings.split_share]):
            return batch
        random = Random(f"{settings.seed} {number} variation")
        source = Tokens(batch.source, *self.tables[0])
        target = Tokens(np.ascontiguousarray(batch.target[:, 1:]), *self.tables[1])
        links = self.lexicon.batch_links(source.ids, target.ids)
        pairs = list(zip(_sentences(source.ids), _sentences(target.ids), strict=True))

        is_cut = [random.random() < cut_share and self.keep_whole.isdisjoint(pair[0]) for pair in pairs]
        words = [word for word in word_pairs(source, target, links, self.is_common).tolist() if not is_cut[word[0]]]
        self._replace_words(pairs, words, random)
        varied: list[Pair] = []
        for pair, cuts, wanted in zip(pairs, cut_points(source, target, links), is_cut, strict=True):
            varied += _phrases(pair, cuts, random) if wanted else [pair]
        splitter = np.random.default_rng([settings.seed, number])
        sources, targets = (
            _split(Sequences.of(side), halves, settings.split_share, splitter)
            for side, halves in zip(zip(*varied, strict=True), self.halves, strict=True)
        )
        return batch_of(sources, targets, np.arange(len(varied)))

    def _replace_words(self, pairs: list[Pair], places: list[list[int]], random: Random) -> None:
        """On both sides: by another of the batch's words, or by a name."""
        words = [(pairs[row][0][a:b], pairs[row][1][c:d]) for row, a, b, c, d in places]
        beginnings, middles = self.name_parts
        edits = []
        for (row, start, end, target_start, target_end), word in zip(places, words, strict=True):
            name_share = self.settings.name_share * (_COPIED_WORD_FACTOR if word[0] == word[1] else 1)
            if random.random() < self.settings.swap_share:
                source_word, target_word = random.choice(words)
            elif random.random() < name_share and beginnings and middles:
                source_word = target_word = [
                    random.choice(beginnings),
                    *random.choices(middles, k=random.randint(1, 3)),
                ]
            else:
                continue
            edits.append((start, end, pairs[row][0], source_word))
            edits.append((target_start, target_end, pairs[row][1], target_word))
        for start, end, sentence, new in sorted(edits, key=lambda edit: -edit[0]):  # so that no edit moves the next
            sentence[start:end] = new


def _letters(side: Side) -> np.ndarray:
    return np.logical_or(side.in_word, side.unspaced)


def _sentences(ids: np.ndarray) -> list[list[int]]:
    return [row[: row.index(EOS)] for row in ids.tolist()]


def _name_parts(pieces: list[str]) -> tuple[list[int], list[int]]:
    """Short pieces that can begin a name, and those that can follow."""
    short = {number: piece for number, piece in enumerate(pieces) if len(piece) <= _LONGEST_NAME_PART}
    spaced = {number: piece[1:] for number, piece in short.items() if piece.startswith(SPACE_MARK)}
    beginnings = [number for number, text in spaced.items() if text.isalpha() and text.istitle()]
    return beginnings, [number for number, piece in short.items() if piece.isalpha() and piece.islower()]


def _halves(pieces: list[str]) -> np.ndarray:
    """For each piece, the two commonest that it can be made of, or PAD twice."""
    ids = {piece: number for number, piece in enumerate(pieces)}
    halves = np.full((len(pieces), 2), PAD)
    for number, piece in enumerate(pieces):
        ways = [(piece[:cut], piece[cut:]) for cut in range(1, len(piece))]
        known = [way for way in ways if way[0] in ids and way[1] in ids]
        if known and not piece.startswith("<"):  # as bytes and tags do
            best = min(known, key=lambda way: max(ids[half] if len(half) > 1 else 0 for half in way))
            halves[number] = ids[best[0]], ids[best[1]]
    return halves


def _split(sentences: Sequences, halves: np.ndarray, share: float, random: np.random.Generator) -> Sequences:
    ids = sentences.ids
    is_split = (random.random(len(ids)) < share) & (halves[ids, 0] != PAD)
    slots = np.where(is_split[:, None], halves[ids], np.column_stack([ids, np.full_like(ids, PAD)]))
    added_before = np.concatenate([[0], is_split.cumsum()])
    return Sequences(slots[slots != PAD], sentences.offsets + added_before[sentences.offsets])


def _phrases(pair: Pair, cuts: np.ndarray, random: Random) -> Iterator[Pair]:
    source, target = pair
    places = cuts.nonzero()[0].tolist()
    chosen = [(place, cuts[place]) for place in sorted(random.sample(places, min(len(places), MOST_CUTS)))]
    for (start, target_start), (end, target_end) in pairwise([(0, 0), *chosen, (len(source), len(target))]):
        yield source[start:end], target[target_start:target_end]
