"""Dev and test sets: read whole and never filtered, or split off the training pairs."""

from collections.abc import Iterable
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from nmtflow.corpus.inputs import CorpusFile
from nmtflow.corpus.lines import tidy
from nmtflow.corpus.records import Block
from nmtflow.corpus.rules import KEPT, MISALIGNED, Judged, Sentences, gist
from nmtflow.corpus.seen import Seen
from nmtflow.corpus.settings import CleanSettings
from nmtflow.errors import NmtflowError

# A sentence is scored whole, in at most 2,048 tokens.
MAX_WORDS = 1000
MAX_BYTES = 8000
_HALF = 2**63  # of the hashes
_LEAST_ODDS = 2.5  # in nats, that a split-off pair is a translation

Part = tuple[CorpusFile, Block]  # tidied, without its tag


def read_whole(files: list[CorpusFile]) -> list[Part]:
    parts = []
    for file in files:
        whole = Block()
        for block in file.blocks(tolerant=False):
            sources, targets = (
                [tidy(line.decode()).encode() for line in side] for side in (block.sources, block.targets)
            )
            whole.extend(Block(sources, targets, block.lines))
        for path, side in zip((file.files[0], file.files[-1]), (whole.sources, whole.targets), strict=True):
            for line, text in zip(whole.lines, side, strict=True):
                if _is_overlong(text):
                    raise NmtflowError(
                        f"{path}, line {line}: {len(text.split()):,} words and {len(text):,} bytes are too long for a "
                        f"dev or test sentence (at most {MAX_WORDS:,} and {MAX_BYTES:,}): split or remove it"
                    )
        parts.append((file, whole))
    if not any(line for _, block in parts for line in block.sources):
        raise NmtflowError(f"{files[0].source.path} holds no text")
    return parts


def _is_overlong(text: bytes) -> bool:
    return len(text) > MAX_BYTES or text.count(b" ") >= MAX_WORDS


def sentences_of(parts: Iterable[Part]) -> Sentences:
    blocks = [block for _, block in parts]

    def gists(sides: Iterable[list[bytes]]) -> frozenset[str]:
        return frozenset(gist(normalize("NFC", line.decode())) for side in sides for line in side)

    return gists(block.sources for block in blocks), gists(block.targets for block in blocks)


@dataclass
class _Candidate:
    part: Part
    is_sound: bool


class SplitOff:
    """Dev takes the lowest hashes of the source sentence and test the highest.

    As the corpus grows, a pair may leave these sets, but one that was trained on never enters them. Judgements of
    meaning change with the corpus, so a doubtful pair keeps its place, and is used neither there nor for training.
    Pairs that an ancestor of the model saw rank last, and are taken only if there is no other.
    """

    def __init__(self, name: str, settings: CleanSettings, inherited: Seen) -> None:
        self.name, self.settings, self.inherited = name, settings, inherited
        self.share = 0  # how many of the offered pairs the set's share comes to
        self.best: dict[int, _Candidate] = {}

    def offer(self, file: CorpusFile, judged: Judged) -> None:
        most = self.settings.holdout_pairs
        ranks = judged.hashes[0] if self.name == "dev" else ~judged.hashes[0]
        bar = max(self.best) if len(self.best) == most else np.iinfo(np.uint64).max
        is_fit = np.isin(judged.reasons, (KEPT, MISALIGNED)) & ~judged.overlaps & ~judged.is_copy
        if len(self.inherited.hashes):
            self.share += int(np.count_nonzero(is_fit & (ranks < self.settings.holdout_share * 2**64)))
            is_fit &= ranks < _HALF  # the other half is the other set's
            sides = (map(bytes.decode, side) for side in (judged.block.sources, judged.block.targets))
            ranks = np.where(self.inherited.holds(*sides), ranks + np.uint64(_HALF), ranks)
        for number in np.flatnonzero(is_fit & (ranks <= bar)).tolist():
            pair, rank = judged.block.take([number]), int(ranks[number])
            is_sound = judged.reasons[number] == KEPT and judged.odds[number] >= _LEAST_ODDS
            is_sound = is_sound and not any(map(_is_overlong, pair.sources + pair.targets))
            if rank not in self.best or (is_sound and not self.best[rank].is_sound):
                self.best[rank] = _Candidate((file, pair), is_sound)
        if len(self.best) > most:
            self.best = dict(sorted(self.best.items())[:most])

    def chosen(self) -> tuple[list[Part], list[Part]]:
        """The set, and all the pairs that training must leave to it."""
        ranked = sorted(self.best.items())
        count = sum(1 for rank, _ in ranked if rank < self.settings.holdout_share * 2**64)
        unseen = sum(1 for rank, _ in ranked if rank < _HALF)
        count = max(count, min(self.share, unseen) if unseen else self.share)
        first_sound = next((place for place, (_, candidate) in enumerate(ranked) if candidate.is_sound), 0)
        taken = [candidate for _, candidate in ranked[: max(count, first_sound + 1)]]
        return [candidate.part for candidate in taken if candidate.is_sound], [candidate.part for candidate in taken]
