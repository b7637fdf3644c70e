"""Writes a file that the user names, without losing what it held or what was written to it meanwhile."""

import bz2
import gzip
import logging
import lzma
import os
import shutil
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from nmtflow.errors import NmtflowError
from nmtflow.files import checksum, create_staging_directory, link

_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", fileobj=file, mtime=0),  # equal text gives equal bytes
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
    ".zst": partial(zstd.open, mode="wb"),
}
_CHECKSUM_ATTRIBUTE = "user.nmtflow.checksum"  # of a file that holds only machine output
log = logging.getLogger(__name__)


def is_open_as(path: Path, descriptor: int) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


class OutputFile:
    """Create it before reading `path`: any later change to the file counts as a conflict."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise NmtflowError(f"{path} is a directory: name a file")
        if path.exists() and not os.access(path, os.W_OK):
            raise NmtflowError(f"{path} is read-only")
        self.path, self._target = path, path.resolve()
        self.is_stream = (path.exists() and not path.is_file()) or is_open_as(path, 1) or is_open_as(path, 2)
        self._initial_checksum = None if self.is_stream else self._get_checksum()

    @property
    def has_content(self) -> bool:
        return not self.is_stream and self._target.is_file() and self._target.stat().st_size > 0

    @contextmanager
    def open_generated(self) -> Iterator[BinaryIO]:
        """For output that cannot be merged. The previous file is backed up, unless it is such output and unedited."""
        is_unedited = False
        with suppress(OSError, AttributeError):  # not every system has extended attributes
            is_unedited = os.getxattr(self._target, _CHECKSUM_ATTRIBUTE).decode() == self._initial_checksum
        with self._open(back_up=not is_unedited, is_generated=True) as stream:
            yield stream

    def write_merged(self, content: bytes, *, back_up: bool) -> None:
        with self._open(back_up=back_up, is_generated=False) as stream:
            stream.write(content)

    @contextmanager
    def _open(self, *, back_up: bool, is_generated: bool) -> Iterator[BinaryIO]:
        compress = _COMPRESSORS.get(self.path.suffix.lower(), nullcontext)
        if self.is_stream:
            with self.path.open("ab") as file, compress(file) as stream:
                yield stream
            return
        with create_staging_directory(self._target.parent) as directory:
            temporary_path = directory / self._target.name
            with temporary_path.open("wb") as file:
                with compress(file) as stream:
                    yield stream
                file.flush()
                os.fsync(file.fileno())
            self._commit(temporary_path, back_up=back_up, is_generated=is_generated)

    def _commit(self, temporary_path: Path, *, back_up: bool, is_generated: bool) -> None:
        new_checksum = checksum(temporary_path)
        if self._target.is_file():
            status = self._target.stat()
            with suppress(PermissionError, AttributeError):
                os.chown(temporary_path, status.st_uid, status.st_gid)
            shutil.copymode(self._target, temporary_path)
        if is_generated:
            with suppress(OSError, AttributeError):
                os.setxattr(temporary_path, _CHECKSUM_ATTRIBUTE, new_checksum.encode())
        current_checksum = self._get_checksum()
        if current_checksum == new_checksum:
            return
        if current_checksum != self._initial_checksum:
            stem, dot, suffixes = self._target.name.partition(".")
            sibling = self._find_free_sibling(lambda index: f"{stem}.nmtflow-{index}{dot}{suffixes}")
            temporary_path.rename(sibling)
            raise NmtflowError(
                f"{self.path} changed during the translation and was left alone; the result is {sibling}"
            )
        if back_up and self.has_content:
            link(self._target, backup := self._find_free_sibling(lambda index: f"{self._target.name}.~{index}~"))
            shutil.copymode(self._target, backup)
            log.warning("The previous %s is kept as %s", self.path, backup)
        temporary_path.replace(self._target)

    def _get_checksum(self) -> str | None:
        return checksum(self._target) if self._target.is_file() else None

    def _find_free_sibling(self, make_name: Callable[[int], str]) -> Path:
        paths = (self._target.with_name(make_name(index)) for index in count(1))
        return next(path for path in paths if not os.path.lexists(path))
