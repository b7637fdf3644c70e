"""Merges the units of an earlier XLIFF job into a new one."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from copy import deepcopy

from lxml import etree

from nmtflow.corpus.readers.markup import Element, name_of
from nmtflow.corpus.readers.xliff import UNITS, get_text, segments_of

_ANNOTATIONS = ("mrk", "sm", "em")  # which a translator's tool may add to a source
_TEMPLATE_ATTRIBUTES = ("id", "resname", "name", "translate")


def list_units(element: Element) -> list[Element]:
    return list(element.iter(*(f"{{*}}{name}" for name in UNITS)))


def merge_units(template: Element, existing: Element) -> int:
    """Move `existing`'s translations into `template`, and return the count of those that could not be kept."""
    new_files, old_files = template.findall("{*}file"), existing.findall("{*}file")
    if len(new_files) == len(old_files) == 1:  # it may have been renamed
        return _merge_file(new_files[0], old_files[0])
    pairs = _match(new_files, old_files, lambda file: file.get("original") or file.get("id"))
    for file in old_files:
        if any(map(_get_translations, list_units(file))):
            if file.get("id") and file.get("id") in [other.get("id") for other in template]:
                file.set("id", f"{file.get('id')}-previous")
            _append_indented(template, file)
    return sum(_merge_file(new, old) for new, old in pairs)


def _merge_file(new_file: Element, old_file: Element) -> int:
    if language := old_file.get("target-language"):
        new_file.set("target-language", language)
    new_units, old_units = list_units(new_file), list_units(old_file)
    units_by_id = {unit.get("id"): unit for unit in new_units}
    pairs = _match(new_units, old_units, lambda unit: (unit.get("id"), _get_source_key(unit)))
    pairs += _match(new_units, old_units, _get_source_key)  # many tools number the units by position
    lost_count = 0
    for new, old in pairs:
        if _get_rank(new) > _get_rank(old):
            lost_count += len(_get_translations(old) - _get_translations(new))
        else:
            _replace_unit(new, old)
            units_by_id[old.get("id")] = old
    for old in filter(_get_translations, old_units):
        if old.get("id") in units_by_id:
            _attach_previous_version(units_by_id[old.get("id")], old)
        else:
            body = new_file.find("{*}body")
            _append_indented(new_file if body is None else body, old)
    return lost_count


def _match(
    new_elements: list[Element], old_elements: list[Element], get_key: Callable[[Element], Hashable]
) -> list[tuple[Element, Element]]:
    """Pair the elements of equal keys in order, and remove them from both lists."""
    candidates: dict[Hashable, deque[Element]] = defaultdict(deque)
    for element in old_elements:
        candidates[get_key(element)].append(element)
    pairs = [(new, queue.popleft()) for new in new_elements if (queue := candidates[get_key(new)])]
    matched = {element for pair in pairs for element in pair}
    for elements in (new_elements, old_elements):
        elements[:] = [element for element in elements if element not in matched]
    return pairs


def _get_source_key(unit: Element) -> Hashable:
    """The text and inline codes, whatever the indentation and segmentation."""
    parts = [unit, *unit.iterchildren("{*}segment", "{*}ignorable")]
    sources = [source for part in parts for source in part.iterchildren("{*}source")]
    text = "".join(piece for source in sources for piece in source.itertext())
    codes = [code for source in sources for code in source.iterdescendants("{*}*") if name_of(code) not in _ANNOTATIONS]
    return tuple(text.split()), tuple((name_of(code), code.get("id")) for code in codes)


def _get_translations(unit: Element) -> set[str]:
    return {get_text(segment.target) for segment in segments_of(unit) if segment.is_translated}


def _get_rank(unit: Element) -> tuple[int, int]:
    """The counts of confirmed segments and of translated ones."""
    translated = [segment for segment in segments_of(unit) if segment.is_translated]
    return sum(not segment.is_draft for segment in translated), len(translated)


def _replace_unit(new: Element, old: Element) -> None:
    """`old` keeps its states, segmentation and notes, and takes the identity, locations and notes of `new`."""
    old.attrib.update({name: new.get(name) for name in _TEMPLATE_ATTRIBUTES if new.get(name)})
    for new_location, old_location in zip(*(unit.findall("{*}context-group") for unit in (new, old)), strict=False):
        new_location.tail = old_location.tail
        old.replace(old_location, new_location)
    old_notes = set(map(get_text, old.iterfind("{*}note")))
    for note in new.findall("{*}note"):
        if get_text(note) not in old_notes:
            _append_indented(old, note)
    old.tail = new.tail
    new.getparent().replace(new, old)


def _attach_previous_version(unit: Element, old: Element) -> None:
    """The id now has another source, so the translation stays only as a reference for the reviewer."""
    namespace = etree.QName(unit).namespace
    if name_of(unit) == "trans-unit":
        alternative = unit.makeelement(etree.QName(namespace, "alt-trans"), alttranstype="previous-version")
        alternative.extend(deepcopy(child) for child in old.iterchildren("{*}source", "{*}seg-source", "{*}target"))
        _append_indented(unit, alternative)
        for child in list(old.iterchildren("{*}alt-trans", "{*}note")):
            _append_indented(unit, child)
        return
    notes = unit.find("{*}notes")
    if notes is None:
        notes = unit.makeelement(etree.QName(namespace, "notes"))
        next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable")).addprevious(notes)
    notes.extend(old.findall("{*}notes/{*}note[@category='previous-version']"))
    for segment in segments_of(old):
        if segment.is_translated:
            note = etree.SubElement(notes, etree.QName(namespace, "note"), category="previous-version")
            note.text = f"{get_text(segment.source)} → {get_text(segment.target)}"


def _append_indented(parent: Element, child: Element) -> None:
    child.tail = parent[-1].tail if len(parent) else None
    if len(parent):
        parent[-1].tail = parent.text
    parent.append(child)
