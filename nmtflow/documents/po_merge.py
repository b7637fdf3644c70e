"""Merges a catalogue into its template as `msgmerge --no-fuzzy-matching` does.

It moves whole lines, because polib changes escapes such as \\033 when it writes a string again.
"""

import re
from dataclasses import dataclass, field

_FIELD_ORDER = ("#", "#.", "#:", "#,", "#|", "msgctxt", "msgid", "msgid_plural")
_FIELD_NAME = re.compile(r"#[.:,|]?|\w+(?:\[\d+\])?")
_TEMPLATE_FLAG = re.compile(r"fuzzy|.*-format|(no-)?wrap|range:.*")
_TEMPLATE_HEADER_LINE = re.compile(r'"(POT-Creation-Date|Report-Msgid-Bugs-To):.*\\n"')
_HEADER_KEY = (None, "")


@dataclass
class _Entry:
    fields: dict[str, list[str]] = field(default_factory=dict)  # lines by keyword or comment marker, without `#~`
    is_obsolete: bool = False

    def get_string(self, name: str) -> str | None:
        """Still escaped."""
        lines = self.fields.get(name)
        return "".join(line[line.find('"') + 1 : -1] for line in lines) if lines else None

    @property
    def key(self) -> tuple[str | None, str | None]:
        return self.get_string("msgctxt"), self.get_string("msgid")

    @property
    def flags(self) -> list[str]:
        return [flag.strip() for line in self.fields.get("#,", []) for flag in line[2:].split(",") if flag.strip()]

    @property
    def translation_fields(self) -> dict[str, list[str]]:
        return {name: lines for name, lines in self.fields.items() if name.startswith("msgstr")}

    @property
    def translations(self) -> set[str]:
        return set(filter(None, map(self.get_string, self.translation_fields)))

    @property
    def rank(self) -> int:
        """0 if untranslated, 1 if fuzzy, 2 if confirmed."""
        return 0 if not self.translations else 1 if "fuzzy" in self.flags else 2

    def render(self) -> list[str]:
        lines = [line for name in (*_FIELD_ORDER, *self.translation_fields) for line in self.fields.get(name, [])]
        if not self.is_obsolete:
            return lines
        lines = [line for line in lines if not line.startswith(("#.", "#:"))]
        return [f"#~{line[1:]}" if line[:2] == "#|" else line if line[0] == "#" else f"#~ {line}" for line in lines]


def merge_catalogues(template: str, existing: str) -> tuple[str, int]:
    """Return the merged text, and the count of `existing`'s translations that it lacks. Both must be valid PO."""
    old_entries = _split_entries(existing)
    best_first = sorted(old_entries, key=lambda entry: (-entry.rank, entry.is_obsolete))
    unused = {entry.key: entry for entry in reversed(best_first)}
    new_entries = {entry.key: entry for entry in _split_entries(template) if "msgid" in entry.fields}
    merged = []
    if header := _merge_header(new_entries.pop(_HEADER_KEY, None), unused.pop(_HEADER_KEY, None)):
        merged.append(header)
    for key, entry in new_entries.items():
        if not entry.is_obsolete:
            merged.append(_merge_entry(entry, unused.pop(key)) if key in unused else entry)
    for entry in old_entries:
        if unused.get(entry.key) is entry and (entry.translations or "#" in entry.fields):
            merged.append(_Entry(entry.fields, is_obsolete=True))
    newline = "\r\n" if "\r\n" in existing else "\n"
    text = newline.join("".join(line + newline for line in entry.render()) for entry in merged)
    byte_order_mark = "\ufeff" if existing.startswith("\ufeff") else ""
    return byte_order_mark + text, len(_list_translations(old_entries) - _list_translations(merged))


def _split_entries(text: str) -> list[_Entry]:
    entries, name = [_Entry()], ""
    for raw_line in map(str.strip, re.split(r"[\r\n]+", text.removeprefix("\ufeff"))):
        line = re.sub(r"^#~\s*", "", re.sub(r"^#~\|", "#|", raw_line))
        if keyword := _FIELD_NAME.match(line):
            name = keyword[0]
            if entries[-1].translation_fields and not name.startswith("msgstr"):
                entries.append(_Entry())
        if line:
            entries[-1].fields.setdefault(name, []).append(line)
            entries[-1].is_obsolete |= raw_line.startswith("#~") and name == "msgid"
    return entries


def _list_translations(entries: list[_Entry]) -> set[tuple[object, str]]:
    return {(entry.key, text) for entry in entries if entry.key != _HEADER_KEY for text in entry.translations}


def _merge_header(new: _Entry | None, old: _Entry | None) -> _Entry | None:
    if not new or not old:
        return old or new
    updates = {match[1]: line for line in new.fields["msgstr"] if (match := _TEMPLATE_HEADER_LINE.fullmatch(line))}
    lines = [
        updates.get(match[1], line) if (match := _TEMPLATE_HEADER_LINE.fullmatch(line)) else line
        for line in old.fields["msgstr"]
    ]
    return _Entry(old.fields | {"msgstr": lines})


def _merge_entry(new: _Entry, old: _Entry) -> _Entry:
    """The template gives the references and format flags. Its translation is used only if it has a higher rank."""
    winner = old if old.rank >= max(new.rank, 1) else new
    fields = {name: lines for name, lines in new.fields.items() if name not in ("#,", "#|", *new.translation_fields)}
    fields |= {"#": old.fields.get("#", new.fields.get("#", [])), "#|": winner.fields.get("#|", [])}
    translation_fields = winner.translation_fields
    if ("msgid_plural" in new.fields) != ("msgid_plural" in winner.fields):
        name = "msgstr[0]" if "msgid_plural" in new.fields else "msgstr"
        first_line, *other_lines = next(iter(translation_fields.values()))
        translation_fields = {name: [_FIELD_NAME.sub(name, first_line, count=1), *other_lines]}
    is_fuzzy = "fuzzy" in winner.flags or winner.get_string("msgid_plural") != new.get_string("msgid_plural")
    flags = ["fuzzy"] if is_fuzzy else []
    flags += [flag for flag in new.flags if flag != "fuzzy"]
    flags += [flag for flag in old.flags if flag not in flags and not _TEMPLATE_FLAG.fullmatch(flag)]
    return _Entry(fields | ({"#,": [f"#, {', '.join(flags)}"]} if flags else {}) | translation_fields)
