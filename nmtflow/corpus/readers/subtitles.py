"""Two SubRip files, whose cues are paired by their times."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import srt

from nmtflow.corpus.lines import read_lines
from nmtflow.corpus.records import NotPair, Pair, Record
from nmtflow.errors import NmtflowError

_TOLERANCE = 0.7  # seconds by which a pair's starts, and its ends, may differ
_MOST_JOINED = 3  # cues of one side in a pair
_LEAST_PAIRED_SHARE = 0.6
_STYLING = re.compile(r"</?(?:[ibus]|font)\b[^<>]*>|\{\\[^{}]*\}", re.IGNORECASE)


@dataclass
class Cue:
    number: int
    start: float
    end: float
    text: str


def read_subtitles(files: tuple[Path, ...], encoding: str) -> Iterator[Record]:
    sources, targets = (_cues(file, encoding) for file in files)
    groups = list(_simultaneous(sources, targets))
    paired = sum(len(left) + len(right) for left, right in groups)
    if paired / 2 < _LEAST_PAIRED_SHARE * min(len(sources), len(targets)):
        raise NmtflowError(
            f"the subtitles {files[0]} and {files[1]} are not timed alike, so their cues cannot be paired: "
            "synchronise them first"
        )
    for left, right in groups:
        yield Pair(left[0].number, " ".join(cue.text for cue in left), " ".join(cue.text for cue in right))
    alone = len(sources) + len(targets) - paired
    yield from [NotPair("no cue at that time")] * alone


def _cues(path: Path, encoding: str) -> list[Cue]:
    text = "\n".join(line.strip() for line in read_lines(path, encoding))
    try:
        subtitles = list(srt.parse(text))
    except (srt.SRTParseError, ValueError, OverflowError) as error:
        raise NmtflowError(f"{path} is not a file of SRT subtitles: {str(error)[:200]}") from None
    cues = [
        Cue(number, cue.start.total_seconds(), cue.end.total_seconds(), _STYLING.sub("", cue.content))
        for number, cue in enumerate(subtitles, 1)
    ]
    return sorted(cues, key=lambda cue: cue.start)


def _simultaneous(sources: list[Cue], targets: list[Cue]) -> Iterator[tuple[list[Cue], list[Cue]]]:
    """The shortest runs of cues that start together and end together."""
    i = j = 0
    while i < len(sources) and j < len(targets):
        left, right = sources[i : i + _MOST_JOINED], targets[j : j + _MOST_JOINED]
        if counts := _ending_together(left, right):
            yield left[: counts[0]], right[: counts[1]]
            i, j = i + counts[0], j + counts[1]
        elif left[0].start < right[0].start:
            i += 1
        else:
            j += 1


def _ending_together(left: list[Cue], right: list[Cue]) -> tuple[int, int] | None:
    overlap = min(left[0].end, right[0].end) - max(left[0].start, right[0].start)
    if abs(left[0].start - right[0].start) > _TOLERANCE or overlap <= 0:
        return None
    fitting = [
        (i, j)
        for i, source in enumerate(left, 1)
        for j, target in enumerate(right, 1)
        if abs(source.end - target.end) <= _TOLERANCE
    ]
    return min(fitting, key=sum, default=None)
