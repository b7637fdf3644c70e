"""One file for each language: plain lines, or WMT's SGML."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from nmtflow.corpus.lines import BLOCK_BYTES, kind_of, read_blocks
from nmtflow.corpus.records import Block
from nmtflow.errors import NmtflowError

_SEGMENT = re.compile(rb"<seg\b[^>]*?(?:/>|>(.*?)</seg>)", re.IGNORECASE | re.DOTALL)
SGML = (".sgm", ".sgml")


def read_paired(files: tuple[Path, ...], encoding: str, tolerant: bool) -> Iterator[Block]:
    return _aligned(files, [_read_side(file, encoding, tolerant) for file in files])


def _read_side(path: Path, encoding: str, tolerant: bool) -> Iterator[list[bytes]]:
    blocks = read_blocks(path, encoding, tolerant=tolerant)
    return _read_sgml(path, blocks) if kind_of(path) in SGML else blocks


def _read_sgml(path: Path, blocks: Iterator[list[bytes]]) -> Iterator[list[bytes]]:
    """WMT's files are not XML. As in sacreBLEU, a segment's text is taken as it stands."""
    rest = b""
    for lines in blocks:
        text, end, segments = b" ".join([rest, *lines]), 0, []
        for match in _SEGMENT.finditer(text):
            segments.append((match[1] or b"").strip())
            end = match.end()
        rest = text[end:]
        if len(rest) > BLOCK_BYTES or any(b"<seg" in segment.lower() for segment in segments):
            break
        yield segments
    else:
        if b"<seg" not in rest.lower():
            return
    raise NmtflowError(f"{path} has a <seg> that is never closed, or is not WMT's SGML")


def _aligned(files: tuple[Path, ...], readers: list[Iterator[list[bytes]]]) -> Iterator[Block]:
    waiting: list[list[bytes]] = [[], []]
    paired = 0
    while True:
        waiting = [lines or next(filter(None, reader), []) for lines, reader in zip(waiting, readers, strict=True)]
        if not (count := min(map(len, waiting))):
            break
        yield Block(waiting[0][:count], waiting[1][:count], range(paired + 1, paired + count + 1))
        waiting, paired = [lines[count:] for lines in waiting], paired + count
    counts, has_text = [paired, paired], False
    for side, reader in enumerate(readers):
        for lines in chain([waiting[side]], reader):
            counts[side] += len(lines)
            has_text |= any(map(bytes.strip, lines))
    if has_text:  # blank lines at the very end of one file shift nothing
        raise NmtflowError(f"{files[0]} has {counts[0]:,} lines but {files[1]} has {counts[1]:,}: they are not aligned")
