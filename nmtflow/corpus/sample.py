"""A sample of the training files, from which cleaning learns what is usual."""

from dataclasses import dataclass, field

import numpy as np

from nmtflow.corpus.hashes import SeenHashes, pair_hashes
from nmtflow.corpus.inputs import CorpusFile
from nmtflow.corpus.records import Block
from nmtflow.corpus.rules import KEPT, Judge, usual_ratio
from nmtflow.progress import progress

MOST_PAIRS = 200_000
_RUN = 16  # neighbours stay together, because mismatched pairs are made from them


@dataclass
class _Runs:
    """Every `stride`th run of one file's pairs."""

    pairs: Block = field(default_factory=Block)
    runs: list[int] = field(default_factory=list)  # which run each pair is from
    stride: int = 1
    read: int = 0
    ratio: float = 0.0

    def add(self, block: Block) -> None:
        self.ratio = self.ratio or usual_ratio(block)
        runs = np.arange(self.read, self.read + len(block)) // _RUN
        chosen = np.flatnonzero(runs % self.stride == 0)
        self.pairs.extend(block.take(chosen.tolist()))
        self.runs += runs[chosen].tolist()
        self.read += len(block)

    def halve(self) -> None:
        self.stride *= 2
        chosen = [number for number, run in enumerate(self.runs) if run % self.stride == 0]
        self.pairs, self.runs = self.pairs.take(chosen), [self.runs[number] for number in chosen]


def draw_samples(files: list[CorpusFile], judge: Judge) -> list[Block]:
    """For each file, distinct pairs from all over it that break no rule. The largest files give way first."""
    samples = [_Runs() for _ in files]
    size = read = 0
    with progress("Sampling") as show:
        for file, sample in zip(files, samples, strict=True):
            for block in filter(None, file.blocks(tolerant=True)):
                size -= len(sample.pairs)
                sample.add(block)
                size += len(sample.pairs)
                while size > MOST_PAIRS:
                    largest = max(samples, key=lambda other: len(other.pairs))
                    if len(largest.pairs) <= _RUN:
                        break
                    largest.halve()
                    size = sum(len(other.pairs) for other in samples)
                read += len(block)
                show(None, f"{read:,} pairs")
    return [sound_pairs(sample.pairs, sample.ratio or 1.0, judge) for sample in samples]


def sound_pairs(block: Block, ratio: float, judge: Judge) -> Block:
    judged = judge((0, ratio, block))
    fit = np.flatnonzero((judged.reasons == KEPT) & ~judged.is_copy)
    is_new = SeenHashes().add(pair_hashes(*judged.hashes[:, fit]))
    return judged.block.take(fit[is_new].tolist())
