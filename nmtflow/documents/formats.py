"""Which format a file is translated as. A structured file that has no parser is refused."""

import re
from pathlib import Path
from typing import Literal

from nmtflow.corpus.formats import FORMATS, NOT_PLAIN, XLIFF
from nmtflow.corpus.languages import base_language
from nmtflow.corpus.lines import kind_of, open_bytes
from nmtflow.errors import NmtflowError

Format = Literal["text", "po", "xliff"]
DOCUMENT_FORMATS: dict[str, Format] = {".po": "po", ".pot": "po", **dict.fromkeys(XLIFF, "xliff")}
_MORE_STRUCTURED = """
    json5 jsonc arb ipynb webmanifest yaml yml toml ini cfg conf env properties plist
    xhtml shtml mhtml svg rss atom resx resw xaml ui glade storyboard xib dita ditamap dbk wxl ts qph
    strings stringsdict xcstrings ftl rc desktop lproj qm xtb xmb
    rst adoc asciidoc tex latex ltx bib texi texinfo org typ pod roff textile wiki mediawiki mdx
    ssa sbv sub smi ttml dfxp itt scc stl lrc
    docm dot dotx ppt pptm odp odg fodt epub idml mif pages key numbers eml ics vcf xlsb psv
    zip tar tgz 7z
    c h cc cpp hpp cs java kt swift go rs rb php pl py js jsx mjs tsx vue svelte lua sh sql css scss
    erb haml jinja j2 twig liquid hbs njk jsp aspx cshtml
"""
_STRUCTURED_SUFFIXES = {*FORMATS, *NOT_PLAIN, *(f".{name}" for name in _MORE_STRUCTURED.split())} - {".txt"}
_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown")
# How a format starts, for a file whose suffix says nothing.
_SIGNATURE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml\s|<!doctype\s|<html[\s>]|<xliff\s|webvtt\s|pk\x03\x04|%pdf-|\{\\rtf|%yaml\s"
    rb'|(\[\s*)?\{\s*"[^"\n]*"\s*:|\d+\s+\d\d:\d\d:\d\d,\d+ -->|(#[^\n]*\s+)*+msgid ")',
    re.IGNORECASE,
)


def detect_format(path: Path | None, source_language: str | None = None) -> Format:
    """Without `source_language`, a two-letter suffix passes as text: `test.pl` may be Polish, not Perl."""
    if path is None:
        return "text"
    suffix = kind_of(path)
    if suffix in DOCUMENT_FORMATS:
        return DOCUMENT_FORMATS[suffix]
    is_language = suffix[1:] == base_language(source_language) if source_language else len(suffix[1:]) == 2
    if (suffix in _STRUCTURED_SUFFIXES and not is_language) or (suffix not in _TEXT_SUFFIXES and _has_signature(path)):
        raise NmtflowError(
            f"{path} is a structured file that nmtflow cannot parse, and translating it as lines would corrupt it. "
            "Convert it to PO or XLIFF, or give --format text to translate it as lines anyway"
        )
    return "text"


def _has_signature(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with open_bytes(path) as file:
        return bool(_SIGNATURE.match(file.read(4096)))
