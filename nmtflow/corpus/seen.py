"""The sentences that a model and its ancestors were trained on, as hashes: they tell held-out text, but hold none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize
from zipfile import BadZipFile

import numpy as np

from nmtflow.corpus.hashes import hashes_of
from nmtflow.corpus.lines import read_blocks
from nmtflow.corpus.rules import gist
from nmtflow.errors import NmtflowError
from nmtflow.layout import SEEN

FORMAT_VERSION = 1
MOST_SENTENCES = 2_000_000  # 16 MB


@dataclass
class Seen:
    """Both languages are in one set, because a descendant may translate the other way."""

    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted
    is_complete: bool = True

    @classmethod
    def load(cls, model: Path) -> Seen:
        """A model without the file, such as a pretrained one, may have seen anything."""
        path = model / SEEN
        if not path.exists():
            return cls(is_complete=False)
        try:
            with np.load(path) as stored:
                if stored["format_version"] > FORMAT_VERSION:
                    raise NmtflowError(f"{path} was written by a newer nmtflow: upgrade it")
                return cls(stored["hashes"], bool(stored["is_complete"]))
        except BadZipFile, EOFError, KeyError, ValueError:
            raise NmtflowError(f"{path} is damaged: delete it, and the model's text counts as unknown") from None

    def save(self, model: Path) -> None:
        np.savez(model / SEEN, format_version=FORMAT_VERSION, hashes=self.hashes, is_complete=self.is_complete)

    def with_texts(self, texts: Iterable[Path], tags: Sequence[str] = ()) -> Seen:
        parts, count = [self.hashes], 0
        for lines in (lines for text in texts for lines in read_blocks(text)):
            count += len(lines)
            if count > MOST_SENTENCES:
                return Seen(self.hashes, is_complete=False)
            parts.append(_hashes(untagged(line.decode(), tags) for line in lines))
        return Seen(np.unique(np.concatenate(parts)), self.is_complete)

    def joined(self, other: Seen) -> Seen:
        return Seen(np.union1d(self.hashes, other.hashes), self.is_complete and other.is_complete)

    def holds(self, sources: Iterable[str], targets: Iterable[str]) -> np.ndarray:
        """For each pair, whether either side was seen."""
        return self._holds(_hashes(sources)) | self._holds(_hashes(targets))

    def _holds(self, hashes: np.ndarray) -> np.ndarray:
        if not len(self.hashes):
            return np.zeros(len(hashes), bool)
        return self.hashes.take(np.searchsorted(self.hashes, hashes), mode="clip") == hashes


def untagged(line: str, tags: Sequence[str]) -> str:
    first, _, rest = line.partition(" ")
    return rest if first in tags else line


def _hashes(lines: Iterable[str]) -> np.ndarray:
    return hashes_of([gist(normalize("NFC", line)).encode() for line in lines])
