"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nmtflow.corpus.lines import uncompressed
from nmtflow.corpus.readers.layout import SAMPLE_ROWS, UnclearColumns, find_header, read_rows
from nmtflow.corpus.readers.tables import without_empty_end
from nmtflow.corpus.records import Languages, NotPair, NotParallel, Record
from nmtflow.corpus.settings import Source
from nmtflow.errors import NmtflowError

MAX_UNPACKED_BYTES = 1 << 30  # a sheet is held in memory


def read_workbook(path: Path, source: Source, languages: Languages, tolerant: bool) -> Iterator[Record]:
    """Every visible sheet whose header names both sides or, if there is none, every one with two columns of text."""
    sheets = _sheets(path)
    first_rows = {name: [cells for _, cells in islice(_rows(sheet), SAMPLE_ROWS)] for name, sheet in sheets.items()}
    filled = [name for name, rows in first_rows.items() if rows]
    with_header = [name for name in filled if find_header(first_rows[name], source, languages)]
    refusals: list[NmtflowError] = []
    for name in filled:
        if with_header and name not in with_header:
            yield NotPair(f"sheet {name}, whose header does not name both languages")
            continue
        try:
            yield from read_rows(f"{path}, sheet {name},", _rows(sheets[name]), source, languages, is_delimited=False)
        except (NotParallel, UnclearColumns) as refusal:
            refusals.append(refusal)
            yield NotPair(f"sheet {name}, which has no two columns of these languages")
    if len(refusals) == len(filled):
        raise refusals[0] if refusals else NotParallel(f"{path} holds no text")


def _sheets(path: Path) -> dict[str, Any]:
    try:
        with uncompressed(path) as file:
            _check_size(file, path)
            with CalamineWorkbook.from_path(file) as workbook:
                return {
                    sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                    for sheet in workbook.sheets_metadata
                    if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
                }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise NmtflowError(
            f"{path} is damaged, too large, protected by a password or not a workbook: {error}"
        ) from None


def _check_size(file: Path, path: Path) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as parts:
            size = sum(part.file_size for part in parts.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise NmtflowError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB: save it as CSV")


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    if sheet.start is None:
        return
    margin = [""] * sheet.start[1]  # the library leaves out empty columns at the left, but `columns` counts them
    for number, values in enumerate(sheet.iter_rows(), 1):
        if cells := without_empty_end(margin + [_text(value) for value in values]):
            yield number, cells


def _text(value: Any) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value) if is_whole else value).strip(" ")
