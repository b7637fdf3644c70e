"""Lines that stand for a model's training text, which a shipped model must not carry.

They are chained at random from pairs of words that stood side by side in several different sentences.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random
from typing import Any, ClassVar

import regex

from nmtflow.layout import REHEARSAL
from nmtflow.schemas import Schema, read_record, stored_as, write_record
from nmtflow.text.characters import UNSPACED_LETTERS
from nmtflow.text.profile import MIN_SENTENCE_COUNT

LINES = 6000
_FEWEST_WORDS = 3
_EDGE = ""  # before a line's first word, and after its last
_WORD = regex.compile(rf"(?V1) ?(?:{UNSPACED_LETTERS}|[\S--{UNSPACED_LETTERS}]+)")


@dataclass
class StoredLines(Schema):
    FORMAT_VERSION: ClassVar[int] = 2

    lines: list[str] = field(metadata=stored_as("lines"))
    min_sentence_count: int = field(metadata=stored_as("min_sentence_count"))  # of each pair of adjacent words

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        return values | {"min_sentence_count": 3} if version == 1 else super().migrate(values, version)


def made_up_lines(text: Sequence[str]) -> list[str]:
    sentences = [_WORD.findall(" " + line) for line in dict.fromkeys(text)]
    counts = Counter(pair for words in sentences for pair in dict.fromkeys(pairwise([_EDGE, *words, _EDGE])))
    followers: dict[str, dict[str, int]] = defaultdict(dict)
    for (word, following), count in counts.items():
        if count >= MIN_SENTENCE_COUNT:
            followers[word][following] = count
    if _EDGE not in followers:
        return []
    # The root brings out rarer words, which are the first to be forgotten.
    choices = {word: (list(own), list(accumulate(map(math.sqrt, own.values())))) for word, own in followers.items()}
    random = Random(0)
    lines = []
    for _ in range(LINES):
        words = [_EDGE]
        for _ in range(2 * len(random.choice(sentences))):
            options, weights = choices.get(words[-1], choices[_EDGE])
            words += random.choices(options, cum_weights=weights)
            if words[-1] == _EDGE:
                break
        if len(words) > _FEWEST_WORDS:
            lines.append("".join(words).strip())
    return list(dict.fromkeys(lines))


def save_lines(model: Path, own: list[str], inherited: list[str]) -> None:
    """A fine-tuned model stands for its ancestors' text too."""
    lines = own[: max(LINES // 2, LINES - len(inherited))] + inherited[: max(LINES // 2, LINES - len(own))]
    Random(0).shuffle(lines)
    write_record(model / REHEARSAL, StoredLines(lines, MIN_SENTENCE_COUNT))


def load_lines(model: Path) -> list[str]:
    path = model / REHEARSAL
    return read_record(path, StoredLines).lines if path.exists() else []


def has_rare_phrases(model: Path) -> bool:
    path = model / REHEARSAL
    return path.exists() and read_record(path, StoredLines).min_sentence_count < MIN_SENTENCE_COUNT
