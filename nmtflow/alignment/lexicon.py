"""What the aligner knows: how often each source id was linked with each target id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from nmtflow.errors import NmtflowError
from nmtflow.files import replacing
from nmtflow.tokens import EOS

FILE_NAME = "lexicon.safetensors"
FORMAT_VERSION = 1
_ARRAYS = ("sources", "targets", "counts", "source_words", "target_words")


@dataclass
class Lexicon:
    """`kernels/alignment.py` gives the model that these counts belong to."""

    sources: np.ndarray  # [entries]
    targets: np.ndarray  # [entries]
    counts: np.ndarray  # [entries, 2]: forward, backward
    source_words: np.ndarray  # [source ids, 3]: frequency, total count, the part of it that has no entry
    target_words: np.ndarray  # [target ids, 3]
    shared_ids: bool  # whether equal ids on the two sides stand for the same text

    def probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's p(target | source) and p(source | target)."""
        forward = self.counts[:, 0] / self.source_words[self.sources, 1]
        backward = self.counts[:, 1] / self.target_words[self.targets, 1]
        return forward, backward

    def keeping(self, kept: np.ndarray) -> Lexicon:
        """Only those entries. The counts of the others are spread over all words, by frequency."""
        source_words, target_words = self.source_words.copy(), self.target_words.copy()
        lost = self.counts[~kept]
        source_words[:, 2] += np.bincount(self.sources[~kept], lost[:, 0], len(source_words))
        target_words[:, 2] += np.bincount(self.targets[~kept], lost[:, 1], len(target_words))
        entries = {name: getattr(self, name)[kept] for name in ("sources", "targets", "counts")}
        return replace(self, source_words=source_words, target_words=target_words, **entries)

    def likeliest(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Target ids and their probabilities, both [source ids, most], best first. Free places hold 0 in both."""
        forward, _ = self.probabilities()
        order = np.lexsort((self.targets, -forward, self.sources))
        rows = self.sources[order]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shown = ranks < most
        ids = np.zeros((len(self.source_words), most), np.int64)
        probabilities = np.zeros(ids.shape, np.float32)
        ids[rows[shown], ranks[shown]] = self.targets[order][shown]
        probabilities[rows[shown], ranks[shown]] = forward[order][shown]
        return ids, probabilities

    def links(self, source: Sequence[int], target: Sequence[int], least: float = 0.5) -> list[tuple[int, int]]:
        """The source and target positions of one pair's confident links, in source order."""
        [linked] = self.batch_links(np.array([[*source, EOS]]), np.array([[*target, EOS]]), least).tolist()
        return [(i, j) for i, j in enumerate(linked) if j >= 0]

    def batch_links(self, sources: np.ndarray, targets: np.ndarray, least: float = 0.5) -> np.ndarray:
        """For each position of `sources`, the position in `targets` that translates it, or -1.

        Both are [pairs, positions], and each row's sentence ends at its EOS. A link's posterior must exceed `least`
        in both directions, so from 0.5 up no position is linked twice.
        """
        sides = [np.ascontiguousarray(side, np.int32) for side in (sources, targets)]
        lengths = np.array([np.argmax(side == EOS, axis=1) for side in sides])
        return self._kernels.confident_links(self.model, *sides, lengths, least)

    @cached_property
    def model(self) -> Any:
        """As the kernels take it."""
        rows = 1 << (3 * len(self.sources)).bit_length()
        table, filter_ = np.zeros(rows, self._kernels.CELL), np.zeros(rows, np.uint8)
        self._kernels.fill(table, filter_, self.sources, self.targets, self.counts)
        return table, filter_, self.source_words, self.target_words, np.float32(1 if self.shared_ids else 0)

    @cached_property
    def _kernels(self) -> Any:
        from nmtflow.kernels import alignment  # numba is slow to import, and translating needs only `likeliest`

        return alignment

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_ARRAYS, "shared_ids")}

    def save(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}
        arrays["shared_ids"] = np.array([self.shared_ids])
        with replacing(path) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, {"format_version": str(FORMAT_VERSION)}))

    @classmethod
    def load(cls, path: Path) -> Lexicon:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                version = int(file.metadata()["format_version"])
                if version > FORMAT_VERSION:
                    raise NmtflowError(f"{path} has format {version}; this nmtflow reads up to {FORMAT_VERSION}")
                arrays = {name: file.get_tensor(name) for name in _ARRAYS}
                return cls(**arrays, shared_ids=bool(file.get_tensor("shared_ids")[0]))
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise NmtflowError(f"{path} is damaged or not a lexicon: {error}") from None
