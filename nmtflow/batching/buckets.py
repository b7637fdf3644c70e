"""Length buckets, kept as indexes into the ids.

A bucket's edges are its padded widths: the source with its end mark, the target with its start and end marks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import BucketSettings
from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, write_json

Edges = Sequence[Sequence[int]]
_BLOCK = 1 << 20


@dataclass
class Buckets:
    members: np.ndarray  # sentence numbers, bucket after bucket
    report: dict[str, Any]
    directory: Path | None = None  # that `members` is mapped from

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process maps the file again, instead of receiving a copy."""
        return (Buckets.load, (self.directory.resolve(),)) if self.directory else (Buckets, (self.members, self.report))

    @property
    def edges(self) -> list[list[int]]:
        return [bucket["edges"] for bucket in self.report["buckets"]]

    def save(self, folder: Path) -> None:
        np.save(folder / "members.npy", self.members)
        write_json(folder / "buckets.json", self.report)

    @classmethod
    def load(cls, folder: Path) -> Buckets:
        return cls(np.load(folder / "members.npy", mmap_mode="r"), read_json(folder / "buckets.json"), folder)


def bucket_of(edges: Edges, source_widths: np.ndarray, target_widths: np.ndarray) -> np.ndarray:
    """The first bucket that holds each pair, or the number of buckets if none does."""
    sources, targets = np.array(edges).T
    return np.maximum(np.searchsorted(sources, source_widths), np.searchsorted(targets, target_widths))


def width_counts(source: Sequences, target: Sequences, settings: BucketSettings) -> np.ndarray:
    """How many pairs have each [source width, target width], up to the largest allowed."""
    shape = np.array(settings.edges[-1] if settings.edges else [settings.max_tokens, settings.max_tokens + 1]) + 1
    counts = np.zeros(shape.prod(), np.int64)
    for sources, targets in _widths(source, target):
        fits = (sources < shape[0]) & (targets < shape[1])
        counts += np.bincount(sources[fits] * shape[1] + targets[fits], minlength=len(counts))
    if not counts.any():
        raise NmtflowError("no training pair fits a bucket: raise buckets.max_tokens or buckets.edges")
    return counts.reshape(shape)


def fit_edges(counts: np.ndarray, most: int) -> list[list[int]]:
    """The edges that pad least, by dynamic programming, among those in the corpus's own length ratio."""
    sources, targets = np.nonzero(counts)
    pairs = counts[sources, targets]
    levels = np.maximum(np.ceil(sources * (targets @ pairs) / (sources @ pairs)), targets)
    order = np.argsort(levels, kind="stable")
    ends = np.flatnonzero(np.diff(levels[order], append=np.inf))
    edges = np.maximum.accumulate(np.column_stack([sources, targets])[order])[ends]
    held = np.concatenate([[0], np.cumsum(pairs[order])[ends]])
    # cost[i, j]: padded tokens of one bucket that holds the levels from i to j
    cost = np.where(held[1:] > held[:-1, None], (held[1:] - held[:-1, None]) * edges.sum(1), np.inf)
    best, firsts = np.concatenate([[0], np.full(len(ends), np.inf)]), []
    for _ in range(most):
        totals = best[:-1, None] + cost
        firsts.append(totals.argmin(0))
        best[1:] = totals.min(0)
    chosen, last = [], len(ends) - 1
    while last >= 0:
        chosen.append(edges[last].tolist())
        last = firsts.pop()[last] - 1
    return chosen[::-1]


def make_buckets(
    source: Sequences, target: Sequences, settings: BucketSettings, weights: Sequence[tuple[int, float]] = ()
) -> Buckets:
    """`weights` gives (pairs, weight) for each run of the corpus; an epoch sees a pair `weight` times."""
    edges = settings.edges or fit_edges(width_counts(source, target, settings), settings.count)
    places, tokens = [], np.zeros((2, len(edges) + 1))
    for widths in _widths(source, target):
        places.append(bucket_of(edges, *widths).astype(np.uint8))
        tokens += [np.bincount(places[-1], side, len(edges) + 1) for side in widths]
    place, random = np.concatenate(places), np.random.default_rng(0)
    run_ends = np.cumsum([pairs for pairs, _ in weights])
    members, rows = [], []
    for number, (source_edge, target_edge) in enumerate(edges):
        own = np.flatnonzero(place == number).astype(np.uint32)
        pairs, (source_tokens, target_tokens) = len(own), tokens[:, number]
        if any(weight != 1 for _, weight in weights):
            repeats = np.array([weight for _, weight in weights])[np.searchsorted(run_ends, own, "right")]
            own = np.repeat(own, (repeats + random.random(pairs)).astype(np.int64))
        members.append(own)
        rows.append(
            {
                "edges": [source_edge, target_edge],
                "pairs": pairs,
                "pairs_per_epoch": len(own),
                "source_tokens": int(source_tokens),
                "target_tokens": int(target_tokens) - pairs,
            }
        )
    if not sum(map(len, members)):
        raise NmtflowError("no training pair is left in a bucket: raise buckets.edges or the sources' weights")
    padded = sum(row["pairs"] * sum(row["edges"]) for row in rows)  # type: ignore[call-overload]
    waste = round(1 - tokens[:, :-1].sum() / padded, 4)
    report = {"too_long": int((place == len(edges)).sum()), "padding_waste": waste, "buckets": rows}
    return Buckets(np.concatenate(members), report)


def _widths(source: Sequences, target: Sequences) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, len(target), _BLOCK):
        yield source.lengths(start, start + _BLOCK), target.lengths(start, start + _BLOCK) + 1
