"""What a model has seen of its source language: the characters, and how words are usually written."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import regex

from nmtflow.schemas import Schema, read_record, stored_as, write_record
from nmtflow.text.characters import APOSTROPHES, QUOTES, normalize
from nmtflow.text.marks import ALL_MARKS

FILE_NAME = "text.json"
MOST_WORDS = 50_000
MIN_SENTENCE_COUNT = 5  # a model directory reveals no character, word or phrase of fewer distinct sentences
_LEAST_QUOTE_SHARE = 0.05  # a style of quote that is rarer is better read as the usual one
_FUNCTION_WORDS = 60
LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_PROSE = regex.compile(r" \p{Ll}{4}")
_TAG = regex.compile(r"<[\w-]+>")


@dataclass
class Profile(Schema):
    FORMAT_VERSION: ClassVar[int] = 2

    alphabet: str = field(metadata=stored_as("alphabet"))  # commonest first
    words: str = field(metadata=stored_as("words"))  # as written inside sentences, commonest first, space-separated
    tags: list[str] = field(metadata=stored_as("tags"))  # that the corpus puts before a source's lines
    complete: bool = field(metadata=stored_as("complete"))  # whether a word not in `words` is rare, so likely a name
    has_rare_words: bool = field(metadata=stored_as("has_rare_words"))  # below MIN_SENTENCE_COUNT, as in format 1

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        return values | {"has_rare_words": True} if version == 1 else super().migrate(values, version)

    @classmethod
    def learn(cls, lines: Iterable[str], tags: Sequence[str] = ()) -> Profile:
        # A first word, a heading and a line in capitals say nothing of how words are usually written.
        telling = Counter[str]()
        others = Counter[str]()
        sentence_counts = Counter[str]()  # of each character and word
        for line in dict.fromkeys(map(normalize, lines)):
            words = line.split(" ")
            first = 1 if _PROSE.search(line) else len(words)
            others.update(words[:first])
            telling.update(words[first:])
            sentence_counts.update({*line, *LETTERS.findall(line)})
        common = {item for item, count in sentence_counts.items() if count >= MIN_SENTENCE_COUNT}
        forms = Counter[str]()
        for text, count in telling.items():
            for word in LETTERS.findall(text):
                if word in common and word.upper() != word.lower():
                    forms[word] += count
        characters = Counter[str]()
        for text, count in (telling + others).items():
            for character in filter(common.__contains__, text):
                characters[character] += count
        common_words = " ".join(_sort_by_count(forms)[:MOST_WORDS])
        return cls(_alphabet(characters), common_words, list(tags), complete=True, has_rare_words=False)

    @classmethod
    def of_pieces(cls, pieces: Sequence[str]) -> Profile:
        """A guess from the vocabulary, for a model that has no profile. Commoner pieces come first in it."""
        texts = [piece.removeprefix("▁") for piece in pieces if not piece.startswith("<0x")]
        singles = [piece for piece in pieces if len(piece) == 1]
        alphabet = "".join(dict.fromkeys([*singles, *"".join(texts)]))
        for family in (APOSTROPHES, QUOTES):  # those after the plain one may be the other language's
            common, plain, rare = alphabet.partition(family[0])
            alphabet = common + plain + "".join(character for character in rare if character not in family)
        whole = [piece[1:] for piece in pieces if piece.startswith("▁")] or texts
        words = sorted(filter(LETTERS.fullmatch, whole), key=lambda word: not word.islower())
        return cls(
            alphabet, " ".join(words), list(filter(_TAG.fullmatch, pieces)), complete=False, has_rare_words=False
        )

    def joined(self, other: Profile) -> Profile:
        """For a model that has seen both texts. Where they differ, this one holds."""
        alphabet = "".join(dict.fromkeys(self.alphabet + other.alphabet))
        words = dict.fromkeys([*self.words.split(), *other.words.split()])
        tags = sorted({*self.tags, *other.tags})
        return Profile(alphabet, " ".join(words), tags, other.complete, self.has_rare_words or other.has_rare_words)

    def drop_rare_words(self, pieces: Sequence[str]) -> Profile:
        """Format 1 has no counts, so keep only the characters and words that the tokenizer's `pieces` reveal anyway."""
        if not self.has_rare_words:
            return self
        public = Profile.of_pieces(pieces)
        words = [word for word in self.words.split() if word in public.forms]
        characters = set("".join(pieces))
        alphabet = "".join(filter(characters.__contains__, self.alphabet))
        return replace(self, alphabet=alphabet, words=" ".join(words), complete=False, has_rare_words=False)

    @cached_property
    def unseen(self) -> re.Pattern[str]:
        """Matches a character that is not in the alphabet."""
        seen = "".join(character for character in self.alphabet if character not in ALL_MARKS)
        return re.compile(rf"[^{re.escape(seen)} \t\r\n]")

    @cached_property
    def forms(self) -> frozenset[str]:
        return frozenset(self.words.split())

    @cached_property
    def usual_forms(self) -> dict[str, str]:
        """By lower-case form."""
        return {word.lower(): word for word in reversed(self.words.split())}

    @cached_property
    def function_words(self) -> frozenset[str]:
        return frozenset(self.words.split(maxsplit=_FUNCTION_WORDS)[:_FUNCTION_WORDS])

    def save(self, folder: Path) -> None:
        write_record(folder / FILE_NAME, self)

    @classmethod
    def load(cls, folder: Path) -> Profile | None:
        path = folder / FILE_NAME
        return read_record(path, cls) if path.exists() else None


def _alphabet(counts: Counter[str]) -> str:
    least = dict.fromkeys(counts, 0.0)
    for family in (APOSTROPHES, QUOTES):
        commonest = max(counts[character] for character in family)
        least |= dict.fromkeys(family, _LEAST_QUOTE_SHARE * commonest)
    return "".join(character for character in _sort_by_count(counts) if counts[character] >= least[character])


def _sort_by_count(counts: Counter[str]) -> list[str]:
    """Ties are in code point order, because corpus order would reveal which words were adjacent."""
    return sorted(counts, key=lambda item: (-counts[item], item))
