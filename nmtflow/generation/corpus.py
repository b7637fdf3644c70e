"""A folder of cleaned sets, such as `train.en` and `dev.fr`, and how generated pairs join it."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nmtflow.corpus.clean import Cleaner
from nmtflow.corpus.lines import create_bytes, existing, open_bytes, read_blocks, read_lines
from nmtflow.corpus.seen import untagged
from nmtflow.corpus.settings import CleanSettings, CorpusSettings, Source
from nmtflow.errors import NmtflowError
from nmtflow.files import link, read_json, replacing
from nmtflow.generation.settings import BACK_TRANSLATED
from nmtflow.generation.translating import COUNTS, GENERATED, GIVEN


@dataclass
class Corpus:
    folder: Path
    languages: tuple[str, str]

    def files(self, name: str) -> list[Path]:
        paths = [self.folder / f"{name}.{language}" for language in self.languages]
        return [existing(path) or path for path in paths]

    def lines(self, name: str) -> tuple[list[str], list[str]]:
        sources, targets = map(read_lines, self.files(name))
        return sources, targets

    def reversed(self) -> Corpus:
        return Corpus(self.folder, (self.languages[1], self.languages[0]))

    def untagged_copy(self, tags: Sequence[str], folder: Path) -> Corpus:
        """A tag is no part of either language."""
        link(self.folder, folder)
        copy = Corpus(folder, self.languages)
        for text in (copy.files(name)[0] for name in ("train", "dev")) if tags else ():
            with replacing(text) as draft, create_bytes(draft) as output:
                for lines in read_blocks(text):
                    output.write("".join(untagged(line.decode(), tags) + "\n" for line in lines).encode())
        return copy

    def add(self, results: list[Path], backward: bool, held_out: list[str], rules: CleanSettings) -> dict[str, Any]:
        """Cleans a `Generator`'s results and appends them to the training files. Gives the counts."""
        failed = sum((Counter(read_json(result / COUNTS)) for result in results), Counter[str]())
        lines = failed.pop("lines", 0)
        if lines == failed.total():
            raise NmtflowError(f"of {lines:,} lines, none has a translation that passes the checks: {dict(failed)}")
        with TemporaryDirectory(dir=self.folder) as name:
            scratch = Path(name)
            for file in (file for split in held_out for file in self.files(split)):
                link(file, scratch / "held_out" / file.name)
            sides = (GENERATED, GIVEN) if backward else (GIVEN, GENERATED)
            for language, side in zip(self.languages, sides, strict=True):
                _concatenate([result / side for result in results], scratch / f"generated.{language}.zst")
            sources = CorpusSettings(
                languages=self.languages,
                train=[Source(path="generated", tag=BACK_TRANSLATED if backward else None)],
                dev=[Source(path=f"held_out/{split}") for split in held_out],
                test=[Source(path="held_out/test")],
            )
            cleaned = Corpus(scratch / "cleaned", self.languages)
            cleaned.folder.mkdir()
            report = Cleaner(sources, replace(rules, drop_overlap=True), scratch, warns=False).write(cleaned.folder)
            for real, generated in zip(self.files("train"), cleaned.files("train"), strict=True):
                _concatenate([real, generated], real)
        counts = {name: report[name] for name in ("dropped", "kept")}
        return {"lines": lines, "failed_checks": dict(sorted(failed.items())), **counts}


def _concatenate(parts: list[Path], whole: Path) -> None:
    with replacing(whole) as draft, create_bytes(draft) as output:
        for part in parts:
            with open_bytes(part) as file:
                shutil.copyfileobj(file, output)
