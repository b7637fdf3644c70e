"""Joins the sources into aligned train, dev and test files, counting every training pair that is dropped."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nmtflow.corpus.hashes import SeenHashes, pair_hashes
from nmtflow.corpus.held_out import Part, SplitOff, read_whole, sentences_of
from nmtflow.corpus.identify import Identified
from nmtflow.corpus.inputs import corpus_files, skipped_files
from nmtflow.corpus.lines import create_bytes
from nmtflow.corpus.records import Block
from nmtflow.corpus.report import DroppedPairs, FileCounts, totals
from nmtflow.corpus.rules import DUPLICATE, KEPT, LANGUAGE, OVERLAP, Judge, Judged, usual_ratio
from nmtflow.corpus.sample import draw_samples
from nmtflow.corpus.seen import Seen
from nmtflow.corpus.settings import CleanSettings, CorpusSettings
from nmtflow.corpus.strays import find_strays
from nmtflow.errors import NmtflowError
from nmtflow.parallel import ordered_map
from nmtflow.progress import progress

if TYPE_CHECKING:
    from nmtflow.corpus.meaning import Meaning

COMPRESS_FROM_BYTES = 32 << 20
LEAST_JUDGED_PAIRS = 500
_DOUBTFUL_SHARE = 0.05  # of a dev or test set
log = logging.getLogger(__name__)


class Cleaner:
    def __init__(
        self,
        corpus: CorpusSettings,
        settings: CleanSettings,
        root: Path,
        inherited: Seen | None = None,
        warns: bool = True,
    ) -> None:
        """`inherited` is what the model that will be fine-tuned has seen."""
        self.corpus, self.settings, self.root = corpus, settings, root
        self.warns = warns
        self.inherited = inherited or Seen()
        self.files = corpus_files(corpus.train, corpus.languages, root)
        self.judge = Judge(settings, corpus.languages)
        self.meaning: Meaning | None = None
        self.strays: set[int] = set()  # the numbers of the files that are dropped whole
        self.notes: list[str] = []

    def write(self, folder: Path, dropped_list: Path | None = None) -> dict[str, Any]:
        """Returns the report."""
        given_files = {
            name: corpus_files(sources, self.corpus.languages, self.root)
            for name, sources in self.corpus.held_out().items()
            if sources
        }
        sets = {name: read_whole(files) for name, files in given_files.items()}
        given = [part for parts in sets.values() for part in parts]
        if self.settings.drop_misaligned:
            self._learn()
            self._warn_about(given)

        guarded = given if self.settings.drop_overlap else []
        for split in self._split_off([name for name in ("dev", "test") if name not in sets], given):
            sets[split.name], reserved = split.chosen()
            guarded = guarded + reserved
        for name, parts in sets.items():
            sources = [line for file, block in parts for line in file.tagged(block.sources)]
            targets = [line for _, block in parts for line in block.targets]
            for language, lines in zip(self.corpus.languages, (sources, targets), strict=True):
                (folder / f"{name}.{language}").write_bytes(b"\n".join([*lines, b""]))

        report = self._write_training(folder, guarded, dropped_list)
        skipped = skipped_files([*self.files, *(file for files in given_files.values() for file in files)])
        for name, why in skipped.items():
            log.warning("Skipped %s: %s", name, why)
        if not report["kept"]:
            causes = [f"dropped: {report['dropped']}"] if report["read"] else []
            raise NmtflowError("; ".join([f"no training pair is left of {report['read']:,}", *causes, *self.notes]))
        dropped = "".join(f"; {reason}: {count:,}" for reason, count in report["dropped"].items())
        log.info("Kept %s of %s training pairs%s", f"{report['kept']:,}", f"{report['read']:,}", dropped)
        sizes = {name: sum(len(block) for _, block in parts) for name, parts in sets.items()}
        return report | {"held_out": sizes, "skipped": skipped, "notes": self.notes}

    def _note(self, note: str) -> None:
        if self.warns:
            log.warning("%s", note)
        self.notes.append(note)

    def _learn(self) -> None:
        """From a sample: which files are astray, and what a translation looks like."""
        samples = draw_samples(self.files, self.judge)
        for number, stray in find_strays(self.files, samples, self.corpus.languages).items():
            self._note(stray.note(self.files[number].name))
            if stray.is_dropped:
                self.strays.add(number)
                samples[number] = Block()
        count = sum(map(len, samples))
        if count < LEAST_JUDGED_PAIRS:
            self._note(f"Misaligned pairs were not looked for: that takes {LEAST_JUDGED_PAIRS} pairs, not {count}")
            return
        from nmtflow.corpus.meaning import Meaning  # numba is slow to import

        meaning = Meaning(samples, self.settings.drop_copies)
        if meaning.overall:
            self.meaning = meaning
        else:
            self._note(
                "Misaligned pairs were not looked for: the sentences fit their own translations hardly better than "
                "others. That is normal for a list of terms; otherwise check that the two sides are aligned"
            )

    def _warn_about(self, given: list[Part]) -> None:
        judge = Judge(replace(self.settings, max_ratio=None, language_filter=False), self.corpus.languages)
        for file, block in {file.name: (file, block) for file, block in given}.values():
            if problem := Identified.of(block, self.corpus.languages).problem:
                self._note(f"{file.name} is scored as it is, but {problem}")
            elif self.meaning:
                [judged] = self.meaning.judge([judge((-1, 1.0, block))])
                counts = FileCounts(file.name)
                counts.add(judged)
                doubtful = int(self.meaning.clearly_mismatched(judged).sum())
                if counts.stretches:
                    self._note(f"{counts.slips()}. It is scored as it is")
                elif doubtful > max(2, _DOUBTFUL_SHARE * len(block)):
                    self._note(f"{file.name} is scored as it is, but {doubtful:,} of its pairs look misaligned")

    def _by_rules(self, numbers: Iterable[int], guarded: list[Part]) -> Iterator[Judged]:
        def jobs() -> Iterator[tuple[int, float, Block]]:
            for number in numbers:
                ratio = 0.0
                for block in self.files[number].blocks(tolerant=True):
                    ratio = ratio or (usual_ratio(block) if block else 0.0)
                    yield number, ratio or 1.0, block

        for judged in ordered_map(replace(self.judge, held_out=sentences_of(guarded)), jobs()):
            judged.drop(judged.file in self.strays, LANGUAGE)
            yield judged

    def _judged(self, label: str, guarded: list[Part]) -> Iterator[Judged]:
        blocks = self._by_rules(range(len(self.files)), guarded)
        read = 0
        with progress(label) as show:
            for judged in self.meaning.judge(blocks) if self.meaning else blocks:
                read += len(judged.block)
                show(None, f"{read:,} pairs")
                yield judged

    def _split_off(self, names: list[str], given: list[Part]) -> list[SplitOff]:
        splits = [SplitOff(name, self.settings, self.inherited) for name in names]
        any_untagged = any(not source.tag for source in self.corpus.train)
        for judged in self._judged("Choosing dev and test", given) if splits else ():
            file = self.files[judged.file]
            if not (file.source.tag and any_untagged):  # tagged text may be back-translated, so no reference
                for split in splits:
                    split.offer(file, judged)
        return splits

    def _heavier_pairs(self) -> dict[float, SeenHashes]:
        """By weight, the pairs of the files that follow a lighter one, whose copies of them must give way."""
        by_weight: dict[float, SeenHashes] = {}
        weights = np.array([file.source.weight for file in self.files])
        numbers = np.flatnonzero(weights > np.minimum.accumulate(weights)).tolist()
        for judged in self._by_rules(numbers, []) if self.settings.drop_duplicates else ():
            pairs = by_weight.setdefault(self.files[judged.file].source.weight, SeenHashes())
            pairs.add(pair_hashes(*judged.hashes[:, judged.reasons == KEPT]))
        return by_weight

    def _training_blocks(self, guarded: list[Part]) -> Iterator[Judged]:
        heavier, seen = self._heavier_pairs(), SeenHashes()
        for judged in self._judged("Cleaning", guarded):
            judged.drop(judged.overlaps, OVERLAP)
            if self.settings.drop_duplicates:
                hashes = pair_hashes(*judged.hashes)
                for weight, pairs in heavier.items():
                    if weight > self.files[judged.file].source.weight:
                        judged.drop(pairs.holds(hashes), DUPLICATE)
                fit = np.flatnonzero(judged.reasons == KEPT)
                judged.reasons[fit[~seen.add(hashes[fit])]] = DUPLICATE
            yield judged

    def _write_training(self, folder: Path, guarded: list[Part], dropped_list: Path | None) -> dict[str, Any]:
        size = sum(path.stat().st_size for file in self.files for path in file.files)
        suffix = ".zst" if size >= COMPRESS_FROM_BYTES else ""
        counts = [FileCounts(file.name) for file in self.files]
        with ExitStack() as stack:
            paths = [folder / f"train.{language}{suffix}" for language in self.corpus.languages]
            outputs = [stack.enter_context(create_bytes(path)) for path in paths]
            dropped = DroppedPairs(stack.enter_context(create_bytes(dropped_list or Path(os.devnull))))
            for judged in self._training_blocks(guarded):
                keep = (judged.reasons == KEPT).tolist()
                sources = self.files[judged.file].tagged(judged.block.sources)
                for output, lines in zip(outputs, (sources, judged.block.targets), strict=True):
                    output.write(b"\n".join([*compress(lines, keep), b""]))
                counts[judged.file].add(judged)
                dropped.add(counts[judged.file].name, judged)

        kept_by_source = [0] * len(self.corpus.train)
        read = [(file, own) for file, own in zip(self.files, counts, strict=True) if not file.is_skipped]
        for file, own in read:
            kept_by_source[file.origin] += own.reasons["kept"]
            self._note_faults_of(own)
        return {
            **totals(sum((own.reasons for own in counts), Counter())),
            "kept_by_source": kept_by_source,
            "files": [own.summary() for _, own in read],
            "examples": dict(sorted(dropped.examples.items())),
        }

    def _note_faults_of(self, counts: FileCounts) -> None:
        if counts.stretches:
            self._note(f"{counts.slips()}. Those pairs are dropped")
        passed_over = ", ".join(f"{why}: {count:,}" for why, count in sorted(counts.not_pairs.items()))
        if not counts.reasons:
            self._note(f"{counts.name} holds no pairs" + (f" ({passed_over})" if passed_over else ""))
        elif passed_over:
            log.info("Not pairs, in %s: %s", counts.name, passed_over)
