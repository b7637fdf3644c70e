"""Fills an XLIFF file, and marks each new target as its standard and its tool do."""

import codecs
import re
from copy import deepcopy
from pathlib import Path

from lxml import etree

from nmtflow.corpus.readers.markup import MAX_DEPTH, PARSER_OPTIONS, Element, attribute, invalid_xml, name_of
from nmtflow.corpus.readers.xliff import (
    FOR_REVIEW,
    MEMOQ_STATUS,
    Segment,
    declared_languages,
    get_text,
    is_translatable,
    marked_segments,
    segments_of,
)
from nmtflow.corpus.records import Languages
from nmtflow.documents.codes import XML_SPACE, Tagged
from nmtflow.documents.job import Document, Filled, Job, translate_distinct
from nmtflow.documents.languages import check_languages, check_undeclared_target
from nmtflow.documents.xliff_merge import list_units, merge_units
from nmtflow.errors import NmtflowError

_FORBIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # by XML


def fill_xliff(job: Job) -> tuple[bytes, Filled]:
    languages, filled = job.languages, Filled()
    root = _parse(job.source.path, job.source.content)
    _check_undeclared_translations(job.source.path, root, languages)
    if job.existing:
        filled.superseded = _merge(root, job.existing, languages)
    jobs: list[tuple[Segment, Tagged]] = []
    for unit in list_units(root):
        for segment in segments_of(unit):
            if segment.is_translated or _is_locked(segment):
                filled.kept += 1
            elif (tagged := Tagged(segment.source)).text.strip():
                jobs.append((segment, tagged))
    for declared in dict.fromkeys(declared_languages(segment.unit) for segment, _ in jobs):
        check_languages(job.source.path, declared, languages)
        if not declared[1]:
            check_undeclared_target(job.output_path, [], languages)

    translations = translate_distinct([tagged.text for _, tagged in jobs], job.translate)
    for segment, tagged in jobs:
        translation = _FORBIDDEN.sub(" ", translations[tagged.text])
        if tagged.fits(translation):
            tagged.write(translation, _target(segment))
            _mark_for_review(segment, languages[1].replace("_", "-"))
            filled.translated += 1
        else:
            filled.failed += 1
    before = job.existing or job.source
    if not filled.translated and etree.tostring(root) == etree.tostring(_parse(before.path, before.content)):
        return before.content, filled
    return _saved_like(before.content, root), filled


def _merge(root: Element, existing: Document, languages: Languages) -> int:
    existing_root = _parse(existing.path, existing.content)
    if existing_root.get("version", "1")[:1] != root.get("version", "1")[:1]:
        raise NmtflowError(f"{existing.path} is another version of XLIFF, so it cannot be merged: name another output")
    for declared in dict.fromkeys(map(declared_languages, list_units(existing_root))):
        check_languages(existing.path, declared, languages)
    _check_undeclared_translations(existing.path, existing_root, languages)
    if language := existing_root.get("trgLang"):
        root.set("trgLang", root.get("trgLang") or language)
    return merge_units(root, existing_root)


def _check_undeclared_translations(path: Path, root: Element, languages: Languages) -> None:
    segments = [
        segment for unit in list_units(root) if not declared_languages(unit)[1] for segment in segments_of(unit)
    ]
    pairs = [(get_text(segment.source), get_text(segment.target)) for segment in segments if segment.is_translated]
    if translations := [target for source, target in pairs if target != source]:
        check_undeclared_target(path, translations, languages)


def _parse(path: Path, content: bytes) -> Element:
    try:
        root = etree.fromstring(content, etree.XMLParser(strip_cdata=False, **PARSER_OPTIONS))
    except etree.XMLSyntaxError as error:
        raise invalid_xml(path, error) from None
    if name_of(root) != "xliff":
        raise NmtflowError(f"{path} is not XLIFF: it starts with <{name_of(root)}>")
    if root.xpath("/*" * MAX_DEPTH):
        raise NmtflowError(f"{path} nests its elements more than {MAX_DEPTH} deep")
    return root


def _is_locked(segment: Segment) -> bool:
    is_locked = attribute(segment.status, "locked") in ("true", "locked")
    return is_locked or segment.state in ("final", "signed-off") or not is_translatable(segment.unit)


def _target(segment: Segment) -> Element:
    """The element for its translation, which is made if it is missing."""
    if segment.target is not None:
        return segment.target
    if name_of(segment.source) != "mrk":
        return _new_target(segment.source)
    segmented, target = segment.unit.find("{*}seg-source"), segment.unit.find("{*}target")
    if target is None:
        target = _new_target(segmented)
    if not marked_segments(target):  # the target repeats the structure around the segments
        target.text, target[:] = segmented.text, [deepcopy(child) for child in segmented]
        for mark in marked_segments(target).values():
            mark.text, mark[:] = None, []
    mid = segment.source.get("mid", "")
    if mid not in marked_segments(target):
        _insert_mark(segment.source, segmented, target)
    return marked_segments(target)[mid]


def _insert_mark(source: Element, segmented: Element, target: Element) -> None:
    order = list(marked_segments(segmented))
    present = marked_segments(target)
    later = [present[mid] for mid in order[order.index(source.get("mid", "")) :] if mid in present]
    mark = target.makeelement(source.tag, source.attrib)
    mark.tail = source.tail
    if later:
        later[0].addprevious(mark)
    else:
        target.append(mark)


def _new_target(source: Element) -> Element:
    """Right after the source, indented like it."""
    target = etree.SubElement(source.getparent(), etree.QName(etree.QName(source).namespace, "target"))
    if space := source.get(XML_SPACE):
        target.set(XML_SPACE, space)
    previous = source.getprevious()
    target.tail, source.tail = source.tail, source.getparent().text if previous is None else previous.tail
    source.addnext(target)
    return target


def _mark_for_review(segment: Segment, language: str) -> None:
    unit = segment.unit
    if name_of(unit) == "unit":
        segment.status.attrib.update({"state": "initial", "subState": FOR_REVIEW})
        root = unit.getroottree().getroot()
        root.set("trgLang", root.get("trgLang") or language)
        return
    unit.find("{*}target").attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
    if unit.get("approved"):
        unit.set("approved", "no")
    if name_of(segment.status) == "seg":
        segment.status.attrib.update({"conf": "Draft", "origin": "mt", "origin-system": "nmtflow"})
        segment.status.attrib.pop("percent", None)
    if unit.get(MEMOQ_STATUS):
        unit.set(MEMOQ_STATUS, "MachineTranslated")
    for file in unit.iterancestors("{*}file"):
        file.set("target-language", file.get("target-language") or language)


def _saved_like(original: bytes, root: Element) -> bytes:
    """With the original's encoding, byte order mark, declaration and line ends."""
    tree = root.getroottree()
    by_mark = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    encoding = by_mark.get(original[:2], tree.docinfo.encoding)
    before = original.decode(encoding)
    start = re.match(r"\ufeff?(?:<\?xml\s[^>]*>)?\s*", before)
    assert start
    body = etree.tostring(tree, encoding="unicode")
    if before.count("\r\n") > before.count("\n") / 2:
        body = body.replace("\n", "\r\n")
    return str(start[0] + body + before[len(before.rstrip()) :]).encode(encoding, "xmlcharrefreplace")
