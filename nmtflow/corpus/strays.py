"""Finds the files whose sides are swapped, or that are in another language than the rest."""

from dataclasses import dataclass

import numpy as np

from nmtflow.corpus.identify import Identified, swapped_problem
from nmtflow.corpus.inputs import CorpusFile
from nmtflow.corpus.records import Block, Languages
from nmtflow.corpus.sources import CHECK_CODES

_STEM_IDS = 1 << 18
_LEAST_PAIRS = 100  # to be compared by words
_UNLIKE = 0.4  # of the other side's likeness to the rest, which shows how far the subject alone explains it


@dataclass
class Stray:
    problem: str
    is_dropped: bool

    def note(self, name: str) -> str:
        return f"{name} is dropped: {self.problem}" if self.is_dropped else f"{name}: {self.problem}; {CHECK_CODES}"


def find_strays(files: list[CorpusFile], samples: list[Block], languages: Languages) -> dict[int, Stray]:
    """By each file's number. A language that no file is in may only be misnamed, which costs no pairs."""
    identified = [Identified.of(sample, languages) for sample in samples]
    confirmed = [any(file.fits[side] for file in identified) for side in range(2)]
    strays = {}
    for number, file in enumerate(identified):
        if file.is_swapped:
            strays[number] = Stray(file.problem, True)
        elif file.problem and not files[number].source.tag:  # a tag may stand for another language
            strays[number] = Stray(file.problem, all(confirmed[side] for side in range(2) if file.fits[side] is False))
    others = {number: sample for number, sample in enumerate(samples) if number not in strays}
    unsure = [number for number in others if None in identified[number].fits and len(others[number]) >= _LEAST_PAIRS]
    if unsure and len(others) > 1:
        words = _Words(others)
        for number in unsure:
            if not files[number].source.tag and (problem := words.problem(number, identified[number], languages)):
                strays[number] = Stray(problem, True)
    return strays


class _Words:
    """For languages that the identifier does not know: how often each file has each stem."""

    def __init__(self, samples: dict[int, Block]) -> None:
        from nmtflow.alignment.stems import stems_of

        self.counts: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        self.totals = np.zeros((2, _STEM_IDS))
        for number, sample in samples.items():
            sides = [stems_of(lines, _STEM_IDS, signs=False).ids for lines in (sample.sources, sample.targets)]
            self.counts[number] = [np.unique(ids[ids > 0], return_counts=True) for ids in sides]
            for total, (ids, counts) in zip(self.totals, self.counts[number], strict=True):
                total[ids] += counts

    def problem(self, number: int, identified: Identified, languages: Languages) -> str:
        """Only a file that is smaller than the rest can be the odd one."""
        rest = self.totals.copy()
        for total, (ids, counts) in zip(rest, self.counts[number], strict=True):
            total[ids] -= counts
        if rest.sum() <= self.totals.sum() / 2 or not rest.any(axis=1).all():
            return ""
        likeness = np.array([[_likeness(*own, other) for other in rest] for own in self.counts[number]])
        straight, crossed = likeness.diagonal(), likeness[::-1].diagonal()
        if True not in identified.fits and (straight < crossed).all():
            return swapped_problem(languages)
        for side, language in enumerate(languages):
            if not identified.fits[side] and straight[side] < _UNLIKE * straight[1 - side]:
                return f"its {language} side has few words in common with that of the other files"
        return ""


def _likeness(ids: np.ndarray, counts: np.ndarray, others: np.ndarray) -> float:
    """The Bhattacharyya coefficient of two counts of stems."""
    return float(np.sqrt(counts / max(counts.sum(), 1) * others[ids] / others.sum()).sum())
