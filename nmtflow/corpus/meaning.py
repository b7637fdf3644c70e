"""Finds the pairs that are not translations: single ones, and stretches in which one side has slipped."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import numpy as np

from nmtflow.alignment.aligner import Aligner
from nmtflow.alignment.classifier import Classifier, choose_classifier
from nmtflow.corpus.hashes import hashes_of, pair_hashes
from nmtflow.corpus.records import Block
from nmtflow.corpus.rules import COPY, KEPT, LANGUAGE, MISALIGNED, Judged
from nmtflow.kernels.cleaning import slipped
from nmtflow.parallel import ordered_map

_OWN_FIT_PAIRS = 300  # a file with fewer in the sample shares its classifier with the other small files
_FIT_PAIRS = 8000
_SWITCH_NATS = 10.0  # what it costs a stretch to start, and again to end
_MOST_AGAINST_SLIP = 4.0  # nats from one pair: by chance, a slipped pair may fit
_CLEARLY_AGAINST = -4.0  # nats of evidence
_LEAST_ODDS = 1.0  # in nats: a mismatch does more harm than a translation does good
_CONTEXT = 200  # pairs of the blocks before and after
_FOREIGN_NATS = 6.0
_FOREIGN_NATS_A_STEM = 1.0
_UNTRANSLATED_NATS_A_STEM = 2.0


class Meaning:
    def __init__(self, samples: list[Block], drop_copies: bool) -> None:
        """`samples` has a block for each file."""
        self.drop_copies = drop_copies
        sources = [line for sample in samples for line in sample.sources]
        targets = [line for sample in samples for line in sample.targets]
        self.hashes = hashes_of(sources), hashes_of(targets)
        self.aligner = Aligner(sources, targets, self.hashes[0])
        self.seen = np.sort(pair_hashes(*self.hashes))

        groups = [number if len(sample) >= _OWN_FIT_PAIRS else -1 for number, sample in enumerate(samples)]
        group_of_pair = np.repeat(groups, list(map(len, samples)))
        self.overall = self._fit(np.arange(len(sources)))
        distinct = sorted(set(groups)) if self.overall else []
        members = [np.flatnonzero(group_of_pair == group) for group in distinct]
        fits = ordered_map(self._fit_part, members, in_threads=True, pool_from=2)
        by_group = dict(zip(distinct, fits, strict=True))
        self.classifiers = [by_group.get(group) or self.overall for group in groups]

    def _fit_part(self, members: np.ndarray) -> Classifier | None:
        return self._fit(members) if _OWN_FIT_PAIRS <= len(members) < len(self.seen) else None

    def _fit(self, members: np.ndarray) -> Classifier | None:
        """From these pairs of the sample, and from mismatches of their sources with neighbours and with strangers."""
        random = np.random.default_rng(0)
        members = members[_is_first(self.hashes[0][members])]
        places = np.sort(random.permutation(len(members))[:_FIT_PAIRS])
        chosen, neighbours = members[places], members[(places + 1) % len(members)]
        # A stranger is about as long as the true target, as the mismatches that a sentence aligner leaves are.
        lengths = self.aligner.sample[1].lengths()[chosen]
        order = np.lexsort((random.random(len(chosen)), lengths, self.aligner.folds(self.hashes[0][chosen])))
        strangers = np.empty_like(chosen)
        strangers[order] = np.roll(chosen[order], 1)
        return choose_classifier(
            self._measure(chosen, chosen), self._mismatches(chosen, neighbours), self._mismatches(chosen, strangers)
        )

    def _measure(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.aligner.measure(self.aligner.sample, np.column_stack([sources, targets]), self.hashes[0])

    def _mismatches(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        hashes = pair_hashes(self.hashes[0][sources], self.hashes[1][targets])
        is_new = self.seen.take(np.searchsorted(self.seen, hashes), mode="clip") != hashes
        return self._measure(sources[is_new], targets[is_new])

    def judge(self, blocks: Iterable[Judged]) -> Iterator[Judged]:
        """Blocks in the order of their files. A file number of -1 stands for text from outside the sample."""
        weighed = ordered_map(self._weigh, blocks, in_threads=True, pool_from=2)
        for _, of_one_file in groupby(weighed, lambda item: item[0].file):
            for judged in _with_stretches(of_one_file):
                judged.drop(judged.slipped | (judged.odds < _LEAST_ODDS), MISALIGNED)
                yield judged

    def clearly_mismatched(self, judged: Judged) -> np.ndarray:
        """For text from outside the sample, whose share of mismatches may be another."""
        assert self.overall
        return judged.odds - self.overall.prior_odds < _CLEARLY_AGAINST

    def _weigh(self, judged: Judged) -> tuple[Judged, np.ndarray]:
        """With it, how much likelier each pair is if it lies in a slipped stretch, in nats."""
        slip_gains = np.zeros(len(judged.block))
        if not len(judged.block):
            return judged, slip_gains
        sides = self.aligner.stems(judged.block.sources, judged.block.targets)
        (source_nats, source_mean), (target_nats, target_mean) = map(self.aligner.leaning, sides)
        if self.drop_copies:  # a name is at home in both languages, or in neither
            judged.drop(judged.is_copy & (abs(source_mean) > _UNTRANSLATED_NATS_A_STEM), COPY)
        is_swapped = (np.minimum(-source_nats, target_nats) > _FOREIGN_NATS) & (
            np.minimum(-source_mean, target_mean) > _FOREIGN_NATS_A_STEM
        )
        judged.drop(is_swapped, LANGUAGE)

        classifier = self.classifiers[judged.file] if judged.file >= 0 else self.overall
        assert classifier and self.overall
        fit = np.flatnonzero((judged.reasons == KEPT) & ~judged.is_copy)
        measures = self.aligner.measure(sides, np.column_stack([fit, fit]), judged.hashes[0])
        evidence = classifier.evidence(measures)
        judged.odds[fit] = evidence + classifier.prior_odds
        noise = np.clip(classifier.noise, 0.1, 0.5)  # of the pairs outside stretches
        slip_gains[fit] = np.maximum(-np.logaddexp(np.log(noise), np.log1p(-noise) + evidence), -_MOST_AGAINST_SLIP)
        slip_gains[~_is_first(judged.hashes[0])] = 0
        return judged, slip_gains


def _is_first(sources: np.ndarray) -> np.ndarray:
    """From their hashes. Many translations of one hard sentence are one piece of evidence, not many."""
    is_first = np.zeros(len(sources), bool)
    is_first[np.unique(sources, return_index=True)[1]] = True
    return is_first


def _with_stretches(blocks: Iterator[tuple[Judged, np.ndarray]]) -> Iterator[Judged]:
    """Sets `slipped`. Each block waits for the next, into which a stretch may run on."""
    before = np.zeros(0)
    judged, gains = next(blocks)
    for following, after in chain(blocks, [(judged, np.zeros(0))]):
        states = slipped(np.concatenate([before, gains, after[:_CONTEXT]]), _SWITCH_NATS)
        judged.slipped = states[len(before) : len(before) + len(gains)]
        yield judged
        before = np.concatenate([before, gains])[-_CONTEXT:]
        judged, gains = following, after
