"""The counts of `reports/clean.json`, and the list of every dropped pair."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from nmtflow.corpus.lines import read_blocks
from nmtflow.corpus.rules import KEPT, REASONS, UNREADABLE, Judged

EXAMPLES = 5
_SHOWN_STRETCHES = 10
_EXAMPLE_CHARACTERS = 200
_LISTED_CHARACTERS = 2000


@dataclass
class FileCounts:
    name: str
    reasons: Counter[str] = field(default_factory=Counter)
    not_pairs: Counter[str] = field(default_factory=Counter)
    stretches: list[list[int]] = field(default_factory=list)  # the first and last line of each
    is_slipping: bool = False  # at the end of the last block

    def add(self, judged: Judged) -> None:
        self.reasons.update({REASONS[reason]: n for reason, n in enumerate(np.bincount(judged.reasons).tolist()) if n})
        self.not_pairs += judged.block.not_pairs
        edges = np.flatnonzero(np.diff(judged.slipped, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            if start > 0 or not self.is_slipping:
                self.stretches.append([judged.block.lines[start], 0])
            self.stretches[-1][1] = judged.block.lines[end - 1]
        if len(judged.block):
            self.is_slipping = bool(judged.slipped[-1])

    def slips(self) -> str:
        spans = ", ".join(f"{first} to {last}" for first, last in self.stretches[:_SHOWN_STRETCHES])
        more = len(self.stretches) - _SHOWN_STRETCHES
        spans += f" and {more:,} more stretches" if more > 0 else ""
        return f"{self.name}, lines {spans}: the two sides do not translate each other, as when one has slipped"

    def summary(self) -> dict[str, Any]:
        counts = {"file": self.name, **totals(self.reasons)}
        optional = {"not_pairs": dict(sorted(self.not_pairs.items())), "slipped": self.stretches}
        return counts | {name: value for name, value in optional.items() if value}


def totals(reasons: Counter[str]) -> dict[str, Any]:
    dropped = {reason: count for reason, count in sorted(reasons.items()) if reason != "kept"}
    return {"read": reasons.total(), "kept": reasons["kept"], "dropped": dropped}


class DroppedPairs:
    """Writes each as a line of JSON, and keeps the first of each reason."""

    def __init__(self, output: IO[bytes]) -> None:
        self.output = output
        self.examples: dict[str, list[list[str]]] = {}

    def add(self, name: str, judged: Judged) -> None:
        block, lines = judged.block, []
        for number in np.flatnonzero(judged.reasons != KEPT).tolist():
            source, target = (side[number].decode()[:_LISTED_CHARACTERS] for side in (block.sources, block.targets))
            source = "" if judged.reasons[number] == UNREADABLE else source  # the target says what is wrong
            reason = REASONS[judged.reasons[number]]
            pair = {"file": name, "line": block.lines[number], "reason": reason, "source": source, "target": target}
            lines.append(json.dumps(pair, ensure_ascii=False) + "\n")
            if len(shown := self.examples.setdefault(reason, [])) < EXAMPLES:
                shown.append([source[:_EXAMPLE_CHARACTERS], target[:_EXAMPLE_CHARACTERS]])
        self.output.write("".join(lines).encode())


def read_dropped(path: Path) -> Iterator[dict[str, Any]]:
    return map(json.loads, chain.from_iterable(read_blocks(path)))
