"""What `nmtflow translate` does with its files."""

import io
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, cast

from nmtflow.cli.options import input_blocks
from nmtflow.corpus.lines import MAX_LINE_BYTES, kind_of, open_bytes
from nmtflow.corpus.sources import find_files
from nmtflow.decoding.settings import SearchSettings
from nmtflow.documents.formats import DOCUMENT_FORMATS, Format, detect_format
from nmtflow.documents.output import OutputFile, is_open_as
from nmtflow.errors import NmtflowError
from nmtflow.layout import PARAMS

if TYPE_CHECKING:
    from nmtflow.decoding.translator import Translator

_EXAMPLES = 3
Failures = dict[str, list[str]]  # by check: where it failed


@dataclass
class Files:
    source: Path | None  # None for standard input
    output: Path | None
    stated_format: Format | None

    def get_format(self, source_language: str | None = None) -> Format:
        return self.stated_format or detect_format(self.source, source_language)


def check_files(files: Files, n_best: int | None, risk: bool) -> None:
    """Before the model is loaded."""
    source, output, is_text = files.source, files.output, files.get_format() == "text"
    if risk and (n_best or not is_text):
        raise NmtflowError("--risk is for lines of text, with one translation of each")
    if not is_text:
        if not source or not output or n_best:
            raise NmtflowError(
                "a PO or XLIFF file gets one translation of each entry: give FILE, --out and no --n-best"
            )
    elif output and kind_of(output) in DOCUMENT_FORMATS and (output.exists() or not files.stated_format):
        raise NmtflowError(f"{output} can only be filled in from a file of its own kind")
    elif output and output.is_file() and (output.samefile(source) if source else is_open_as(output, 0)):
        raise NmtflowError(f"the translation would replace its source, {output}: name another file with --out")


def check_output_is_no_input(
    output: Path | None, model_directories: list[Path], glossary: Path | None, languages: tuple[str, str]
) -> None:
    if not output or not output.is_file():
        return
    from nmtflow.project.params import load_params

    glossary_files = _list_glossary_files(str(glossary), languages, Path()) if glossary else []
    for directory in model_directories:
        if any(file.exists() and output.samefile(file) for file in directory.iterdir()):
            raise NmtflowError(f"{output} is a file of the model: name another file with --out")
        project = directory.resolve().parent.parent
        with suppress(OSError, NmtflowError):  # the model may have no project, and its glossary is stored with it
            if stated := load_params(project / PARAMS).glossary:
                glossary_files += _list_glossary_files(stated, languages, project)
    if any(map(output.samefile, glossary_files)):
        raise NmtflowError(f"{output} is the glossary: name another file with --out")


def _list_glossary_files(path: str, languages: tuple[str, str], root: Path) -> list[Path]:
    return [file for files in find_files(path, languages, root) for file in files]


def translate_file(
    translator: Translator,
    files: Files,
    settings: SearchSettings,
    batch_size: int | None,
    with_scores: bool,
    with_risk: bool,
) -> None:
    file_format = files.get_format(translator.config.languages[0])
    if files.source and files.output and file_format != "text":
        failures = _fill(translator, files.source, files.output, file_format, settings, batch_size)
    else:
        with _open_output(files) as stream:
            failures = _translate_lines(translator, files.source, stream, settings, batch_size, with_scores, with_risk)
    for name, places in failures.items():
        examples = ", ".join(places[:_EXAMPLES]) + (", ..." if len(places) > _EXAMPLES else "")
        print(f"Check {name} failed for {len(places):,}: {examples}", file=sys.stderr)


def _translate_lines(
    translator: Translator,
    file: Path | None,
    stream: TextIO,
    settings: SearchSettings,
    batch_size: int | None,
    with_scores: bool,
    with_risk: bool,
) -> Failures:
    failures: Failures = defaultdict(list)
    to_translate, to_check = tee(input_blocks(file))
    number = 0
    for block in translator.translate_blocks(to_translate, settings, batch_size, exact=with_scores):
        sources, best = next(to_check), [ranked[0].text for ranked in block]
        starts = [f"{risk:.2f}\t" for risk in translator.risk(sources, best)] if with_risk else [""] * len(block)
        for ranked, failed, start in zip(block, translator.check(sources, best), starts, strict=True):
            number += 1
            for text, log_probability in ranked:
                stream.write(f"{number}\t{log_probability:.4f}\t{text}\n" if with_scores else f"{start}{text}\n")
            for name in failed:
                failures[name].append(f"line {number}")
    return failures


def _fill(
    translator: Translator, file: Path, out: Path, file_format: Format, settings: SearchSettings, batch_size: int | None
) -> Failures:
    from nmtflow.documents.fill import fill_document

    failures: Failures = defaultdict(list)

    def translate(texts: list[str]) -> list[str]:
        translations = translator.translate(texts, batch_size=batch_size, separate=True, **asdict(settings))
        for text, failed in zip(texts, translator.check(texts, translations), strict=True):
            for name in failed:
                failures[name].append(repr(text[:40]))
        return translations

    filled = fill_document(file, out, translator.config.languages, translate, file_format)
    left = f"; {filled.failed:,} could not be translated and are still empty" if filled.failed else ""
    print(f"{filled.translated:,} translated and marked for review; {filled.kept:,} kept{left}", file=sys.stderr)
    return failures


@contextmanager
def _open_output(files: Files) -> Iterator[TextIO]:
    if not files.output:
        yield sys.stdout
        return
    output = OutputFile(files.output)
    newline = "\r\n" if _has_crlf(files.source) else "\n"
    with output.open_generated() as file:
        stream = io.TextIOWrapper(file, "utf-8", newline=newline, line_buffering=output.is_stream)
        try:
            yield stream
        finally:
            stream.detach()  # flushes, and leaves the closing to `output`


def _has_crlf(source: Path | None) -> bool:
    """Whether the first line ends in CRLF. A named pipe cannot be read twice, and a terminal would block."""
    if not source:
        start = b"" if sys.stdin.isatty() else cast(io.BufferedReader, sys.stdin.buffer).peek()
        return start.partition(b"\n")[0].endswith(b"\r")
    if not source.is_file():
        return False
    with open_bytes(source) as file:
        return bool(file.readline(MAX_LINE_BYTES).endswith(b"\r\n"))
