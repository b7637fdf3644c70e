"""XML of any name, told apart by its root: TMX memories, TBX term bases, WMT's test sets and XLIFF."""

from collections.abc import Callable, Iterator
from pathlib import Path

from nmtflow.corpus.languages import match_languages
from nmtflow.corpus.readers.inline import TooDeep, pair_texts
from nmtflow.corpus.readers.markup import Element, language_of, root_name, stream_units
from nmtflow.corpus.readers.xliff import read_xliff
from nmtflow.corpus.records import Languages, NotPair, NotParallel, Pair, Record
from nmtflow.corpus.settings import Source
from nmtflow.errors import NmtflowError

_DISCOURAGED = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")


def read_xml(path: Path, source: Source, languages: Languages, tolerant: bool) -> Iterator[Record]:
    root = root_name(path, source.encoding)
    if root not in _READERS:
        raise NotParallel(f"{path} is XML, but not TMX, XLIFF, TBX or WMT's: it starts with <{root}>")
    try:
        yield from _READERS[root](path, source.encoding, languages)
    except TooDeep as error:
        raise NmtflowError(f"{path}, {error}") from None


def _both_languages(
    path: Path, units: Iterator[Element], versions: tuple[str, ...], languages: Languages
) -> Iterator[tuple[Element, Element] | None]:
    """For each unit with versions in several languages: the first in each of ours, or None if it lacks one."""
    seen: set[str] = set()
    matched = False
    for unit in units:
        by_language: dict[str, Element] = {}
        for version in unit.iter(*(f"{{*}}{name}" for name in versions)):
            by_language.setdefault(language_of(version), version)
        seen.update(by_language)
        if names := match_languages(by_language, languages):
            matched = True
            yield by_language[names[0]], by_language[names[1]]
        else:
            yield None
    if not matched:
        found = ", ".join(sorted(seen)) or "no text"
        raise NotParallel(f"{path} pairs no {languages[0]} with {languages[1]}; it has {found}")


def _read_tmx(path: Path, encoding: str, languages: Languages) -> Iterator[Record]:
    for versions in _both_languages(path, stream_units(path, encoding, "tu"), ("tuv",), languages):
        source, target = (version.find("{*}seg") for version in versions) if versions else (None, None)
        if source is None or target is None:
            yield NotPair("no translation")
        else:
            yield Pair(source.sourceline, *pair_texts(source, target, {}))


def _read_tbx(path: Path, encoding: str, languages: Languages) -> Iterator[Record]:
    """Each of a concept's source terms, with the target term that is to be used."""
    concepts = stream_units(path, encoding, "termEntry", "conceptEntry")
    for versions in _both_languages(path, concepts, ("langSet", "langSec"), languages):
        sources, targets = (list(version.iter("{*}term")) for version in versions) if versions else ([], [])
        allowed = [term for term in targets if not _status(term).startswith(_DISCOURAGED)]
        preferred = [term for term in allowed if _status(term).startswith("preferred")] or allowed
        if not (sources and preferred):
            yield NotPair("no translation")
            continue
        for term in sources:
            yield Pair(term.sourceline, *pair_texts(term, preferred[0], {}))


def _status(term: Element) -> str:
    notes = term.getparent().iterfind(".//{*}termNote")
    statuses = (note.text or "" for note in notes if note.get("type", "").endswith(("Status", "Authorization")))
    return next(statuses, "").strip().lower()


def _read_wmt(path: Path, encoding: str, languages: Languages) -> Iterator[Record]:
    """Sources with their first reference. Systems' outputs, in <hyp>, are no references."""
    for versions in _both_languages(path, stream_units(path, encoding, "doc"), ("src", "ref"), languages):
        if not versions:
            yield NotPair("documents without a translation")
            continue
        targets = {segment.get("id"): segment for segment in versions[1].iter("{*}seg")}
        for segment in versions[0].iter("{*}seg"):
            target = targets.get(segment.get("id"))
            if target is None or not target.text:
                yield NotPair("no translation")
            else:
                yield Pair(segment.sourceline, *pair_texts(segment, target, {}))


_READERS: dict[str, Callable[[Path, str, Languages], Iterator[Record]]] = {
    "tmx": _read_tmx,
    "xliff": read_xliff,
    "martif": _read_tbx,
    "tbx": _read_tbx,
    "dataset": _read_wmt,
}
