"""Writing that leaves nothing half done, and checksums."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from typing import Any

import psutil
import xxhash


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a private temporary directory, from which files can be renamed into `parent` atomically."""
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(".nmtflow-draft-*-*"):
        if not psutil.pid_exists(int(left.name.split("-")[2])):  # its process was killed
            shutil.rmtree(left, ignore_errors=True)
    with tempfile.TemporaryDirectory("", f".nmtflow-draft-{os.getpid()}-", parent) as directory:
        yield Path(directory)


@contextmanager
def replacing(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a draft that takes the place of `path` only if the block succeeds."""
    with create_staging_directory(path.parent) as scratch:
        draft = Path(scratch, path.name)
        if folder:
            draft.mkdir()
        yield draft
        if not folder:
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
        elif path.exists():
            path.rename(Path(scratch, ".replaced"))
        draft.replace(path)


def link(source: Path, target: Path, *, copy: bool = False) -> None:
    """A file or a folder under a second name, taking no more space where the file system allows."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for entry in source.iterdir():
            link(entry, target / entry.name, copy=copy)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if not copy:
        with suppress(OSError):
            os.link(source.resolve(), target)
            return
    shutil.copyfile(source, target)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_lines(path: Path, lines: list[str]) -> None:
    with replacing(path) as draft:
        draft.write_bytes("".join(line + "\n" for line in lines).encode())


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, xxhash.xxh3_128).hexdigest()


def fingerprint(*values: Any) -> str:
    """A short name for JSON values and, where a value is a path, for the files at or below it."""

    def contents(path: Path) -> list[str]:
        return [checksum(file) for file in [path, *sorted(path.rglob("*"))] if file.is_file()]

    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True, default=contents).encode())


def model_fingerprint(folder: Path) -> str:
    return fingerprint(folder / "config.json")  # which holds the other files' checksums


def remembered_sha256(path: Path, memory: Path) -> str:
    """Hash a file again only when its size or times changed since the note kept in the folder `memory`."""
    status = path.stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    note = memory / xxhash.xxh3_128_hexdigest(os.fsencode(path.resolve())) / "sha256.json"
    if not note.exists() or read_json(note)["stamp"] != stamp:
        with path.open("rb") as file:
            write_json(note, {"stamp": stamp, "sha256": file_digest(file, "sha256").hexdigest()})
    return str(read_json(note)["sha256"])
