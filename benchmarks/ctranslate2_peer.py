"""CTranslate2 on our export, in int8. As a command, it takes its settings as JSON and reads standard input."""

import json
import sys
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import ctranslate2
import sentencepiece


@dataclass
class CTranslate2:
    folder: str
    length_ratio: float
    beam: int = 5
    batch_size: int = 32
    workers: int = 2  # batches at once
    threads: int = 1  # for each
    shortlist: bool = False  # from the folder's vmap.txt

    @cached_property
    def translator(self) -> ctranslate2.Translator:
        threads = {"inter_threads": self.workers, "intra_threads": self.threads}
        return ctranslate2.Translator(self.folder, compute_type="int8", max_queued_batches=-1, **threads)

    @cached_property
    def pieces(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(str(Path(self.folder, "joint.model")))

    def translate(self, lines: list[str]) -> list[str]:
        """Batches are sorted by length and get our limit on length, so that a looping output costs it no more."""
        sources = [self.pieces.encode(" ".join(line.split()), out_type=str) for line in lines]
        order = sorted(range(len(sources)), key=lambda number: -len(sources[number]))
        pending = []
        for start in range(0, len(order), self.batch_size):
            batch = [sources[number] for number in order[start : start + self.batch_size]]
            limit = int(2 * self.length_ratio * (len(batch[0]) + 1)) + 10
            options = {"beam_size": self.beam, "max_decoding_length": limit, "use_vmap": self.shortlist}
            pending += self.translator.translate_batch(batch, asynchronous=True, **options)
        found = {number: each.result().hypotheses[0] for number, each in zip(order, pending, strict=True)}
        return [self.pieces.decode(found[number]) for number in range(len(lines))]

    def command(self) -> list[str]:
        return [sys.executable, __file__, json.dumps(asdict(self))]


if __name__ == "__main__":
    for translation in CTranslate2(**json.loads(sys.argv[1])).translate(list(sys.stdin)):
        print(translation)
