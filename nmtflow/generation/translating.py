"""Translates a text of any size a block at a time. Each block is saved, so a stop loses only the one under way."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from nmtflow.corpus.lines import BAD_LINE, create_bytes, read_blocks, tidy
from nmtflow.decoding.translator import Translator
from nmtflow.files import model_fingerprint, read_json, replacing, write_json
from nmtflow.generation.cache import get_cache_directory
from nmtflow.hardware import pick_device
from nmtflow.progress import progress

FORMAT_VERSION = 1
BLOCK_WORK = 4e12  # characters times weights times beam: about ten seconds on two cores
MOST_BLOCK_CHARACTERS = 200_000
GIVEN, GENERATED, COUNTS = "given.zst", "generated.zst", "counts.json"


@dataclass
class Generator:
    model: Path
    beam: int
    max_characters: int  # a longer line would be dropped by cleaning
    device: str
    store: Path

    @cached_property
    def translator(self) -> Translator:
        # One device for all blocks, so that a resumed run gives the same text.
        return Translator.load(self.model, pick_device(self.device).type, "int8")

    def translated(self, text: Path) -> Path:
        """A folder with the lines whose translations pass the checks, those translations, and counts."""
        key = FORMAT_VERSION, model_fingerprint(self.model), self.beam, self.max_characters, text
        work = get_cache_directory(self.store, *key)
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / "lock"):
            if not (work / "result").exists():
                _join(list(self._saved_blocks(text, work / "blocks")), work / "result")
                shutil.rmtree(work / "blocks", ignore_errors=True)
        return work / "result"

    def _saved_blocks(self, text: Path, folder: Path) -> Iterator[Path]:
        total = sum(1 for _ in _lines(text))  # which also refuses a bad file before any work
        done = 0
        with progress(f"Translating {text.name}") as show:
            for number, lines in enumerate(self._blocks(text)):
                path = folder / f"{number}.json"
                done += len(lines)
                if not path.exists():
                    write_json(path, self._translate(lines))
                    show(done / total, f"{done:,} of {total:,} lines")
                yield path

    def _blocks(self, text: Path) -> Iterator[list[str]]:
        """They depend only on the text and the model, so that a resumed run gives the same result."""
        weights = sum(weight.numel() for weight in self.translator.model.parameters())
        most = min(MOST_BLOCK_CHARACTERS, BLOCK_WORK / weights / self.beam)
        block: list[str] = []
        characters = 0
        for line in _lines(text):
            block.append(line)
            characters += len(line)
            if characters >= most:
                yield block
                block = []
                characters = 0
        if block:
            yield block

    def _translate(self, lines: list[str]) -> dict[str, Any]:
        readable = [line for line in lines if line != BAD_LINE.decode()]
        fitting = [line for line in readable if len(line) <= self.max_characters]
        counts = Counter(lines=len(lines), bad_bytes=len(lines) - len(readable), too_long=len(readable) - len(fitting))
        translations = list(map(tidy, self.translator.translate(fitting, separate=True, beam=self.beam)))
        checks = self.translator.check(fitting, translations)
        counts.update(failed[0] for failed in checks if failed)
        pairs = [(line, text) for line, text, failed in zip(fitting, translations, checks, strict=True) if not failed]
        return {"pairs": pairs, "counts": counts}


def _lines(text: Path) -> Iterator[str]:
    for lines in read_blocks(text, tolerant=True):
        yield from filter(None, (tidy(line.decode()) for line in lines))


def _join(blocks: list[Path], result: Path) -> None:
    counts = Counter[str]()
    with replacing(result, folder=True) as draft, ExitStack() as stack:
        outputs = [stack.enter_context(create_bytes(draft / name)) for name in (GIVEN, GENERATED)]
        for block in map(read_json, blocks):
            counts += Counter(block["counts"])
            for side, output in enumerate(outputs):
                output.write("".join(pair[side] + "\n" for pair in block["pairs"]).encode())
        write_json(draft / COUNTS, counts)
