"""From an archive of giga-fren's layout and size to buckets. The text is generated: 4M words a side, by Zipf's law.

The target translates word for word and adds words of its own, and one pair in twenty is mismatched.
"""

import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
from isal import igzip

from benchmarks.measure import WORK, measure
from benchmarks.projects import fresh_training, new_project
from nmtflow.corpus.lines import existing, open_bytes, read_blocks, text_bytes
from nmtflow.files import read_json
from nmtflow.vocab.tokenizers import Vocabulary

PAIRS = 22_520_376
SIZES = (PAIRS // 10, PAIRS)
WORDS = 4_000_000
ZIPF = 1.2
BLOCK = 50_000
ADDED_WORDS = 0.15
MISMATCHED = 0.05
LETTERS = {"en": ("tnsrhldcmfpgwybv", "eaoiu"), "fr": ("sntrldcpmvqfbgjx", "eaiuoé")}
STAGES = ("download", "extract", "clean", "vocab", "encode", "bucket")


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    for pairs in SIZES:
        archive, tests = _archive(pairs), f"[{{path: {WORK / 'giga' / 'held-out'}}}]"
        corpus = {"corpus.archives": f"[{{url: {archive}}}]", "corpus.train.0.path": f"data/raw/{archive.stem}"}
        training = {
            "model.layers": 1,
            "model.size": 64,
            "train.batch_tokens": 2048,
            "train.max_steps": 1,
            "word2vec.epochs": 1,
        }
        project = new_project(
            "giga", ["--preset=wmt15"], corpus | training | {"corpus.dev": tests, "corpus.test": tests}
        )
        stages = {stage: measure(["dvc", "repro", stage], project) for stage in STAGES}
        used = int(subprocess.check_output(["du", "-sb", project]).split()[0])
        text_mb = round(sum(map(text_bytes, (project / "data/clean").glob("train.*"))) / 1e6)
        yield f"{pairs} pairs", {
            "seconds": round(sum(stage.seconds for stage in stages.values())),
            "stages": {name: [stage.seconds, stage.peak_heap_mb, stage.peak_mb] for name, stage in stages.items()},
            "archive_gb": round(archive.stat().st_size / 1e9, 2),
            "disk_gb": round(used / 1e9, 2),
            "text_mb": text_mb,
            "kept": read_json(project / "reports/clean.json")["kept"],
            "dropped": read_json(project / "reports/clean.json")["dropped"],
            "sentencepiece_mb_per_second": _sentencepiece_speed(project),
            "sentencepiece_trainer_seconds": _sentencepiece_training(project) if pairs == SIZES[0] else None,
        }  # fmt: skip
        measure(["dvc", "repro", "word2vec"], project)
        for label in ("creating MLflow's store", "afterwards"):
            first = measure(fresh_training(project), project)
            yield (
                f"{pairs} pairs, a whole train stage of one step, {label}",
                {"seconds": first.seconds, "heap_mb": first.peak_heap_mb},
            )
        shutil.rmtree(project)


def _sentencepiece_speed(project: Path) -> float:
    """Its own two-thread `encode`, on the first 25 MB of each side."""
    processor, size, seconds = Vocabulary.load(project / "data/vocab").source.processor, 0, 0.0
    for code in LETTERS:
        for _, lines in zip(range(25), read_blocks(existing(project / f"data/clean/train.{code}")), strict=False):
            start = time.perf_counter()
            processor.encode(lines, num_threads=2)
            size, seconds = size + sum(map(len, lines)) + len(lines), seconds + time.perf_counter() - start
    return round(size / 1e6 / seconds, 1)


def _sentencepiece_training(project: Path) -> float:
    """Its own trainer, which also reads the whole corpus to draw as large a sample. It is spared decompressing it."""
    for code in LETTERS:
        with (
            open_bytes(existing(project / f"data/clean/train.{code}")) as text,
            open(project / f"whole.{code}", "wb") as copy,
        ):
            shutil.copyfileobj(text, copy)
    options = "input=['whole.en', 'whole.fr'], model_prefix='peer', model_type='bpe', vocab_size=40000"
    options += ", input_sentence_size=600_000, shuffle_input_sentence=True"
    code = f"import sentencepiece; sentencepiece.SentencePieceTrainer.train({options})"
    return measure([sys.executable, "-c", code], project).seconds


def _archive(pairs: int) -> Path:
    path = WORK / "giga" / f"translated-{pairs}.tar"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(2) as pool:
            members = list(pool.map(lambda code: _write_side(path.parent, code, pairs), LETTERS))
        with tarfile.open(path, "w", copybufsize=1 << 22) as tape:
            for member in members:
                tape.add(member, member.name)
                member.unlink()
    return path


def _write_side(folder: Path, code: str, pairs: int) -> Path:
    consonants, vowels = LETTERS[code]
    syllables = np.array([(c + v + end).encode() for end in ("", "n", "s") for c in consonants for v in vowels], "S4")
    random, words = np.random.default_rng(list(code.encode())), np.zeros(WORDS, "S20")
    for commonest in (0, 12, 60, 3000, 200_000):  # rarer words have more syllables
        picks = (len(syllables) * random.random(WORDS - commonest) ** 2).astype(np.int64)
        words[commonest:] = np.char.add(words[commonest:], syllables[picks])
    table = words.view(np.uint8).reshape(WORDS, -1)

    def sentences(block: int, count: int) -> np.ndarray:
        shared = np.random.default_rng(block)  # the same on both sides
        lengths = (shared.gamma(2.5, 8.5, count) + 4).astype(np.int64)
        ranks = _ranks(shared, lengths.sum())
        if code == "en":
            return _spell(table, lengths, ranks)
        replaced = np.repeat(random.random(count) < MISMATCHED, lengths)
        ranks[replaced] = _ranks(random, replaced.sum())
        places = np.flatnonzero(random.random(len(ranks)) < ADDED_WORDS)
        added = np.bincount(np.searchsorted(np.cumsum(lengths), places, side="right"), minlength=count)
        return _spell(table, lengths + added, np.insert(ranks, places, _ranks(random, len(places))))

    (folder / f"held-out.{code}").write_bytes(sentences(PAIRS, 20).tobytes())
    with igzip.open(member := folder / f"giga-fren.release2.fixed.{code}.gz", "wb", 2) as file:
        for start in range(0, pairs, BLOCK):
            file.write(sentences(start, min(BLOCK, pairs - start)).data)
    return member


def _ranks(random: np.random.Generator, count: int) -> np.ndarray:
    low, high = 2.7 ** (1 - ZIPF), (WORDS + 1.7) ** (1 - ZIPF)
    return (random.uniform(high, low, count) ** (1 / (1 - ZIPF)) - 2.69).astype(np.int64).clip(0, WORDS - 1)


@numba.njit(nogil=True)
def _spell(table: np.ndarray, lengths: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    chosen, out, size, word = table[ranks], np.empty(len(ranks) * (table.shape[1] + 1), np.uint8), 0, 0
    for length in lengths:
        for letters in chosen[word : word + length]:
            for letter in letters:
                out[size] = letter
                size += letter > 0
            out[size] = 32
            size += 1
        out[size - 1], word = 10, word + length
    return out[:size]


if __name__ == "__main__":  # without the peers that the other benchmarks install
    for label, result in run(None, 1):
        print(label, result, flush=True)
