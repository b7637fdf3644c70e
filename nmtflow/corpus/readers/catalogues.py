"""gettext's PO and MO files."""

import gettext
import re
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polib

from nmtflow.corpus.languages import base_language, is_reversed
from nmtflow.corpus.lines import kind_of, uncompressed
from nmtflow.corpus.records import Languages, NotPair, NotParallel, Pair, Record
from nmtflow.corpus.settings import Source
from nmtflow.errors import NmtflowError

MAX_CATALOGUE_BYTES = 256 << 20  # it is held in memory
CREDITS = ("translator-credits", "translator_credits", "Your names", "Your emails")  # answered, not translated


@dataclass
class PluralForms:
    count: int
    singular: int | None  # the form that is used for 1, unless it serves for all numbers
    plural: int  # the form that is used most
    singular_recurs: bool = False  # as in Russian, where it also serves for 21

    @classmethod
    def parse(cls, header: str) -> PluralForms | None:
        """From the value of Plural-Forms. A template's has blanks to fill in."""
        match = re.search(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)", header)
        if not match:
            return None
        try:
            form_of = gettext.c2py(match[2].strip())
            uses = Counter(map(form_of, range(2, 200)))
        except ValueError, ZeroDivisionError:
            return None
        plural = uses.most_common(1)[0][0]
        singular = None if form_of(1) == plural else form_of(1)
        return cls(int(match[1]), singular, plural, singular in uses)


def open_catalogue(path: Path) -> Any:
    """The library takes the encoding from the file's own header."""
    with uncompressed(path) as file:
        if file.stat().st_size > MAX_CATALOGUE_BYTES:
            raise NmtflowError(f"{path} is larger than {MAX_CATALOGUE_BYTES >> 20} MiB: split it")
        return parse_catalogue(file, path)


def parse_catalogue(file: Path, name: Path, encoding: str | None = None) -> Any:
    """`file` is an uncompressed copy of `name`, which error messages show."""
    parse = polib.mofile if kind_of(file) in (".mo", ".gmo") else polib.pofile
    try:
        return parse(str(file), encoding=encoding)
    except UnicodeError as error:
        raise NmtflowError(f"{name} is not in the charset that its header states: {error}") from None
    except (OSError, ValueError, struct.error) as error:
        cause = str(error).replace(f"{file} ", "")
        raise NmtflowError(f"{name} is damaged or not a gettext catalogue: {cause}") from None


def read_catalogue(path: Path, source: Source, languages: Languages, tolerant: bool) -> Iterator[Record]:
    catalogue = open_catalogue(path)
    reverse = _is_reversed(path, catalogue.metadata, languages)
    forms = PluralForms.parse(catalogue.metadata.get("Plural-Forms", "")) or PluralForms(2, 0, 1)
    for number, entry in enumerate(catalogue, 1):
        if entry.obsolete:
            yield NotPair("obsolete")
        elif "fuzzy" in entry.flags:
            yield NotPair("fuzzy")
        elif entry.msgid in CREDITS:
            yield NotPair("translators' credits")
        else:
            line = getattr(entry, "linenum", None) or number
            for original, translation in _texts(entry, forms):
                if not translation.strip():
                    yield NotPair("no translation")
                else:
                    yield Pair(line, translation, original) if reverse else Pair(line, original, translation)


def _texts(entry: Any, forms: PluralForms) -> Iterator[tuple[str, str]]:
    if not entry.msgid_plural:
        yield entry.msgid, entry.msgstr
        return
    if forms.singular is not None:
        yield entry.msgid, entry.msgstr_plural.get(forms.singular, "")
    yield entry.msgid_plural, entry.msgstr_plural.get(forms.plural, "")


def _is_reversed(path: Path, header: dict[str, str], languages: Languages) -> bool:
    original, translated = header.get("X-Source-Language", ""), header.get("Language", "")
    if not translated and path.parent.name == "LC_MESSAGES":
        translated = path.parent.parent.name
    if not original and not translated:
        return base_language(languages[1]) == "en"  # as messages nearly always are
    reverse = is_reversed(original, translated, languages)
    if reverse is None:
        stated = f"from {original} into {translated}" if original else f"into {translated}"
        raise NotParallel(f"{path} translates {stated}, but the languages are {' and '.join(languages)}")
    return reverse
