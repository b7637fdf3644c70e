"""Fills a gettext catalogue. Only the lines of the new translations and their flags change, so diffs stay small."""

import gettext
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polib
from babel.core import UnknownLocaleError
from babel.messages.plurals import get_plural

from nmtflow.corpus.languages import base_language
from nmtflow.corpus.readers.catalogues import CREDITS, PluralForms, parse_catalogue
from nmtflow.corpus.records import Languages
from nmtflow.documents.job import Document, Filled, Job, translate_distinct
from nmtflow.documents.languages import check_languages, check_undeclared_target
from nmtflow.documents.po_merge import merge_catalogues

Form = int | None  # the index of a plural's msgstr, or None for a plain one
_USUAL_RULES = ("(n != 1)", "(n > 1)")
_BOM = "\ufeff"


class Lines:
    """A catalogue's lines, with their ends. An edit replaces the text at a place, so places never move."""

    def __init__(self, text: str) -> None:
        self.mark = _BOM if text.startswith(_BOM) else ""
        self.lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text.removeprefix(_BOM))
        self.end = "\r\n" if "\r\n" in text else "\n"

    def __str__(self) -> str:
        return self.mark + "".join(self.lines)

    def find(self, start: int, *keywords: str) -> int:
        return next(place for place in range(start, len(self.lines)) if self.lines[place].lstrip().startswith(keywords))

    def strings(self, start: int) -> dict[Form, list[int]]:
        """The places of each msgstr of the entry that starts there."""
        places: dict[Form, list[int]] = {}
        form: Form = None
        for place in range(self.find(start, "msgstr"), len(self.lines)):
            line = self.lines[place].strip()
            if keyword := re.match(r"msgstr(?:\[(\d+)\])?", line):
                form = int(keyword[1]) if keyword[1] else None
            elif not line.startswith('"'):
                break
            places.setdefault(form, []).append(place)
        return places

    def put(self, places: list[int], text: str) -> None:
        for place in places:
            self.lines[place] = ""
        self.lines[places[0]] = text

    def field(self, form: Form, text: str) -> str:
        """Broken after each of its line ends, as gettext writes it."""
        parts = re.findall(r"[^\n]*\n|[^\n]+", text)
        quoted = [f'"{polib.escape(part)}"{self.end}' for part in (parts if len(parts) == 1 else ["", *parts])]
        return ("msgstr " if form is None else f"msgstr[{form}] ") + "".join(quoted)

    def fill(self, entry: Any, texts: dict[Form, str], forms: PluralForms) -> None:
        start = max(entry.linenum - 1, 0)
        places = self.strings(start)
        if entry.msgid_plural:  # a template has two forms, whatever the language needs
            fields = [
                self.field(form, texts[form]) if form in texts else self._joined(places[form])
                for form in sorted({*range(forms.count), *_translated_forms(entry)})
            ]
        else:
            fields = [self.field(None, texts[None])]
        self.put([place for own in places.values() for place in own], "".join(fields))
        if "fuzzy" not in entry.flags:
            place = self.find(start, "#,", "#|", "msgctxt", "msgid")
            line = self.lines[place]
            self.lines[place] = line.replace("#,", "#, fuzzy,", 1) if entry.flags else f"#, fuzzy{self.end}{line}"

    def _joined(self, places: list[int]) -> str:
        return "".join(self.lines[place].rstrip("\r\n") + self.end for place in places)


def fill_po(job: Job) -> tuple[bytes, Filled]:
    languages, superseded_count = job.languages, 0
    catalogue = _parse_checked(job.source, languages)
    text, encoding = job.source.content.decode(catalogue.encoding), catalogue.encoding
    if job.existing:
        encoding = _parse_checked(job.existing, languages).encoding
        text, superseded_count = merge_catalogues(text, job.existing.content.decode(encoding))
        catalogue = _parse(Document(job.output_path, text.encode()), "utf-8")
    header = catalogue.metadata
    if not header.get("Language"):
        check_undeclared_target(job.output_path, [], languages)
    stated_forms = PluralForms.parse(header.get("Plural-Forms", ""))
    plural_rule = _plural_rule(header.get("Language") or languages[1])
    forms = stated_forms or PluralForms.parse(plural_rule)
    assert forms

    entries = [entry for entry in catalogue if not entry.obsolete]
    jobs = [(entry, missing) for entry in entries if (missing := _missing(entry, forms))]
    translations = translate_distinct([text for _, missing in jobs for text in missing.values()], job.translate)
    lines = Lines(text)
    filled = Filled(kept=len(entries) - len(jobs), superseded=superseded_count)
    for entry, missing in jobs:
        texts = {form: translations[text] for form, text in missing.items()}
        if all(texts.values()):
            lines.fill(entry, texts, forms)
            filled.translated += 1
        else:
            filled.failed += 1
    if not filled.translated and not job.existing:
        return job.source.content, filled

    changes = {}
    if not header.get("Language"):
        changes["Language"] = languages[1].replace("-", "_")
    if not stated_forms and any(entry.msgid_plural for entry, _ in jobs):
        changes["Plural-Forms"] = plural_rule
    has_charset = re.search(r"charset=(?!CHARSET)\w", header.get("Content-Type", ""))
    if not has_charset or not _can_encode(str(lines), encoding):
        encoding, changes["Content-Type"] = "utf-8", "text/plain; charset=UTF-8"
    if changes:
        _change_header(lines, header, changes)
    return str(lines).encode(encoding), filled


def _parse(document: Document, encoding: str | None = None) -> Any:
    with TemporaryDirectory() as directory:  # given a string, polib would also break lines at U+2028 and form feeds
        (copy := Path(directory, "copy.po")).write_bytes(document.content)
        return parse_catalogue(copy, document.path, encoding)


def _parse_checked(document: Document, languages: Languages) -> Any:
    catalogue = _parse(document)
    header = catalogue.metadata
    check_languages(document.path, (header.get("X-Source-Language", ""), header.get("Language", "")), languages)
    translations = [
        text
        for entry in catalogue
        for text in (entry.msgstr, *entry.msgstr_plural.values())
        if text and text not in (entry.msgid, entry.msgid_plural) and entry.msgid not in CREDITS
    ]
    if translations and not header.get("Language"):
        check_undeclared_target(document.path, translations, languages)
    return catalogue


def _translated_forms(entry: Any) -> list[int]:
    return [form for form, text in entry.msgstr_plural.items() if text]


def _missing(entry: Any, forms: PluralForms) -> dict[Form, str]:
    """The original of each string that the entry lacks."""
    if not entry.msgid or entry.msgid in CREDITS:
        return {}
    if not entry.msgid_plural:
        return {} if entry.msgstr else {None: entry.msgid}
    originals: dict[Form, str] = dict.fromkeys(range(forms.count), entry.msgid_plural)
    shows_number = all(entry.msgid.count(sign) == entry.msgid_plural.count(sign) for sign in "%{")
    if forms.singular is not None and (shows_number or not forms.singular_recurs):  # "One file" cannot serve for 21
        originals[forms.singular] = entry.msgid
    return {form: text for form, text in originals.items() if form not in _translated_forms(entry)}


def _plural_rule(language: str) -> str:
    try:
        rule = get_plural(base_language(language))
    except UnknownLocaleError, ValueError:
        return f"nplurals=2; plural={_USUAL_RULES[0]};"
    # CLDR gives French and its kin a third form, for millions, which gettext's own rules do not have.
    for usual in _USUAL_RULES:
        if _forms_in_use(usual) == _forms_in_use(rule.plural_expr):
            return f"nplurals=2; plural={usual};"
    return str(rule.plural_forms)


def _forms_in_use(expression: str) -> list[int]:
    """The form of each number below 1,000, counting only the forms that these use."""
    forms = list(map(gettext.c2py(expression), range(1000)))
    used = sorted(set(forms))
    return [used.index(form) for form in forms]


def _can_encode(text: str, encoding: str) -> bool:
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return False
    return True


def _change_header(lines: Lines, header: dict[str, str], changes: dict[str, str]) -> None:
    field = lines.field(None, "".join(f"{key}: {value}\n" for key, value in (header | changes).items()))
    first = lines.find(0, "msgstr")
    has_header = lines.lines[first - 1].split() == ["msgid", '""']
    if has_header:
        lines.put(lines.strings(0)[None], field)
    else:
        lines.lines[0] = f'msgid ""{lines.end}{field}{lines.end}{lines.lines[0]}'
