"""TSV and CSV: which separator and quoting a file has, judged from its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from nmtflow.corpus.lines import MAX_LINE_BYTES, kind_of, read_blocks
from nmtflow.corpus.readers.layout import SAMPLE_ROWS, Row, read_rows
from nmtflow.corpus.records import Languages, NotParallel, Record
from nmtflow.corpus.settings import Source

csv.field_size_limit(MAX_LINE_BYTES)


def read_table(path: Path, source: Source, languages: Languages, tolerant: bool) -> Iterator[Record]:
    lines = map(bytes.decode, chain.from_iterable(read_blocks(path, source.encoding, tolerant=tolerant)))
    sample = list(islice(lines, SAMPLE_ROWS))
    is_csv = kind_of(path) == ".csv"
    separator = source.separator or _separator(sample, ",;\t|" if is_csv else "\t")
    if any(map(str.strip, sample)) and not any(separator in line for line in sample):
        for _ in lines:  # another encoding would be the real cause
            pass
        raise NotParallel(f"{path} has no two columns separated by {separator!r}: set the source's `separator`")
    quoted = (is_csv or _looks_quoted(sample, separator)) if source.quoted is None else source.quoted
    yield from read_rows(
        str(path), _rows(chain(sample, lines), separator, quoted), source, languages, is_delimited=True
    )


def _rows(lines: Iterable[str], separator: str, quoted: bool) -> Iterator[Row]:
    """Line numbers and cells, without blank rows or trailing empty cells."""
    reader = csv.reader(
        (line.replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=True,
    )
    while True:
        number = reader.line_num + 1
        try:
            cells = [cell.strip(" ") for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:  # count every line that the open quote swallowed
            yield from ((swallowed, None) for swallowed in range(number, reader.line_num + 1))
            continue
        if cells := without_empty_end(cells):
            yield number, cells


def without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _separator(sample: list[str], candidates: str) -> str:
    """The one that gives the most rows the same number of columns."""

    def regularity(separator: str) -> tuple[int, bool]:
        widths = Counter(len(cells) for _, cells in _rows(sample, separator, True) if cells and len(cells) > 1)
        return max(widths.values(), default=0), separator != ","

    return max(candidates, key=regularity)


def _looks_quoted(sample: list[str], separator: str) -> bool:
    """In raw TSV a quote is text. A spreadsheet doubles quotes, quotes a cell with a line break, or quotes all."""
    text, mark = "\n".join(sample), re.escape(separator)
    cell = re.compile(rf'(?<![^\n{mark}])"(?:[^"]|"")*+"(?![^\n{mark}])')
    cells, outside = cell.findall(text), cell.sub("", text)
    needed = any(set(found[1:-1]) & {'"', "\n", separator} for found in cells)
    return bool(cells) and '"' not in outside and (needed or 2 * len(cells) > text.count(separator) + len(sample))
