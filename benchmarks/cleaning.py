"""How many mismatched pairs cleaning finds, and how many true ones it loses. Needs no peer:

python -m benchmarks.cleaning --data FOLDER [--catalogues FOLDER_OF_CHINESE_MO_FILES]
"""

import argparse
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nmtflow.corpus.clean import Cleaner
from nmtflow.corpus.report import read_dropped
from nmtflow.corpus.settings import CleanSettings, CorpusSettings, Source
from nmtflow.corpus.sources import read_bilingual
from nmtflow.files import write_lines

Pairs = list[tuple[str, str]]
EN_FR = ("en", "fr")
BY_MEANING = ("misaligned", "wrong_language")
HELD_OUT = ("overlap", "duplicate")


def run(data: Path | None, runs: int, catalogues: Path | None = None) -> Iterator[tuple[str, Any]]:
    if not data:
        return
    europarl = read_bilingual(next(data.rglob("europarl-200k.en.xz")).with_name("europarl-200k"), EN_FR)
    with zipfile.ZipFile(next(data.rglob("tatoeba-fra-eng.zip"))) as bundle:
        rows = bundle.read("fra-eng/fra.txt").decode().removesuffix("\n").split("\n")
    tatoeba = [(row.split("\t")[0], row.split("\t")[1]) for row in rows]
    multi30k = read_bilingual(next(data.rglob("test_2016_flickr.en.gz")).with_name("train"), EN_FR)

    for count in (1000, 5000, 200_000):
        yield f"Europarl, {count} pairs, 20% neighbours", detection(*mismatched(europarl[:count], 0.2))
    yield "Europarl, 200000 pairs, 40% shuffled", detection(*mismatched(europarl, 0.4, shuffled=True))
    for name, pairs in {"Europarl": europarl, "Multi30k": multi30k, "Tatoeba": tatoeba}.items():
        yield f"{name} as it is", detection(*mismatched(pairs, 0))
    if catalogues:
        chinese = list(dict.fromkeys(read_bilingual(catalogues, ("en", "zh"))))
        yield "English-Chinese as it is", detection(*mismatched(chinese, 0), ("en", "zh"))
        yield "English-Chinese, 20% neighbours", detection(*mismatched(chinese, 0.2), ("en", "zh"))
        yield "English-Chinese, 20% shuffled", detection(*mismatched(chinese, 0.2, shuffled=True), ("en", "zh"))


def mismatched(pairs: Pairs, share: float, shuffled: bool = False, seed: int = 1) -> tuple[Pairs, np.ndarray]:
    """With that share of the targets replaced by the next one, or shuffled; and which pairs that changed."""
    random = np.random.default_rng(seed)
    targets = np.arange(len(pairs))
    chosen = random.random(len(pairs)) < share
    targets[chosen] = random.permutation(targets[chosen]) if shuffled else (targets[chosen] + 1) % len(pairs)
    noisy = [(source, pairs[number][1]) for (source, _), number in zip(pairs, targets, strict=True)]
    return noisy, np.array([before != after for before, after in zip(pairs, noisy, strict=True)])


def detection(pairs: Pairs, is_wrong: np.ndarray, languages: tuple[str, str] = EN_FR) -> dict[str, Any]:
    """Percentages dropped by any rule but those for repeats, and of the rest by meaning alone."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side, language in enumerate(languages):
            write_lines(folder / f"text.{language}", [pair[side] for pair in pairs])
            write_lines(folder / f"unused.{language}", ["-"])
        unused = [Source(path="unused")]
        corpus = CorpusSettings(languages=languages, train=[Source(path="text")], dev=unused, test=unused)
        report = Cleaner(corpus, CleanSettings(), folder).write(folder, folder / "dropped.jsonl")
        reasons = np.full(len(pairs), "kept", object)
        for pair in read_dropped(folder / "dropped.jsonl"):
            reasons[pair["line"] - 1] = pair["reason"]
    is_dropped = ~np.isin(reasons, ("kept", *HELD_OUT))
    return {
        "pairs": len(pairs),
        "mismatched_dropped": _percentage(is_dropped[is_wrong]),
        "rest_dropped": _percentage(is_dropped[~is_wrong]),
        "rest_dropped_by_meaning": _percentage(np.isin(reasons[~is_wrong], BY_MEANING)),
        "stretches": len(report["files"][0].get("slipped", [])),
    }


def _percentage(flags: np.ndarray) -> float | None:
    return round(100 * float(flags.mean()), 2) if len(flags) else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--catalogues", type=Path)
    options = parser.parse_args()
    for label, result in run(options.data, 1, options.catalogues):
        print(label, json.dumps(result), flush=True)
