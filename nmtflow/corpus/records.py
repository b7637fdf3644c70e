"""What the readers of all formats yield."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from nmtflow.errors import NmtflowError

Languages = tuple[str, str]
MALFORMED = b"\0malformed"  # stands in for the source of a record that could not be read
MAX_RECORD_BYTES = 8 << 20


class Pair(NamedTuple):
    line: int  # or its row or number, in a format without lines
    source: str
    target: str


class Fault(NamedTuple):
    """A record that could not be read."""

    line: int
    why: str


class NotPair(NamedTuple):
    """A sound record that holds no finished translation, such as a fuzzy entry."""

    why: str


Record = Pair | Fault | NotPair


class NotParallel(NmtflowError):
    """The file holds something else than these two languages side by side. In a folder, it is named and skipped."""


@dataclass
class Block:
    """Consecutive pairs of one file, as UTF-8."""

    sources: list[bytes] = field(default_factory=list)
    targets: list[bytes] = field(default_factory=list)
    lines: list[int] | range = field(default_factory=list)
    not_pairs: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, numbers: list[int]) -> Block:
        return Block(
            [self.sources[number] for number in numbers],
            [self.targets[number] for number in numbers],
            [self.lines[number] for number in numbers],
        )

    def extend(self, more: Block) -> None:
        self.sources += more.sources
        self.targets += more.targets
        self.lines = [*self.lines, *more.lines]
