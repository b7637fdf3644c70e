"""The table of formats, through which every file is read as blocks of aligned pairs."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from nmtflow.corpus.lines import BAD_LINE, kind_of
from nmtflow.corpus.readers.paired import SGML, read_paired
from nmtflow.corpus.records import MALFORMED, Block, Fault, Languages, NotPair, NotParallel, Record
from nmtflow.corpus.settings import Source
from nmtflow.errors import NmtflowError

Files = tuple[Path, ...]  # one with both languages, or one for each
Reader = Callable[[Path, Source, Languages, bool], Iterator[Record]]

XLIFF = (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff")
_TABLES = (".tsv", ".tab", ".csv", ".txt")
FORMATS = {
    **dict.fromkeys(_TABLES, "table"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".jsonl", ".ndjson"), "json lines"),
    ".json": "json",
    ".parquet": "parquet",
    **dict.fromkeys((".tmx", ".tbx", ".xml", *XLIFF), "xml"),
    **dict.fromkeys((".po", ".mo", ".gmo"), "catalogue"),
}
SUBTITLES = ".srt"
_DOCUMENTS = (".doc", ".docx", ".odt", ".rtf", ".pdf", ".pptx", ".html", ".htm", ".vtt", ".ass")
_PROJECTS = (".sdltm", ".sdltb", ".sdlppx", ".sdlrpx", ".mqxlz")
NOT_PLAIN = (SUBTITLES, *SGML, *_DOCUMENTS, *_PROJECTS)

MAX_MALFORMED_SHARE = 0.01
_BLOCK_RECORDS = 2048


def why_unreadable(path: Path) -> str:
    """For a file on its own whose kind is not in the table."""
    kind = kind_of(path)
    if kind == SUBTITLES:
        return "subtitles are read in twos, one .srt file for each language"
    if kind in SGML:
        return "SGML is read in twos, one file for each language"
    if kind in _DOCUMENTS:
        return "a document holds no aligned pairs; align it in a translation tool and export TMX"
    if kind in _PROJECTS:
        return "this is a translation tool's own format; export TMX or XLIFF from it"
    return "not a known kind of parallel text"


def read_pairs(files: Files, source: Source, languages: Languages, tolerant: bool = False) -> Iterator[Block]:
    """When `tolerant`, rare unreadable records are passed on, marked, for cleaning to drop and count."""
    if len(files) == 2:
        return _read_two(files, source, tolerant)
    [path] = files
    if kind_of(path) in (SUBTITLES, *SGML, *_DOCUMENTS, *_PROJECTS):
        raise NotParallel(f"{path}: {why_unreadable(path)}")
    reader = _reader(FORMATS.get(kind_of(path), "table"))
    return _in_blocks(path, reader(path, source, languages, tolerant), tolerant)


def _reader(name: str) -> Reader:
    # Imported late: every `dvc repro` lists the files, and few read them.
    from nmtflow.corpus.readers.catalogues import read_catalogue
    from nmtflow.corpus.readers.objects import read_json, read_json_lines, read_parquet
    from nmtflow.corpus.readers.spreadsheets import read_workbook
    from nmtflow.corpus.readers.tables import read_table
    from nmtflow.corpus.readers.xml import read_xml

    readers: dict[str, Reader] = {
        "table": read_table,
        "workbook": read_workbook,
        "json lines": read_json_lines,
        "json": read_json,
        "parquet": read_parquet,
        "xml": read_xml,
        "catalogue": read_catalogue,
    }
    return readers[name]


def _read_two(files: Files, source: Source, tolerant: bool) -> Iterator[Block]:
    kinds = set(map(kind_of, files))
    if kinds == {SUBTITLES}:
        from nmtflow.corpus.readers.subtitles import read_subtitles

        return _in_blocks(files[0], read_subtitles(files, source.encoding), tolerant)
    for file in files:
        if kind_of(file) in (SUBTITLES, *_DOCUMENTS, *_PROJECTS):
            raise NmtflowError(f"{file}: {why_unreadable(file)}")
        if kind_of(file) in FORMATS and kind_of(file) not in _TABLES:
            raise NmtflowError(f"{file} cannot be one side of a pair of files: its format holds both languages")
    return read_paired(files, source.encoding, tolerant)


def read_paired_lines(source: Path, target: Path) -> Iterator[tuple[list[str], list[str]]]:
    for block in read_pairs((source, target), Source(path=""), ("", "")):
        yield [line.decode() for line in block.sources], [line.decode() for line in block.targets]


def read_test_set(source: Path, target: Path, most_blocks: int | None = None) -> tuple[list[str], list[str]]:
    blocks = list(islice(read_paired_lines(source, target), most_blocks))
    return [line for block in blocks for line in block[0]], [line for block in blocks for line in block[1]]


def _in_blocks(path: Path, records: Iterator[Record], tolerant: bool) -> Iterator[Block]:
    count = faults = 0
    first_fault = ""
    while batch := list(islice(records, _BLOCK_RECORDS)):
        lines: list[int] = []
        block = Block(lines=lines)
        for record in batch:
            if isinstance(record, NotPair):
                block.not_pairs[record.why] += 1
                continue
            lines.append(record.line)
            if isinstance(record, Fault):
                faults += 1
                first_fault = first_fault or f"line {record.line}: {record.why}"
                block.sources.append(MALFORMED)
                block.targets.append(_encoded(record.why))
            else:
                block.sources.append(_encoded(record.source))
                block.targets.append(_encoded(record.target))
        count += len(block)
        if faults and (not tolerant or faults == count):
            raise NmtflowError(f"{path}, {first_fault}")
        yield block
    if faults > MAX_MALFORMED_SHARE * count:
        raise NmtflowError(f"{path}, {first_fault}")


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:  # half a surrogate pair, which JSON allows
        return BAD_LINE
