"""From the rows of any table to pairs: where its header is, and which columns hold the text."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from nmtflow.corpus.languages import CODE_OF
from nmtflow.corpus.lines import BAD_LINE
from nmtflow.corpus.readers.columns import Columns, named_columns
from nmtflow.corpus.records import Fault, Languages, NotPair, NotParallel, Pair, Record
from nmtflow.corpus.settings import Source
from nmtflow.errors import NmtflowError

Row = tuple[int, list[str] | None]  # its line and its cells, or None if its quoting is broken
SAMPLE_ROWS = 1000
_TITLE_ROWS = 10
_NUMBER = re.compile(r"[-+#]?\d[\d.,:/ eET+-]*")
_KEY_OR_CREDIT = re.compile(r"[!-~]*(?:\d|[^\W_][._/][^\W_])[!-~]*|CC[- ]?(?:BY|0)\b.*", re.ASCII)


class UnclearColumns(NmtflowError):
    pass


@dataclass
class Layout:
    start: int  # how many rows come before the data
    columns: Columns
    width: int
    is_header_guessed: bool = False


def read_rows(
    name: str, rows: Iterator[Row], source: Source, languages: Languages, is_delimited: bool
) -> Iterator[Record]:
    first = list(islice(rows, SAMPLE_ROWS))
    layout = _layout(name, [cells or [] for _, cells in first], source, languages)
    if layout.is_header_guessed:
        yield NotPair("taken for a header")
    for line, cells in chain(first[layout.start :], rows):
        if cells is None:
            yield Fault(line, "a quote is not closed as CSV requires; if quotes are plain text, set `quoted: false`")
        elif cells == [BAD_LINE.decode()]:
            yield Pair(line, cells[0], cells[0])
        elif is_delimited and len(cells) > layout.width:  # a stray separator would shift the text into the wrong column
            yield Fault(line, f"{len(cells)} columns where the table has {layout.width}")
        else:
            yield layout.columns.record(line, cells + [""] * (layout.width - len(cells)), languages)


def find_header(rows: list[list[str]], source: Source, languages: Languages) -> tuple[int, Columns] | None:
    """The row that names both sides, which may follow a title."""
    if source.header is False:
        return None
    width, full_rows = _usual_width(rows), 0
    for number, cells in enumerate(rows[:_TITLE_ROWS]):
        if columns := named_columns(cells, source, languages):
            below = rows[number + 1] if number + 1 < len(rows) else []
            is_repeated = below != cells and below[columns.source : columns.source + 1] == [cells[columns.source]]
            return None if is_repeated and len(cells) > 3 else (number, columns)  # then each row names its languages
        if len(cells) >= width:
            full_rows += 1
        if full_rows == 3:
            break
    return None


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(widths, key=widths.__getitem__, default=0)


def _layout(name: str, rows: list[list[str]], source: Source, languages: Languages) -> Layout:
    usual = _usual_width(rows)
    if not usual:
        raise NotParallel(f"{name} has no two columns" if rows else f"{name} holds no text")
    start = next(number for number, cells in enumerate(rows) if len(cells) > 1)
    widths = Counter(map(len, rows))
    widest = max(usual, *(width for width, count in widths.items() if count > len(rows) / 100))

    if source.columns and all(str(column).strip().isdecimal() for column in source.columns):
        numbers = [int(column) - 1 for column in source.columns]
        if header := find_header(rows, Source(path=name, header=source.header), languages):
            width = max(len(rows[header[0]]), usual, max(numbers) + 1)
            return Layout(header[0] + 1, Columns(numbers[0], numbers[1]), width)
        if max(numbers) < widest:
            return Layout(start + 1 if source.header else start, Columns(numbers[0], numbers[1]), widest)
    elif header := find_header(rows, source, languages):
        return Layout(header[0] + 1, header[1], max(len(rows[header[0]]), usual))
    elif not source.columns:
        codes = named_columns(rows[start], source, languages) if usual > 3 else None
        if not codes:
            _refuse_other_languages(name, rows[start], source, languages)
        if layout := _unnamed_layout(name, rows, start, usual, source):
            if codes and source.header is None:
                first, second = sorted((codes.source, codes.target))
                layout.columns = replace(layout.columns, declared=(first, second))
            return layout

    shown = ", ".join(repr(cell[:30]) for cell in next(cells for cells in rows if len(cells) >= usual))
    problem = "no columns {} and {}".format(*source.columns) if source.columns else f"{usual} columns"
    advice = "give the source `columns: [SOURCE, TARGET]`, by name or number"
    raise UnclearColumns(f"{name} has {problem} ({shown}): {advice}")


def _refuse_other_languages(name: str, cells: list[str], source: Source, languages: Languages) -> None:
    names = [re.sub(r"(?<=^[a-z]{2})[-_][a-z]{2}$| \(.*\)$", "", cell.lower()) for cell in cells]
    named = {CODE_OF[name] for name in names if name in CODE_OF and (name != "id" or len(cells) == 2)}
    if source.header is None and len(named) >= 2 and all(len(cell) < 25 for cell in cells):
        raise NotParallel(
            f"{name} has the columns {' and '.join(cells)}, but the languages are {' and '.join(languages)}: "
            "check --langs or corpus.languages, or set `header: false` if that row is text"
        )


def _unnamed_layout(name: str, rows: list[list[str]], start: int, width: int, source: Source) -> Layout | None:
    """The only two columns of text, beside any of numbers, keys, language codes or credits, as in Tatoeba's files."""
    columns = list(zip(*(cells for cells in rows if len(cells) == width), strict=True))
    numbered = [number for number, cells in enumerate(columns) if _mostly(_NUMBER, cells[1:])]
    if width == 2:
        if len(numbered) == 1 and len(rows) > 3:
            raise NotParallel(f"{name} has a column of numbers and only one of text")
        return Layout(start + 1 if source.header else start, Columns(0, 1), width)
    texts = [number for number, cells in enumerate(columns) if number not in numbered and _is_text(cells)]
    if len(texts) != 2:
        return None
    start = next(number for number, cells in enumerate(rows) if len(cells) == width)
    columns_of_text = Columns(texts[0], texts[1])
    are_named = numbered and all(re.fullmatch(r"\D+", columns[number][0]) for number in numbered)
    if source.header is None and are_named:  # words above all the columns of numbers are their names
        return Layout(start + 1, columns_of_text, width, is_header_guessed=True)
    return Layout(start + 1 if source.header else start, columns_of_text, width)


def _is_text(cells: tuple[str, ...]) -> bool:
    is_constant = len(cells) > 2 and len(set(cells[1:])) == 1
    return any(cells) and not is_constant and not _mostly(_KEY_OR_CREDIT, cells)


def _mostly(pattern: re.Pattern[str], cells: tuple[str, ...]) -> bool:
    filled = [cell[:200] for cell in cells if cell]
    return sum(1 for cell in filled if pattern.fullmatch(cell)) > 0.9 * len(filled)
