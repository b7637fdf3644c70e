"""What filling a file of any kind takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nmtflow.corpus.records import Languages

Translate = Callable[[list[str]], list[str]]  # must keep tags, placeholders and outer whitespace


@dataclass
class Document:
    path: Path  # for messages: the file is read only once
    content: bytes


@dataclass
class Job:
    source: Document
    existing: Document | None  # the output, if it exists and is not the source
    output_path: Path
    languages: Languages
    translate: Translate


@dataclass
class Filled:
    """Counts of messages or segments."""

    translated: int = 0
    kept: int = 0  # had a translation, or must not get one
    failed: int = 0  # left empty, since the translation was empty or lost a code
    superseded: int = 0  # translations of the existing output that the merged file lacks


def translate_distinct(texts: list[str], translate: Translate) -> dict[str, str]:
    distinct = list(dict.fromkeys(texts))
    return dict(zip(distinct, translate(distinct) if distinct else [], strict=True))
