"""The one reader of lines. Only LF ends a line, so a stray CR or U+2028 can never shift one side of a corpus."""

import bz2
import codecs
import io
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import AbstractContextManager, contextmanager, nullcontext
from hashlib import file_digest
from itertools import chain
from pathlib import Path
from typing import Any

import xxhash
from isal import igzip, isal_zlib

from nmtflow.errors import NmtflowError
from nmtflow.parallel import cores

MAX_LINE_BYTES = 1 << 20
BLOCK_BYTES = 1 << 20
MAX_BAD_SHARE = 0.001
BAD_LINE = b"\0"  # stands in for a line that is not text

COMPRESSIONS = (".gz", ".zst", ".bz2", ".xz")
DAMAGE: tuple[Any, ...] = (
    EOFError,
    igzip.BadGzipFile,
    isal_zlib.error,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
)
_SPACES = re.compile("[\t-\r\x1c-\x1f \x85\u2028\u2029]+")


def tidy(text: str) -> str:
    """One space for each run of spaces, tabs and things that some programs take for line ends. Nothing else changes."""
    if "  " in text or not text.replace("\xa0", "").isprintable():
        text = _SPACES.sub(" ", text.replace("\ufeff", ""))
    return text.strip(" ")


def plain_name(path: Path) -> str:
    """The file's name without the suffix of its compression."""
    return path.stem if path.suffix.lower() in COMPRESSIONS else path.name


def kind_of(path: Path) -> str:
    """`.tmx` for `Memory.TMX.gz`."""
    return Path(plain_name(path)).suffix.lower()


def existing(path: Path) -> Path | None:
    """The file itself, or its compressed form."""
    return next(filter(Path.is_file, (Path(f"{path}{suffix}") for suffix in ("", *COMPRESSIONS))), None)


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    openers: dict[str, Any] = {
        ".gz": igzip.open,
        ".tgz": igzip.open,
        ".zst": zstd.open,
        ".bz2": bz2.open,
        ".xz": lzma.open,
    }
    with openers.get(path.suffix.lower(), open)(path, "rb") as file:
        try:
            yield file
        except DAMAGE as error:
            raise NmtflowError(f"{path} is damaged or cut short: {error}") from None


def get_text_checksum(path: Path) -> str:
    """Hash the uncompressed content: the compressed bytes depend on the library that Python was built with."""
    with open_bytes(path) as file:
        return file_digest(file, xxhash.xxh3_128).hexdigest()


@contextmanager
def uncompressed(path: Path) -> Iterator[Path]:
    """The file, or a passing uncompressed copy of it, for libraries that seek."""
    if path.suffix.lower() not in COMPRESSIONS:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, plain_name(path))
        with open_bytes(path) as file, copy.open("wb") as output:
            shutil.copyfileobj(file, output, BLOCK_BYTES)
        yield copy


def create_bytes(path: Path) -> AbstractContextManager[Any]:
    """Compresses if the name ends in `.zst`, to the same bytes with any number of threads."""
    if path.suffix != ".zst":
        return path.open("wb")
    option = zstd.CompressionParameter
    worker_count = min(cores(), option.nb_workers.bounds()[1])  # 0 if libzstd was built without threads
    return zstd.open(
        path, "wb", options={option.compression_level: 1, option.nb_workers: worker_count, option.checksum_flag: 1}
    )


def read_blocks(
    origin: Path | io.BufferedIOBase, encoding: str = "utf-8", *, tolerant: bool = False, cut_at: bytes = b""
) -> Iterator[list[bytes]]:
    """Lines as UTF-8, without their ends, a block at a time. A stream's lines are yielded as soon as they arrive.

    When `tolerant`, a rare undecodable line becomes `BAD_LINE`, and an overlong one is cut to the limit, for the
    caller to drop and count. With `cut_at`, an overlong line is instead broken at that byte into several.
    """
    name = str(origin) if isinstance(origin, Path) else "standard input"
    count, bad, first_bad, with_nul = 0, 0, 0, 0
    with open_bytes(origin) if isinstance(origin, Path) else nullcontext(origin) as file:
        for block in _whole_lines(utf8_chunks(file, encoding, name), name, tolerant, cut_at):
            if b"\r" in block:
                if not count and isinstance(origin, Path) and b"\n" not in block and b"\r" in block.strip():
                    raise NmtflowError(f"{name} ends its lines with CR alone: save it with LF or CRLF")
                block = block.replace(b"\r\n", b"\n").removesuffix(b"\r")
            if b"\xef" in block:  # a BOM, also where files were joined
                block = block.replace(b"\n" + codecs.BOM_UTF8, b"\n").removeprefix(codecs.BOM_UTF8)
            lines = block.removesuffix(b"\n").split(b"\n") if block else []
            with_nul += sum(b"\0" in line for line in lines) if b"\0" in block else 0
            if not _is_utf8(block):
                for number, line in enumerate(lines):
                    if not _is_utf8(line):
                        lines[number], bad, first_bad = BAD_LINE, bad + 1, first_bad or count + number + 1
            count += len(lines)
            if (bad and not tolerant) or with_nul > max(1, count / 2):
                raise _not_text(name, first_bad or 1, encoding)
            yield lines
    if bad > MAX_BAD_SHARE * count:
        raise _not_text(name, first_bad, encoding)


def read_lines(origin: Path | io.BufferedIOBase, encoding: str = "utf-8") -> list[str]:
    return [line.decode() for line in chain.from_iterable(read_blocks(origin, encoding))]


def text_bytes(path: Path) -> int:
    """Once any compression is undone."""
    with open_bytes(path) as file:
        return sum(map(len, iter(lambda: file.read(BLOCK_BYTES), b"")))


def _not_text(name: str, line: int, encoding: str) -> NmtflowError:
    return NmtflowError(
        f"{name}, line {line}: not {encoding.upper()} text. Save it as UTF-8 or, for a corpus, state its encoding "
        "in params.yaml, as in `corpus.train: [{path: ..., encoding: cp1252}]` (or utf-16)"
    )


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def utf8_chunks(file: Any, encoding: str, name: str) -> Iterator[bytes]:
    read = file.read1 if type(file) is io.BufferedReader else file.read  # a pipe must not wait for a full block
    chunks = iter(lambda: read(BLOCK_BYTES), b"")
    if encoding == "utf-8":
        yield from chunks
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(chunks, encoding))
    except UnicodeError as error:
        raise NmtflowError(f"{name} is not in its stated encoding, {encoding}: {error}") from None


def _whole_lines(chunks: Iterator[bytes], name: str, tolerant: bool, cut_at: bytes) -> Iterator[bytes]:
    unfinished, skipping = b"", False
    for chunk in chunks:
        if skipping:
            _, line_end, chunk = chunk.partition(b"\n")
            skipping = not line_end
        data = unfinished + chunk
        if (data + b"\n").index(b"\n") > MAX_LINE_BYTES:
            start = data[:MAX_LINE_BYTES].decode(errors="ignore").encode()
            if cut_at:
                end = data.rfind(cut_at, 0, MAX_LINE_BYTES) + 1 or len(start)
                yield data[:end] + b"\n"
                data = data[end:]
            elif tolerant:
                yield start + b"\n"
                _, line_end, data = data.partition(b"\n")
                skipping = not line_end
            else:
                raise NmtflowError(f"{name} has a line of more than {MAX_LINE_BYTES >> 20} MiB: is it a text file?")
        end = data.rfind(b"\n") + 1
        unfinished = data[end:]
        if end:
            yield data[:end]
    if unfinished:
        yield unfinished
