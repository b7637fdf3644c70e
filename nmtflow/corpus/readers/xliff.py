"""XLIFF 1.2 and 2, with the dialects of Trados and memoQ."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nmtflow.corpus.languages import is_reversed
from nmtflow.corpus.readers.inline import has_words, pair_texts
from nmtflow.corpus.readers.markup import Element, language_of, name_of, stream_units
from nmtflow.corpus.records import Languages, NotPair, NotParallel, Pair, Record

UNITS = ("trans-unit", "unit")
FOR_REVIEW = "nmtflow:needs-review"  # version 2 leaves such states to each tool
MEMOQ_STATUS = "{MQXliff}status"
_UNSTARTED = ("new", "needs-translation", "initial")
_SUGGESTED = ("mt-suggestion", "leveraged-mt", "fuzzy-match")


@dataclass
class Segment:
    unit: Element
    source: Element
    target: Element | None
    status: Element  # the element whose attributes say how far the work is: Trados keeps one for each segment

    @property
    def state(self) -> str:
        """The standard's own."""
        holder = self.unit.find("{*}target") if name_of(self.unit) == "trans-unit" else self.status
        return "" if holder is None else str(holder.get("state", ""))

    @property
    def is_translated(self) -> bool:
        """Many tools start a target as a copy of its source."""
        if self.target is None or (len(self.target) == 0 and not get_text(self.target)):
            return False
        return self.state not in _UNSTARTED or get_text(self.target) not in ("", get_text(self.source))

    @property
    def is_draft(self) -> bool:
        """A machine's suggestion, or a translation that was rejected or outdated."""
        if name_of(self.status) == "seg":  # Trados
            confirmation = self.status.get("conf", "Draft")
            is_unchanged = confirmation == "Draft" and self.status.get("origin") in ("mt", "nmt", "source")
            return bool(is_unchanged or confirmation.startswith("Rejected"))
        if status := self.unit.get(MEMOQ_STATUS):
            return status in ("MachineTranslated", "Rejected")
        if name_of(self.unit) == "unit":
            return self.state == "initial" and self.status.get("subState") == FOR_REVIEW
        is_suggested = self.unit.find("{*}target").get("state-qualifier") in _SUGGESTED
        return self.state == "needs-translation" or (is_suggested and self.state.startswith(("new", "needs-")))


def get_text(element: Element) -> str:
    return "".join(element.itertext()).strip()


def is_translatable(unit: Element) -> bool:
    stated = (element.get("translate") for element in (unit, *unit.iterancestors()))
    return next(filter(None, stated), "yes") != "no"


def declared_languages(unit: Element) -> tuple[str, str]:
    for element in unit.iterancestors("{*}file", "{*}xliff"):
        if source := element.get("source-language") or element.get("srcLang"):
            first_target = unit.find("{*}target")
            own = "" if first_target is None else language_of(first_target)
            return source, element.get("target-language") or element.get("trgLang") or own
    return "", ""


def segments_of(unit: Element) -> list[Segment]:
    if name_of(unit) == "unit":
        parts = [part for part in unit.iterfind("{*}segment") if part.find("{*}source") is not None]
        return [Segment(unit, part.find("{*}source"), part.find("{*}target"), part) for part in parts]
    source, target = unit.find("{*}source"), unit.find("{*}target")
    sources, targets = marked_segments(unit.find("{*}seg-source")), marked_segments(target)
    if sources and (targets or target is None or not get_text(target)):
        statuses = {status.get("id"): status for status in unit.iterfind("{*}seg-defs/{*}seg")}
        return [
            Segment(unit, mark, targets.get(mid), statuses.get(mid.replace("_x0020_", " "), unit))
            for mid, mark in sources.items()
        ]
    return [] if source is None else [Segment(unit, source, target, unit)]


def marked_segments(element: Element | None) -> dict[str, Element]:
    marks = () if element is None else element.iterfind(".//{*}mrk[@mtype='seg']")
    return {mark.get("mid", ""): mark for mark in marks}


def read_xliff(path: Path, encoding: str, languages: Languages) -> Iterator[Record]:
    originals: dict[str, str] = {}
    declared: set[tuple[str, str]] = set()
    for unit in stream_units(path, encoding, *UNITS, "tag-defs"):
        if name_of(unit) == "tag-defs":  # where Trados keeps the markup of a file's codes
            originals = {tag.get("id"): tag.findtext("{*}ph") or "" for tag in unit.iterfind("{*}tag")}
            continue
        declared.add(codes := declared_languages(unit))
        reverse = is_reversed(*codes, languages)
        if reverse is None:
            yield NotPair("other languages")
        elif not is_translatable(unit):
            yield NotPair("not to be translated")
        else:
            own = {data.get("id"): data.text or "" for data in unit.iterfind("{*}originalData/{*}data")}
            for segment in segments_of(unit):
                yield _record(segment, ChainMap(own, originals), reverse)
    if declared and all(is_reversed(*codes, languages) is None for codes in declared):
        source, target = min(declared)
        raise NotParallel(f"{path} translates {source} into {target}, but the languages are {' and '.join(languages)}")


def _record(segment: Segment, originals: ChainMap[str, str], reverse: bool) -> Record:
    if not segment.is_translated:
        return NotPair("no translation")
    if not has_words(segment.source):
        return NotPair("only codes")
    if segment.is_draft:
        return NotPair("not reviewed")
    source, target = pair_texts(segment.source, segment.target, originals)
    line = segment.source.sourceline
    return Pair(line, target, source) if reverse else Pair(line, source, target)
