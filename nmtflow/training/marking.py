"""Teaches marks on any corpus: some pairs of each batch get marks at words that the aligner is sure of."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.batches import Batch, batch_of
from nmtflow.batching.sequences import Sequences
from nmtflow.text.marks import MARKS
from nmtflow.text.spans import Role
from nmtflow.tokens import EOS, PAD
from nmtflow.training.words import Side
from nmtflow.vocab.tokenizers import Vocabulary

SHARE = 0.06  # of a batch's pairs
_MOST_PAIRS = 24  # in one batch: a large one teaches enough with these, and must not wait for more
_COUNTS = (1, 1, 1, 1, 2, 2, 2, 3, 4)  # of marks in a pair
_ROLES = (Role.WORD, Role.WORD, Role.WORD, Role.WORD, Role.NUMBER, Role.OPEN, Role.OPEN, Role.OPEN, Role.SYMBOL)
_BESIDE_SHARE = 0.3  # of word marks are added to the sentence; the others take a word's place
_LATER_MARKS_SHARE = 0.4  # of pairs do not start from each role's first mark, so that all marks are learned
_FUNCTION_WORD_FREQUENCY = 0.005


@dataclass
class _Sentence:
    """One side of a pair. Each place holds a list of tokens, so that an edit moves no other place."""

    side: Side
    tokens: list[int]

    def __post_init__(self) -> None:
        self.places = [[token] for token in self.tokens]

    def stands_free(self, word: range) -> bool:
        """Not as in l'eau, where the word before depends on this one's sound."""
        first = self.tokens[word.start]
        return self.side.after_space[first] or self.side.unspaced[first]

    def replace(self, word: range, mark: str) -> None:
        space = [self.side.space] if self.side.after_space[self.tokens[word.start]] else []
        self.places[word.start : word.stop] = [[] for _ in word]
        self.places[word.start] = [*space, self.side.marks[mark]]

    def add_before(self, word: range, mark: str, spaced: bool = False) -> None:
        needs_space = word.start == 0 or (spaced and self.side.after_space[self.tokens[word.start]])
        self.places[word.start][:0] = (
            [self.side.space, self.side.marks[mark]] if needs_space else [self.side.marks[mark]]
        )

    def add_after(self, word: range, mark: str, spaced: bool = False) -> None:
        needs_space = spaced and not self.side.unspaced[self.tokens[word[-1]]]
        self.places[word[-1]] += [self.side.space, self.side.marks[mark]] if needs_space else [self.side.marks[mark]]

    def edited(self) -> list[int]:
        return [token for place in self.places for token in place]


class MarkedBatches:
    """As with the batches that it marks, batch number n depends only on n and the seed."""

    def __init__(self, batches: Callable[[int], Batch], vocabulary: Vocabulary, lexicon: Lexicon, seed: int) -> None:
        self.batches = batches
        self.lexicon = lexicon
        self.seed = seed
        self.source = Side(vocabulary.source)
        self.target = self.source if vocabulary.joint else Side(vocabulary.target)
        self.is_function_word = (lexicon.source_words[:, 0] > _FUNCTION_WORD_FREQUENCY).tolist()

    def __call__(self, number: int) -> Batch:
        batch = self.batches(number)
        random = Random(f"{self.seed} {number}")
        count = len(batch.source)
        rows = random.sample(range(count), min(_MOST_PAIRS, int(SHARE * count + random.random())))
        sources, targets = batch.source[rows], batch.target[rows, 1:]
        links = self.lexicon.batch_links(sources, targets).tolist() if rows else []
        marked_sources, marked_targets = [], []
        for source, target, linked in zip(sources.tolist(), targets.tolist(), links, strict=True):
            pair = (
                _Sentence(self.source, source[: source.index(EOS)]),
                _Sentence(self.target, target[: target.index(EOS)]),
            )
            if self.source.mark_tokens.isdisjoint(source):  # real marks teach better
                self._mark(*pair, linked, random)
            marked_sources.append(pair[0].edited())
            marked_targets.append(pair[1].edited())
        if not rows:
            return batch
        marked = batch_of(Sequences.of(marked_sources), Sequences.of(marked_targets), np.arange(len(rows)))
        return Batch(_with_rows(batch.source, rows, marked.source), _with_rows(batch.target, rows, marked.target))

    def _mark(self, source: _Sentence, target: _Sentence, links: list[int], random: Random) -> None:
        words = self._linked_words(source, target, links)
        count = min(random.choice(_COUNTS), len(words))
        chosen = set(random.sample(range(len(words)), count))
        chosen.update(place for place, (word, _) in enumerate(words) if self.source.digits[source.tokens[word[-1]]])
        used = Counter[Role]()
        first_mark = random.randrange(12) if random.random() < _LATER_MARKS_SHARE else 0
        free_from = 0  # the first word that no tag encloses yet
        for place in sorted(chosen):
            if place < free_from:
                continue
            source_word, target_word = words[place]
            is_number = self.source.digits[source.tokens[source_word[-1]]]
            role = Role.NUMBER if is_number else random.choice(_ROLES)
            number = (first_mark + used[role]) % len(MARKS[role])
            used[role] += 1
            mark = MARKS[role][number]
            if role is Role.OPEN:
                free_from = place + random.choice((1, 1, 2, 3))
                for sentence, phrase in zip((source, target), _phrase(words, place, free_from), strict=True):
                    sentence.add_before(phrase, mark)
                    sentence.add_after(phrase, MARKS[Role.CLOSE][number])
                continue
            can_replace = source.stands_free(source_word) and target.stands_free(target_word)
            is_content = not self.is_function_word[source.tokens[source_word[-1]]] or len(source_word) > 1
            replaces = can_replace and (is_number or (is_content and random.random() > _BESIDE_SHARE))
            for sentence, word in ((source, source_word), (target, target_word)):
                if role is Role.SYMBOL:
                    sentence.add_after(word, mark)
                elif replaces:
                    sentence.replace(word, mark)
                elif role is Role.NUMBER and can_replace and is_content:
                    sentence.add_before(word, mark, spaced=True)
                else:
                    sentence.add_after(word, mark, spaced=True)

    def _linked_words(self, source: _Sentence, target: _Sentence, links: list[int]) -> list[tuple[range, range]]:
        """Words that translate each other and nothing else, in the source's order."""
        pairs: dict[tuple[range, range], None] = {}
        for place, linked in enumerate(links[: len(source.tokens)]):
            if linked >= 0:
                source_word = self.source.word_at(source.tokens, place)
                target_word = self.target.word_at(target.tokens, linked)
                if source_word and target_word:
                    pairs[source_word, target_word] = None
        source_uses = Counter(source_word for source_word, _ in pairs)
        target_uses = Counter(target_word for _, target_word in pairs)
        return [pair for pair in pairs if source_uses[pair[0]] == target_uses[pair[1]] == 1]


def _phrase(words: list[tuple[range, range]], start: int, stop: int) -> tuple[range, range]:
    """These words with what lies between them or, if their translation is not in one piece, only the first."""
    inside = words[start:stop]
    source = range(inside[0][0].start, inside[-1][0].stop)
    target = range(min(word.start for _, word in inside), max(word.stop for _, word in inside))
    is_broken = any(word.start in target for _, word in words[:start] + words[stop:])
    return words[start] if is_broken else (source, target)


def _with_rows(ids: np.ndarray, rows: list[int], new: np.ndarray) -> np.ndarray:
    widened = np.full((len(ids), max(ids.shape[1], new.shape[1])), PAD, ids.dtype)
    widened[:, : ids.shape[1]] = ids
    widened[rows] = PAD
    widened[rows, : new.shape[1]] = new
    return widened
