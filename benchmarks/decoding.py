"""Decoding beside CTranslate2 in int8, at its best threads and batch size, on the same weights and text.

Run it on a quiet machine. A large model gets fewer lines, to keep the run short; `--scale` gives it more.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import sacrebleu
import torch

from benchmarks.ctranslate2_peer import CTranslate2
from benchmarks.measure import WORK, measure
from nmtflow import Translator
from nmtflow.corpus.lines import read_lines
from nmtflow.decoding.export import export_ctranslate2
from nmtflow.files import write_lines

CORES = torch.get_num_threads()
LARGE_MODEL = 20_000_000  # parameters
LINES = {"loaded": 512, "single": 60, "command": 10_000, "bleu": 3000}
LINES_IF_LARGE = {"loaded": 96, "single": 10, "command": 500, "bleu": 200}
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
Translate = Callable[[list[str]], object]


def seconds_of(translate: Translate, lines: list[str]) -> float:
    torch.set_num_threads(CORES)  # CTranslate2 shares OpenMP with PyTorch, and sets its own count
    start = time.perf_counter()
    translate(lines)
    return time.perf_counter() - start


def one_by_one(translate: Translate) -> Translate:
    return lambda lines: [translate([line]) for line in lines]


def evenly(lines: list[str], count: int) -> list[str]:
    """That many from all over the text, which is repeated if it is too short."""
    return [lines[number * len(lines) // count] for number in range(count)]


def exported(translator: Translator, folder: Path) -> CTranslate2:
    shutil.rmtree(folder, ignore_errors=True)
    export_ctranslate2(translator, folder, "int8")
    if shortlister := translator.engine.shortlister:
        pieces = translator.vocabulary.target.pieces
        own = (tokens[~shortlister.is_common[tokens]] for tokens in shortlister.candidates)
        entries = [("", shortlister.common), *zip(translator.vocabulary.source.pieces, own, strict=True)]
        rows = (f"{key}\t{' '.join(pieces[token] for token in tokens)}" for key, tokens in entries if len(tokens))
        write_lines(folder / "vmap.txt", rows)
    return CTranslate2(str(folder), translator.config.length_ratio)


class Comparison:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder = folder.resolve()
        self.runs = options.runs
        self.sources = read_lines(options.source)
        self.references = read_lines(options.reference)
        self.ours = Translator.load(folder, "cpu")
        self.raw = replace(self.ours, raw=True)
        self.peer = exported(self.ours, WORK / "ctranslate2")
        is_large = sum(weight.numel() for weight in self.ours.model.parameters()) > LARGE_MODEL
        counts = LINES_IF_LARGE if is_large else LINES
        self.counts = {name: max(2, round(count * options.scale)) for name, count in counts.items()}
        self.lines = {name: evenly(self.sources, count) for name, count in self.counts.items()}

    def our_way(self, **settings: object) -> Translate:
        return partial(self.ours.translate, separate=True, **settings)

    def best_peer(self, beam: int, single: bool = False) -> CTranslate2:
        layouts = (
            [(1, 1, 1), (1, CORES, 1)] if single else [(CORES, 1, 16), (CORES, 1, 32), (CORES, 1, 64), (1, CORES, 64)]
        )
        peers = [
            replace(self.peer, beam=beam, workers=workers, threads=threads, batch_size=batch_size)
            for workers, threads, batch_size in layouts
        ]
        lines = self.lines["single" if single else "loaded"]

        def cost(peer: CTranslate2) -> float:
            peer.translate(lines[:2])
            return seconds_of(one_by_one(peer.translate) if single else peer.translate, lines)

        return min(peers, key=cost)

    def race(self, label: str, lines: list[str], contenders: dict[str, Translate]) -> Iterator[str]:
        """In turn. Speeds are relative to the first."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for translate in contenders.values():
            translate(lines[:4])
        for _ in range(self.runs):
            for name, translate in contenders.items():
                times[name].append(seconds_of(translate, lines))
        first = statistics.median(next(iter(times.values())))
        for name, seconds in times.items():
            median = statistics.median(seconds)
            figure = f"{median:.3f} s ({min(seconds):.3f}–{max(seconds):.3f})"
            yield f"| {label}, {len(lines):,} lines | {name} | {figure} | {first / median:.2f}× |"

    def once_loaded(self, peers: dict[str, CTranslate2], prefix: str = "") -> Iterator[str]:
        for label, peer in peers.items():
            contenders = {_described(peer): peer.translate, "nmtflow": self.our_way(beam=peer.beam)}
            if not prefix:
                contenders |= self.variants(peer)
            yield from self.race(f"{prefix}{label}, once loaded", self.lines["loaded"], contenders)

    def variants(self, peer: CTranslate2) -> dict[str, Translate]:
        """What the text layer costs, which CTranslate2 does without, and what searching less gains."""
        raw = partial(self.raw.translate, beam=peer.beam)
        variants: dict[str, Translate] = {
            "nmtflow, raw": raw,
            "nmtflow, raw, no shortlist or margin": partial(raw, shortlist=False, margin=None),
        }
        if self.ours.engine.shortlister:
            variants["CTranslate2 with our shortlist"] = replace(peer, shortlist=True).translate
        return variants

    def one_sentence(self) -> Iterator[str]:
        peer = self.best_peer(5, single=True)
        contenders = {_described(peer): one_by_one(peer.translate), "nmtflow": one_by_one(self.our_way())}
        yield from self.race("Beam 5, one at a time", self.lines["single"], contenders)

    def whole_command(self, peer: CTranslate2) -> Iterator[str]:
        write_lines(text := WORK / "decoding.txt", self.lines["command"])
        theirs = measure(peer.command(), WORK, text)
        ours = measure(["nmtflow", "translate", "--model", self.folder, "--device=cpu"], WORK, text)
        for name, result in ((_described(peer), theirs), ("nmtflow", ours)):
            figure = f"{result.seconds} s, {result.peak_mb:,} MB | {theirs.seconds / result.seconds:.2f}×"
            yield f"| Beam 5, whole command, one run, {self.counts['command']:,} lines | {name} | {figure} |"

    def quality(self) -> Iterator[str]:
        torch.set_num_threads(CORES)
        sources, references = self.lines["bleu"], evenly(self.references, self.counts["bleu"])
        exact = replace(self.ours, precision="fp32").translate(sources, separate=True, margin=None)
        fast = self.ours.translate(sources, separate=True)
        baseline = sacrebleu.corpus_bleu(exact, [references]).score
        for name, output in (("fp32, no shortlist or margin", exact), ("nmtflow", fast)):
            bleu = sacrebleu.corpus_bleu(output, [references]).score
            yield f"| BLEU, {len(sources):,} lines | {name} | {bleu:.2f} | {bleu - baseline:+.2f} |"

    def n_best(self) -> Iterator[str]:
        def listing(count: int) -> Translate:
            return lambda lines: list(self.ours.alternatives(lines, n_best=count))

        by_length = sorted(self.sources, key=len)
        yield from self.race("N-best", [by_length[len(by_length) // 4]], {"1000": listing(1000), "100": listing(100)})

    def rows(self, is_first: bool, avx2: bool) -> Iterator[str]:
        peers = {"Beam 5": self.best_peer(5), "Greedy": self.best_peer(1)}
        if avx2:
            yield from self.once_loaded(peers, "AVX2 only: ")
            return
        yield from self.once_loaded(peers)
        yield from self.one_sentence()
        yield from self.whole_command(peers["Beam 5"])
        yield from self.quality()
        if is_first:
            yield from self.n_best()


def _described(peer: CTranslate2) -> str:
    return f"CTranslate2, {peer.workers} × {peer.threads} threads, batch {peer.batch_size}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="Transformers with a joint vocabulary")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of lines")
    parser.add_argument("--avx2", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    for number, folder in enumerate(options.models):
        if not options.avx2:
            print(f"\n{folder}\n\n| Measure | Who | Figure | Against the first |\n|---|---|---|---|", flush=True)
        for row in Comparison(folder, options).rows(number == 0, options.avx2):
            print(row, flush=True)
        if number == 0 and not options.avx2:  # the instruction set is chosen when a process starts
            smaller = [f"--runs={options.runs}", f"--scale={options.scale / 2}"]
            command = [sys.executable, "-m", "benchmarks.decoding", options.source, options.reference, folder]
            subprocess.run([*command, *smaller, "--avx2"], env=os.environ | AVX2_ONLY, check=True)


if __name__ == "__main__":
    main()
