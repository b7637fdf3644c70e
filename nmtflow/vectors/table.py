"""A table of word vectors: word2vec's two file formats, and queries by cosine."""

import codecs
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from nmtflow.corpus.lines import COMPRESSIONS, open_bytes, plain_name
from nmtflow.errors import NmtflowError
from nmtflow.files import replacing
from nmtflow.settings import suggest
from nmtflow.vocab.tokenizers import SPACE_MARK

_LINES_AT_ONCE = 4096
log = logging.getLogger(__name__)


@dataclass
class WordVectors:
    words: list[str]  # commonest first
    matrix: np.ndarray

    @classmethod
    def load(cls, path: str | Path) -> WordVectors:
        """Binary if the name ends in `.bin`; otherwise text, with word2vec's first line or, as GloVe's, without."""
        path = Path(path)
        read = _read_binary if plain_name(path).lower().endswith(".bin") else _read_text
        try:
            spellings, matrix = read(path)
        except (ValueError, IndexError) as error:
            raise NmtflowError(f"{path} is not a whole file of word2vec vectors: {error}") from None
        words = [spelling.decode(errors="replace") for spelling in spellings]
        # word2vec's own tool cuts a long word at a count of bytes.
        broken = [word for word, spelling in zip(words, spellings, strict=True) if word.encode() != spelling]
        if broken:
            log.warning(
                "%s: %d of %d words are cut mid-character or not UTF-8, such as %r; they are kept with that mark",
                *(path, len(broken), len(words), broken[0]),
            )
        return cls(words, matrix)

    @staticmethod
    def check_writable(path: Path) -> None:
        if path.suffix.lower() in COMPRESSIONS or path.is_dir():
            raise NmtflowError(f"{path}: vectors are written to one uncompressed file; end its name in .vec or .bin")

    def save(self, path: str | Path) -> None:
        self.check_writable(path := Path(path))
        numbers = " ".join(["%.6g"] * self.matrix.shape[1])
        with replacing(path) as draft, draft.open("wb") as file:
            file.write(b"%d %d\n" % self.matrix.shape)
            for word, row in zip(self.words, self.matrix, strict=True):
                binary = path.suffix.lower() == ".bin"
                values = row.astype("<f4").tobytes() if binary else (numbers % tuple(row.tolist())).encode()
                file.write(b"%s %s\n" % (word.encode(), values))

    @cached_property
    def rows(self) -> dict[str, int]:
        return {word: row for row, word in reversed(list(enumerate(self.words)))}

    @cached_property
    def unit(self) -> np.ndarray:
        return self.matrix / np.maximum(np.linalg.norm(self.matrix, axis=1, keepdims=True), 1e-12)

    @cached_property
    def holds_pieces(self) -> bool:
        return 10 * sum(word.startswith(SPACE_MARK) for word in self.words) > len(self.words)

    @cached_property
    def labels(self) -> list[str]:
        """Whole words as they are written, and pieces that go on a word with a hyphen in front."""
        if not self.holds_pieces:
            return self.words
        return [word[1:] or word if word.startswith(SPACE_MARK) else f"-{word}" for word in self.words]

    def neighbors(self, word: str, count: int = 10) -> list[tuple[str, float]]:
        return self._nearest([word], [1], count)

    def analogy(self, a: str, b: str, c: str, count: int = 10) -> list[tuple[str, float]]:
        """`a` is to `b` as `c` is to what?"""
        return self._nearest([a, b, c], [-1, 1, 1], count)

    def _spelling(self, word: str) -> list[int]:
        """The word's row or, in a table of pieces, the rows of the longest pieces that spell it."""
        rest, rows = SPACE_MARK * self.holds_pieces + word, []
        while rest:
            ends = range(min(len(rest), 32), 0, -1) if self.holds_pieces else [len(rest)]
            if not (end := next((end for end in ends if rest[:end] in self.rows), 0)):
                break
            rows.append(self.rows[rest[:end]])
            rest = rest[end:]
        if rest or not rows:
            hint = suggest(word, self.labels[:50_000])
            raise NmtflowError(f"no vector for {word!r}; {hint if hint.endswith('?') else 'it was too rare or absent'}")
        return rows

    def _nearest(self, words: Sequence[str], signs: Sequence[int], count: int) -> list[tuple[str, float]]:
        spellings = [self._spelling(word) for word in words]
        parts = np.array([self.unit[rows].mean(0) for rows in spellings])
        query = (np.array(signs) / np.maximum(np.linalg.norm(parts, axis=1), 1e-12)) @ parts
        cosines = self.unit @ (query / max(np.linalg.norm(query), 1e-12)).astype(np.float32)
        asked = set(chain.from_iterable(spellings))
        best = [row for row in np.argsort(-cosines)[: count + len(asked)] if row not in asked][:count]
        return [(self.labels[row], float(cosines[row])) for row in best]


def _read_text(path: Path) -> tuple[list[bytes], np.ndarray]:
    words: list[bytes] = []
    parts = []
    stated = None
    with open_bytes(path) as file:
        first_line = file.readline().removeprefix(codecs.BOM_UTF8)
        fields = first_line.split()
        if len(fields) == 2 and all(field.isdigit() for field in fields):
            stated = tuple(map(int, fields))
        lines = file if stated else chain([first_line], file)
        entries = (line.split(None, 1) for line in lines if line.strip())
        while block := list(islice(entries, _LINES_AT_ONCE)):
            words += [entry[0] for entry in block]
            parts.append(np.loadtxt([entry[1] for entry in block], np.float32, comments=None, ndmin=2))
    if not parts:
        raise ValueError("it holds none")
    matrix = np.concatenate(parts)
    if stated not in (None, matrix.shape):
        raise ValueError(f"its first line promises {stated} words and numbers, but it holds {matrix.shape}")
    return words, matrix


def _read_binary(path: Path) -> tuple[list[bytes], np.ndarray]:
    with open_bytes(path) as file:
        count, size = map(int, file.readline(100).split())
        data = file.read()
    if len(data) < count * size * 4:
        raise ValueError(f"it is too short for {count} vectors of size {size}")
    words, matrix, position = [], np.empty((count, size), np.float32), 0
    for row in matrix:
        space = data.index(b" ", position)
        words.append(data[position:space].lstrip(b"\n"))
        row[:] = np.frombuffer(data, "<f4", size, space + 1)
        position = space + 1 + row.nbytes
    return words, matrix
