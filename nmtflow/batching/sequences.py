"""Sentences as ids on disk: one flat file in which each sentence ends with EOS, and one of offsets."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nmtflow.tokens import EOS, PAD


def id_type(vocabulary_size: int) -> np.dtype:
    return np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<u4")


@dataclass
class Sequences:
    ids: np.ndarray
    offsets: np.ndarray  # where each sentence starts, then the end
    prefix: Path | None = None  # of the files that both are mapped from

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]], end: int = EOS) -> Sequences:
        ids = np.fromiter(chain.from_iterable((*sentence, end) for sentence in sentences), np.int64)
        return cls(ids, np.cumsum([0, *(len(sentence) + 1 for sentence in sentences)]))

    @classmethod
    def open(cls, prefix: Path) -> Sequences:
        offsets, ids = np.memmap(f"{prefix}.offsets", "<i8", "r"), Path(f"{prefix}.ids")
        return cls(
            np.asarray(np.memmap(ids, f"<u{ids.stat().st_size // offsets[-1]}", "r")), np.asarray(offsets), prefix
        )

    @classmethod
    def read_sample(cls, prefix: Path, most: int) -> Sequences:
        """Sentences from all over a file. They are read, since touching them would map nearly all of it."""
        whole = cls.open(prefix)
        taken = min(len(whole), most)
        numbers = np.arange(taken) * len(whole) // taken
        starts = whole.offsets[numbers]
        lengths = whole.offsets[numbers + 1] - starts
        size = whole.ids.itemsize
        with open(f"{prefix}.ids", "rb") as file:
            parts = [
                os.pread(file.fileno(), length * size, start * size)
                for start, length in zip(starts, lengths, strict=True)
            ]
        return cls(np.frombuffer(b"".join(parts), whole.ids.dtype), np.concatenate([[0], np.cumsum(lengths)]))

    @staticmethod
    @contextmanager
    def writer(prefix: Path) -> Iterator[Callable[[np.ndarray], None]]:
        """Gives a function that appends a block of whole sentences."""
        with open(f"{prefix}.ids", "wb") as ids, open(f"{prefix}.offsets", "wb") as offsets:
            offsets.write(bytes(8))

            def write(block: np.ndarray) -> None:
                written = ids.tell() // block.itemsize
                ids.write(block.data)
                offsets.write((np.flatnonzero(block == EOS) + written + 1).astype("<i8").data)

            yield write

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process maps the files again, instead of receiving a copy of the corpus."""
        return (Sequences.open, (self.prefix.resolve(),)) if self.prefix else (Sequences, (self.ids, self.offsets))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def lengths(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """In tokens, EOS included."""
        return np.diff(self.offsets[start : None if stop is None else stop + 1])

    def padded(self, sentences: np.ndarray, padding: int = PAD) -> np.ndarray:
        starts, ends = self.offsets[sentences], self.offsets[sentences + 1]
        places = starts[:, None] + np.arange((ends - starts).max())
        ids = self.ids[np.minimum(places, ends[:, None] - 1)].astype(np.int64)
        return np.where(places < ends[:, None], ids, padding)
