"""What makes one pair unfit for training, whatever it means."""

import math
import statistics
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np

from nmtflow.corpus.hashes import hashes_of
from nmtflow.corpus.identify import is_foreign, require_known
from nmtflow.corpus.lines import tidy
from nmtflow.corpus.records import MALFORMED, Block, Languages
from nmtflow.corpus.settings import CleanSettings

REASONS = (
    "kept", "malformed", "bad_bytes", "empty", "too_long", "length_ratio", "untranslated", "wrong_language",
    "misaligned", "overlap", "duplicate",
)  # fmt: skip
KEPT, UNREADABLE, BAD_BYTES, EMPTY, TOO_LONG, RATIO, COPY, LANGUAGE, MISALIGNED, OVERLAP, DUPLICATE = range(11)
_RATIO_SLACK = 10  # bytes added to both sides: short sentences differ by larger factors
_END_SIGNS = " \xa0\u202f\u2009\u200b.,:;!?…¡¿\"'“”„‘’«»。，、：；！？．「」؟،۔।॥።"
_NAME_WORDS = 5
_NAME_BYTES = 60

Sentences = tuple[frozenset[str], frozenset[str]]  # each side's, by `gist`


@dataclass
class Judged:
    """A tidied block, and what is known of each of its pairs."""

    file: int  # its number among the training files
    block: Block
    reasons: np.ndarray
    hashes: np.ndarray  # [side, pair]
    overlaps: np.ndarray  # whether it shares a sentence with a held-out set
    # Set by `Meaning`: the log-odds that it is a translation, and whether it lies in a stretch that has slipped.
    odds: np.ndarray = field(init=False)
    slipped: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.odds = np.full(len(self.block), np.inf)
        self.slipped = np.zeros(len(self.block), bool)

    def drop(self, chosen: np.ndarray | np.bool | bool, reason: int) -> None:
        """A pair is counted under its first reason."""
        self.reasons[chosen & (self.reasons == KEPT)] = reason

    @property
    def is_copy(self) -> np.ndarray:
        return np.equal(self.hashes[0], self.hashes[1])


def gist(text: str) -> str:
    """What stays the same of a sentence, in NFC, whatever its case and end punctuation."""
    return text.casefold().strip(_END_SIGNS) or text


def usual_ratio(block: Block) -> float:
    """Target bytes per source byte. Judging by a file's own median suits every script, with spaces or without."""
    ratios = [
        (len(target) + _RATIO_SLACK) / (len(source) + _RATIO_SLACK)
        for source, target in zip(block.sources, block.targets, strict=True)
        if source and target
    ]
    return statistics.median(ratios or [1.0])


def looks_like_a_name(text: str) -> bool:
    """Such as `Lissajous`, `Rio de Janeiro` or `UTF-8`, which may rightly be the same in both languages."""
    words = text.split()
    if len(words) > _NAME_WORDS or len(text.encode()) > _NAME_BYTES:
        return False
    if len(words) < 2:
        return True
    lower_case = [word for word in words if word.islower() and word.strip(_END_SIGNS).isalpha()]
    return words[-1] not in lower_case and all(len(word) <= 3 for word in lower_case)


@dataclass
class Judge:
    settings: CleanSettings
    languages: Languages
    held_out: Sentences = (frozenset(), frozenset())

    def __call__(self, job: tuple[int, float, Block]) -> Judged:
        """The job is the file's number, its usual ratio, and a block of it."""
        file, ratio, raw = job
        texts = [[normalize("NFC", tidy(line.decode())) for line in side] for side in (raw.sources, raw.targets)]
        sides = [[text.encode() for text in side] for side in texts]
        block = Block(sides[0], sides[1], raw.lines, raw.not_pairs)
        hashes = np.array([hashes_of(side) for side in sides])
        judged = Judged(file, block, np.full(len(block), KEPT, np.uint8), hashes, self._overlaps(texts))

        has_nul = np.array([["\0" in text for text in side] for side in texts], bool).any(axis=0)
        if has_nul.any():
            judged.drop(np.array([line == MALFORMED for line in block.sources]), UNREADABLE)
            judged.drop(has_nul, BAD_BYTES)
        characters = np.array([list(map(len, side)) for side in texts], int)
        judged.drop(characters.min(axis=0) == 0, EMPTY)
        judged.drop(characters.max(axis=0) > self.settings.max_characters, TOO_LONG)
        if self.settings.max_ratio:
            sizes = np.array([list(map(len, side)) for side in sides]) + _RATIO_SLACK
            judged.drop(abs(np.log(sizes[1] / sizes[0] / ratio)) > math.log(self.settings.max_ratio), RATIO)
        if self.settings.drop_copies:
            for number in np.flatnonzero(judged.is_copy & (judged.reasons == KEPT)):
                if not looks_like_a_name(texts[0][number]):
                    judged.reasons[number] = COPY
        if self.settings.language_filter:
            codes = require_known(self.languages)
            for number in np.flatnonzero(judged.reasons == KEPT):
                if is_foreign(block.sources[number], codes[0]) or is_foreign(block.targets[number], codes[1]):
                    judged.reasons[number] = LANGUAGE
        return judged

    def _overlaps(self, texts: list[list[str]]) -> np.ndarray:
        overlaps = np.zeros(len(texts[0]), bool)
        for side, sentences in zip(texts, self.held_out, strict=True):
            if sentences:
                overlaps |= np.array([gist(text) in sentences for text in side], bool)
        return overlaps
