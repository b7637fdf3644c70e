"""JSON, JSON Lines and Parquet: records with named, possibly nested, fields."""

import codecs
import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import ijson

from nmtflow.corpus.lines import BAD_LINE, open_bytes, read_blocks, uncompressed, utf8_chunks
from nmtflow.corpus.readers.columns import Columns, named_columns
from nmtflow.corpus.records import MAX_RECORD_BYTES, Fault, Languages, NotPair, NotParallel, Pair, Record
from nmtflow.corpus.settings import Source
from nmtflow.errors import NmtflowError

_MAX_DEPTH = 100
_TRIED_RECORDS = 1000  # if none of the first so many has both languages, the file holds something else


class Fields:
    """Finds the two languages in each record of one file."""

    def __init__(self, path: Path, source: Source, languages: Languages) -> None:
        self.path, self.source, self.languages = path, source, languages
        self.columns = lru_cache(1000)(self._columns)
        self.fitting: set[str] = set()  # the keys of the first record with both languages
        self.misfits: list[str] = []

    def _columns(self, names: tuple[str, ...]) -> Columns | None:
        if names == ("1", "2") and not self.source.columns:  # a list of two texts
            return Columns(0, 1)
        return named_columns(names, self.source, self.languages)

    def record(self, line: int, value: Any) -> Record:
        fields = dict(_leaves(value))
        if columns := self.columns(tuple(fields)):
            self.fitting = self.fitting or set(fields)
            return columns.record(line, list(fields.values()), self.languages)
        if self.fitting > set(fields):
            return NotPair("no translation")
        why = f"no text for both languages in {', '.join(fields)[:200]}; name the keys in `columns`"
        if not self.fitting:
            self.misfits.append(f"line {line}: {why}")
        if len(self.misfits) == _TRIED_RECORDS:
            self.check()
        return Fault(line, why)

    def check(self) -> None:
        if not self.fitting:
            raise NotParallel(f"{self.path}, {self.misfits[0]}" if self.misfits else f"{self.path} holds no records")


def _leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Values by dotted path. List items count from 1, like columns."""
    if not isinstance(value, dict | list):
        yield prefix.removesuffix("."), "" if value is None else str(value)
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
        yield from _leaves(item, f"{prefix}{key}.")


def read_json_lines(path: Path, source: Source, languages: Languages, tolerant: bool) -> Iterator[Record]:
    fields = Fields(path, source, languages)
    for number, line in enumerate(chain.from_iterable(read_blocks(path, source.encoding, tolerant=tolerant)), 1):
        if line == BAD_LINE:
            yield Pair(number, line.decode(), line.decode())
        elif line.strip():
            try:
                yield fields.record(number, json.loads(line.decode(), parse_int=str, parse_float=str))
            except ValueError, RecursionError:
                yield Fault(number, "not JSON; this format has one whole object on each line")
    if fields.misfits:
        fields.check()


def read_json(path: Path, source: Source, languages: Languages, tolerant: bool) -> Iterator[Record]:
    """Records may stand in an array, in arrays within an object, or one after another."""
    if _starts_like_json_lines(path, source):
        yield from read_json_lines(path, source, languages, tolerant)
        return
    fields = Fields(path, source, languages)
    for number, value in enumerate(_array_items(path, source), 1):
        yield fields.record(number, value)
    fields.check()


def _starts_like_json_lines(path: Path, source: Source) -> bool:
    with open_bytes(path) as file:
        start = next(utf8_chunks(file, source.encoding, str(path)), b"")
    first, _, rest = start.strip().partition(b"\n")
    try:
        json.loads(first)
    except ValueError, RecursionError:
        return False
    return bool(rest) or b"[" not in first


def _array_items(path: Path, source: Source) -> Iterator[Any]:
    """The objects and lists in the outermost arrays."""
    containers: list[str] = []
    item: Any = None
    item_depth = unfinished_bytes = 0
    for size, events in _events(path, source):
        unfinished_bytes += size
        for event, value in events:
            if event in ("start_map", "start_array"):
                if item is None and containers[-1:] == ["start_array"]:
                    item, item_depth = ijson.ObjectBuilder(), len(containers)
                containers.append(event)
                if len(containers) > _MAX_DEPTH:
                    raise NmtflowError(f"{path} nests its values more than {_MAX_DEPTH} deep")
            elif event in ("end_map", "end_array"):
                containers.pop()
            if item is None:
                unfinished_bytes = 0
                continue
            item.event(event, value)
            if len(containers) == item_depth:
                yield item.value
                item, unfinished_bytes = None, 0
        if unfinished_bytes > MAX_RECORD_BYTES:
            raise NmtflowError(f"{path} has a record of more than {MAX_RECORD_BYTES >> 20} MiB")


def _events(path: Path, source: Source) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """The size of each chunk, and what the parser found in it."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, allow_comments=True)
    with open_bytes(path) as file:
        try:
            for number, chunk in enumerate(utf8_chunks(file, source.encoding, str(path))):
                parser.send(chunk if number else chunk.removeprefix(codecs.BOM_UTF8))
                yield len(chunk), events
                events.clear()
            parser.close()
        except (ijson.JSONError, UnicodeError) as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise NmtflowError(
                f"{path} is not valid JSON in {source.encoding.upper()} (the source's `encoding`): "
                + " ".join(cause.split())
            ) from None
    yield 0, events


def read_parquet(path: Path, source: Source, languages: Languages, tolerant: bool) -> Iterator[Record]:
    import pyarrow.parquet  # slow to import

    fields = Fields(path, source, languages)
    try:
        with uncompressed(path) as file, pyarrow.parquet.ParquetFile(file) as table:
            leaves = [table.schema.column(number) for number in range(len(table.schema))]
            texts = [leaf.path for leaf in leaves if leaf.logical_type.type == "STRING"]  # not images or sound
            batches = table.iter_batches(2048, columns=texts, use_threads=False)
            rows = chain.from_iterable(batch.to_pylist(maps_as_pydicts="lossy") for batch in batches)
            for number, row in enumerate(rows, 1):
                yield fields.record(number, row)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise NmtflowError(f"{path} is damaged or not Parquet: {error}") from None
    fields.check()
