"""Streams the wanted members out of an archive. Text stays compressed on disk."""

import logging
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from nmtflow.corpus.lines import BLOCK_BYTES, COMPRESSIONS, DAMAGE, create_bytes, open_bytes
from nmtflow.corpus.settings import CONTAINER, Archive
from nmtflow.errors import NmtflowError

_DAMAGE: tuple[type[Exception], ...] = (*DAMAGE, tarfile.TarError, zipfile.BadZipFile)
_DEFLATE64 = 9  # which Windows chooses for large files
log = logging.getLogger(__name__)


def unpack(archive: Archive, path: Path, folder: Path) -> None:
    target = folder / archive.unpacked
    if not CONTAINER.search(archive.name):
        shutil.copyfile(path, target)
        return
    unmatched = set(archive.members)
    try:
        for name, member in _members(path, archive.name):
            parts = _safe_parts(name)
            matched = {pattern for pattern in archive.members if fnmatchcase("/".join(parts), pattern)}
            if not (parts and matched):
                continue
            unmatched -= matched
            file = target.joinpath(*parts)
            compressed = file.suffix.lower() in COMPRESSIONS
            file = file if compressed else Path(f"{file}.zst")
            if file.exists():
                raise NmtflowError(f"{path} holds {'/'.join(parts)} twice")
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") if compressed else create_bytes(file) as output:
                shutil.copyfileobj(member, output, BLOCK_BYTES)
    except _DAMAGE as error:
        raise NmtflowError(f"{path} is damaged, cut short or not an archive: {error}") from None
    if unmatched:
        raise NmtflowError(f"{path} has no member like {', '.join(sorted(unmatched))}")


def _safe_parts(name: str) -> Sequence[str]:
    """The member's path without anything that leads upwards; nothing for the notes that macOS adds."""
    parts = [part for part in name.replace("\\", "/").replace(":", "_").split("/") if part.strip(".")]
    return [] if any(part == "__MACOSX" or part.startswith(".") for part in parts) else parts


def _members(path: Path, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Regular files only: links and devices are never made."""
    return _zip_members(path) if name.lower().endswith(".zip") else _tar_members(path)


def _zip_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as bundle:
        for entry in bundle.infolist():
            if entry.flag_bits & 1:
                raise NmtflowError(f"{path} is protected by a password: unpack it first")
            if entry.is_dir():
                continue
            try:
                member = bundle.open(entry)
            except NotImplementedError:
                method = "Deflate64" if entry.compress_type == _DEFLATE64 else f"method {entry.compress_type}"
                raise NmtflowError(
                    f"{path} is compressed with {method}, which cannot be read: unpack it first"
                ) from None
            with member:
                yield entry.filename, member


def _tar_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with open_bytes(path) as file:
        with tarfile.open(fileobj=file, mode="r:") as tape:
            for item in tape:
                if item.isfile() and (content := tape.extractfile(item)):
                    yield item.name, content
                elif not item.isdir():
                    log.warning("Skipped %s in %s: a link or a device", item.name, path.name)
        # tarfile takes a cut or a damaged header for the end, and stops before the compression's checksum.
        rest = file.read(BLOCK_BYTES)
        if not rest:
            raise EOFError("its end mark is missing")
        while rest:
            if rest.strip(b"\0"):
                raise tarfile.ReadError("a member's header cannot be read")
            rest = file.read(BLOCK_BYTES)
