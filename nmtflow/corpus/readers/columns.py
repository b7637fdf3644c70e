"""Which of a table's columns, or an object's keys, hold the two languages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nmtflow.corpus.languages import is_reversed, match_languages
from nmtflow.corpus.records import Languages, NotPair, Pair, Record
from nmtflow.corpus.settings import Source

_TEXT = r"(?:text|string|sentence|segment|term|translation)s?"
_ROLES = ("source|src|original", "target|tgt|trg|translation|translated")
_SIDES = [re.compile(rf"(?:{role})(?:[ _]?{_TEXT})?") for role in _ROLES]
_SIDE_LANGUAGES = [re.compile(rf"(?:{role})[ _]?(?:lang|language|locale)") for role in _ROLES]
_AFFIX = re.compile(rf"^(?:(?:{_TEXT}|source|target)[ _:]+)+|[ _]{_TEXT}$")
# `en`, `eng_Latn`, `zh-Hans-CN`, `English (US)`; but not `en_id` or `French notes`.
_SUBTAG = r"[-_](?!id\b)(?:[a-z]{2}|latn|cyrl|arab|deva|han[stg]|jpan|\d{3})"
_LANGUAGE = re.compile(rf"[^\W_]+(?:{_SUBTAG})* ?(?:\(.*\))?")
_NUMBERING = ("id", "no")  # also the codes of Indonesian and Norwegian


@dataclass(frozen=True)
class Columns:
    source: int
    target: int
    declared: tuple[int, int] | None = None  # the columns in which each row names its two languages

    def record(self, line: int, cells: Sequence[str], languages: Languages) -> Record:
        source, target = cells[self.source], cells[self.target]
        if not source and not target:
            return NotPair("no text")
        if not self.declared:
            return Pair(line, source, target)
        reverse = is_reversed(cells[self.declared[0]], cells[self.declared[1]], languages)
        if reverse is None:
            return NotPair("other languages")
        return Pair(line, target, source) if reverse else Pair(line, source, target)


def named_columns(names: Sequence[str], source: Source, languages: Languages) -> Columns | None:
    """A nested key such as `translation.en` also goes by its last part."""
    paths = [name.strip().lower() for name in names]
    names = [path.rpartition(".")[2] for path in paths]
    if source.columns:
        wanted = [re.compile(re.escape(str(column).strip().lower())) for column in source.columns]
        stated = _find(paths, wanted) or _find(names, wanted)
        return Columns(*stated) if stated else None
    plain = {number: name for number, name in enumerate(names) if paths[number] not in _NUMBERING}
    if found := _by_language(plain, languages):
        return Columns(*found)
    if found := _find(names, _SIDES):
        return Columns(*found, declared=_find(names, _SIDE_LANGUAGES))
    found = _by_language(dict(enumerate(names)), languages)
    return Columns(*found) if found else None


def _find(names: list[str], patterns: list[re.Pattern[str]]) -> tuple[int, int] | None:
    first, second = ([number for number, name in enumerate(names) if side.fullmatch(name)] for side in patterns)
    return (first[0], second[0]) if first and second and first[0] != second[0] else None


def _by_language(names: dict[int, str], languages: Languages) -> tuple[int, int] | None:
    own_codes = [language.lower() for language in languages]
    places: dict[str, int] = {}
    for number, name in names.items():
        language = name if name in own_codes else re.sub(r"^[(\[](.*)[)\]]$", r"\1", _AFFIX.sub("", name))
        if language in own_codes or _LANGUAGE.fullmatch(language):
            places.setdefault(language, number)
    found = match_languages(places, languages)
    return (places[found[0]], places[found[1]]) if found else None
