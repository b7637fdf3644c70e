"""Reads the start of each source before a project is made, to show what it holds and to refuse what `clean` would."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from nmtflow.corpus.archives import unpack
from nmtflow.corpus.held_out import read_whole
from nmtflow.corpus.inputs import CorpusFile, corpus_files, skipped_files
from nmtflow.corpus.lines import tidy
from nmtflow.corpus.records import Block
from nmtflow.corpus.rules import KEPT, Judge, usual_ratio
from nmtflow.corpus.settings import Archive, CleanSettings, CorpusSettings, Source
from nmtflow.corpus.strays import find_strays
from nmtflow.errors import NmtflowError

_READ_PAIRS = 100_000  # of a source; past that, only the first block of each file
_KEPT_PAIRS = 400  # of a file
_MOST_ARCHIVE_BYTES = 100 << 20
_SHOWN_CHARACTERS = 100
log = logging.getLogger(__name__)


def preview(corpus: CorpusSettings, settings: CleanSettings, root: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        try:
            _Preview(corpus, settings, root, scratch).show()
        except NmtflowError as error:
            raise NmtflowError(str(error).replace(f"{scratch}/", "")) from None


class _Preview:
    def __init__(self, corpus: CorpusSettings, settings: CleanSettings, root: Path, scratch: Path) -> None:
        self.corpus, self.settings, self.root, self.scratch = corpus, settings, root, scratch
        self.judge = Judge(replace(settings, language_filter=False), corpus.languages)

    def show(self) -> None:
        files: list[CorpusFile] = []
        starts: list[Block] = []
        is_complete = True
        for source in self.corpus.train:
            own_files = self._files(source)
            own_starts = self._starts(own_files)
            self._show_source("train", source, own_files, own_starts)
            files, starts = files + own_files, starts + own_starts
            is_complete = is_complete and bool(own_files)
        for name, sources in self.corpus.held_out().items():
            for source in sources:
                if own_files := self._files(source):
                    self._show_source(name, source, own_files, [block for _, block in read_whole(own_files)])

        strays = find_strays(files, starts, self.corpus.languages) if self.settings.drop_misaligned else {}
        problems = [self._plain(stray.note(files[number].name)) for number, stray in strays.items()]
        usable = [start for number, start in enumerate(starts) if not (number in strays and strays[number].is_dropped)]
        if is_complete and not any(usable):
            raise NmtflowError("; ".join(["the training files hold no pair to train on", *problems]))
        for problem in problems:
            log.warning("%s", problem)

    def _files(self, source: Source) -> list[CorpusFile]:
        """None of a source that is yet to be downloaded, or whose unpacking would take long."""
        if source.is_unpacked:
            archive = Archive(url=source.path)
            if not source.is_archive or archive.is_remote:
                return []
            path = self.root / Path(source.path).expanduser()
            if not path.is_file():
                raise NmtflowError(f"no such file: {path}")
            if path.stat().st_size > _MOST_ARCHIVE_BYTES:
                log.info("%s is large, so it is first read by `dvc repro`", source.path)
                return []
            if not (self.scratch / archive.unpacked).exists():
                unpack(archive, path, self.scratch)
            source = replace(source, path=str(self.scratch / archive.unpacked))
        return corpus_files([source], self.corpus.languages, self.root)

    def _starts(self, files: list[CorpusFile]) -> list[Block]:
        """Each file's first pairs that break no rule."""
        starts = [Block() for _ in files]
        read = 0
        for file, start in zip(files, starts, strict=True):
            for block in filter(None, file.blocks(tolerant=True)):
                if len(start) < _KEPT_PAIRS:
                    judged = self.judge((0, usual_ratio(block), block))
                    kept = [number for number, reason in enumerate(judged.reasons) if reason == KEPT]
                    start.extend(judged.block.take(kept[:_KEPT_PAIRS]))
                read += len(block)
                if read > _READ_PAIRS and start:
                    break
        return starts

    def _show_source(self, split: str, source: Source, files: list[CorpusFile], blocks: list[Block]) -> None:
        pairs = (pair for block in blocks for pair in zip(block.sources, block.targets, strict=True) if all(pair))
        if pair := next(pairs, None):
            log.info("%s, %s:", split, source.path)
            for language, line in zip(self.corpus.languages, pair, strict=True):
                text = "".join(sign if sign.isprintable() else " " for sign in tidy(line.decode()))
                log.info("  %s: %s", language, text[:_SHOWN_CHARACTERS] + ("…" if text[_SHOWN_CHARACTERS:] else ""))
        elif files:
            log.warning("%s, %s: no pair to train on", split, source.path)
        for name, why in skipped_files(files).items():
            log.warning("  Skipped %s: %s", self._plain(name), why)

    def _plain(self, text: str) -> str:
        """Without the traces of unpacking."""
        if str(self.scratch) not in text:
            return text
        return text.replace(f"{self.scratch}/", "").replace(".zst", "")
