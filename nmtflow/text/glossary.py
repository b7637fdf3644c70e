"""The user's own rules: terms with a fixed translation, and patterns of text that is never translated."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import regex

from nmtflow.errors import NmtflowError
from nmtflow.schemas import Schema, read_record, stored_as, write_record
from nmtflow.text.casing import capitalized, in_capitals
from nmtflow.text.characters import SPACED_LETTER, normalize
from nmtflow.text.spans import Role, Span, Spans

FILE_NAME = "glossary.json"
_IN_A_WORD = rf"[{SPACED_LETTER}\d]"
_TOKEN = regex.compile(rf"(?V1){_IN_A_WORD}+|\S")
_STARTS_A_SENTENCE = regex.compile(r"(?<=(?:^|\p{Sentence_Terminal} )[^\p{L}\d]{0,3})")
Entry = tuple[str, str]


@dataclass
class StoredGlossary(Schema):
    terms: list[Entry] = field(metadata=stored_as("terms"))
    protect: list[str] = field(metadata=stored_as("protect"))


@dataclass
class Glossary:
    """A term in lower case matches in any case. One with capitals, such as a name, needs at least those."""

    terms: list[Entry] = field(default_factory=list)  # of a term's several entries, the first holds
    protect: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.patterns = [compile_pattern(pattern) for pattern in self.protect]

    @classmethod
    def read(cls, path: str | Path | None, languages: tuple[str, str], protect: Iterable[str] = ()) -> Glossary:
        """From a two-language file of any format."""
        from nmtflow.corpus.sources import read_bilingual

        return cls(read_bilingual(path, languages) if path else [], list(protect))

    def over(self, other: Glossary) -> Glossary:
        """Both; where they differ, this one holds."""
        return Glossary(self.terms + other.terms, self.protect + other.protect)

    def hide_terms(self, text: str, spans: Spans) -> str:
        if not self.terms:
            return text
        hidden = []
        last_end = 0
        for start, end, entry in self.find(text):
            is_first = bool(_STARTS_A_SENTENCE.match(text, start))
            hidden.append(text[last_end:start])
            hidden.append(spans.hide(_term_span(text[start:end], entry, is_first)))
            last_end = end
        return "".join(hidden) + text[last_end:]

    def find(self, text: str) -> Iterator[tuple[int, int, Entry]]:
        """Where each term starts and ends, and its entry. The longest term at a place wins."""
        tokens = list(_TOKEN.finditer(text))
        folded = [_folded(token[0]) for token in tokens]
        first = 0
        while first < len(tokens):
            taken = 1
            for count in self._lengths.get(folded[first], ()):
                if first + count > len(tokens):
                    continue
                start, end = tokens[first].start(), tokens[first + count - 1].end()
                if entry := _entry_for(text[start:end], self._entries.get(tuple(folded[first : first + count]), [])):
                    yield start, end, entry
                    taken = count
                    break
            first += taken

    @cached_property
    def _entries(self) -> dict[tuple[str, ...], list[Entry]]:
        entries: dict[tuple[str, ...], list[Entry]] = {}
        for entry in self.terms:
            term, translation = (normalize(side).strip() for side in entry)
            if term and translation:
                entries.setdefault(tuple(map(_folded, _TOKEN.findall(term))), []).append((term, translation))
        return entries

    @cached_property
    def _lengths(self) -> dict[str, list[int]]:
        """Of the terms that start with each token, longest first."""
        lengths: dict[str, set[int]] = {}
        for tokens in self._entries:
            lengths.setdefault(tokens[0], set()).add(len(tokens))
        return {token: sorted(counts, reverse=True) for token, counts in lengths.items()}

    def save(self, folder: Path) -> None:
        write_record(folder / FILE_NAME, StoredGlossary(self.terms, self.protect))

    @classmethod
    def load(cls, folder: Path) -> Glossary:
        if not (path := folder / FILE_NAME).exists():
            return cls()
        stored = read_record(path, StoredGlossary)
        return cls(stored.terms, stored.protect)


def compile_pattern(pattern: str) -> regex.Pattern:
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise NmtflowError(f"protect: {pattern} is not a regular expression: {error}") from None


def _folded(token: str) -> str:
    return token.casefold().replace("’", "'")


def _entry_for(written: str, entries: list[Entry]) -> Entry | None:
    """One that has the same capitals comes before one that has fewer."""

    def capitals(text: str) -> set[int]:
        return {place for place, character in enumerate("".join(text.split())) if character.isupper()}

    same = [entry for entry in entries if capitals(entry[0]) == capitals(written)]
    fewer = [entry for entry in entries if capitals(entry[0]) < capitals(written)]
    return next(iter(same + fewer), None)


def _term_span(written: str, entry: Entry, is_first: bool) -> Span:
    term, translation = entry
    if term == translation:
        term = translation = written
    spellings = "|".join(map(regex.escape, dict.fromkeys([translation, capitalized(translation)])))
    spellings = regex.sub("['’]", "['’]", spellings)
    pattern = rf"(?V1)(?<!{_IN_A_WORD}(?={_IN_A_WORD}))(?:{spellings})(?!(?<={_IN_A_WORD}){_IN_A_WORD})"
    if in_capitals(written) and not in_capitals(term):
        translation = translation.upper()
    if is_first and written[0].isupper():
        term, translation = capitalized(term), capitalized(translation)
    return Span(Role.WORD, term, translation, pattern=pattern)
