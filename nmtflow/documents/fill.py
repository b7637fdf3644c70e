"""Fills the missing translations of a PO or XLIFF file, marked for review."""

from pathlib import Path

from nmtflow.corpus.lines import kind_of, open_bytes
from nmtflow.corpus.records import Languages
from nmtflow.documents.formats import DOCUMENT_FORMATS, Format
from nmtflow.documents.job import Document, Filled, Job, Translate
from nmtflow.documents.output import OutputFile
from nmtflow.documents.po import fill_po
from nmtflow.documents.xliff import fill_xliff
from nmtflow.errors import NmtflowError

MAX_BYTES = 256 << 20  # a file is held in memory


def fill_document(
    path: Path, out: Path, languages: Languages, translate: Translate, file_format: Format | None = None
) -> Filled:
    """`out` may be `path` itself; if it is another existing file, its translations are merged."""
    if not path.exists():
        raise NmtflowError(f"no such file: {path}")
    file_format = file_format or DOCUMENT_FORMATS[kind_of(path)]
    if DOCUMENT_FORMATS.get(kind_of(out), file_format) != file_format:
        raise NmtflowError(f"{path} keeps its format, so it cannot be written as {out.name}")
    output = OutputFile(out)
    source = _read_document(path)
    existing = _read_document(out) if output.has_content and not out.samefile(path) else None
    job = Job(source, existing if existing and existing.content.strip() else None, out, languages, translate)
    content, filled = (fill_po if file_format == "po" else fill_xliff)(job)
    output.write_merged(content, back_up=filled.superseded > 0)
    return filled


def _read_document(path: Path) -> Document:
    with open_bytes(path) as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise NmtflowError(f"{path} is larger than {MAX_BYTES >> 20} MiB: split it")
    return Document(path, content)
