"""What translations keep, and what that costs.

python -m benchmarks.keeping spans MODEL SRC_FILE REF_FILE
python -m benchmarks.keeping catalogue MODEL CATALOGUE.mo
python -m benchmarks.keeping speed MODEL SRC_FILE
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import polib
import regex

from benchmarks.measure import measure, spread
from nmtflow import Translator
from nmtflow.corpus.lines import read_lines, tidy
from nmtflow.decoding.settings import SearchSettings
from nmtflow.evaluation.robustness import SPANS, robustness_scores, uncased_chrf, with_spans
from nmtflow.evaluation.scores import chrf
from nmtflow.text.glossary import Glossary

LINES = 1000


def spans(model: Path, source: Path, reference: Path) -> dict[str, Any]:
    sources, references = read_lines(source)[:LINES], read_lines(reference)[:LINES]
    translator, search = Translator.load(model), SearchSettings()
    results: dict[str, Any] = robustness_scores(translator, sources, references, search, LINES)
    for kind in SPANS:
        results[kind] = with_spans(translator, sources, references, search, [kind])._asdict()
    results["terms"] = terms(translator, sources, references)
    results["raw"] = robustness_scores(replace(translator, raw=True), sources, references, search, LINES // 4)
    return results


def terms(translator: Translator, sources: list[str], references: list[str]) -> dict[str, float]:
    """In each line, one word gets a made-up translation, which is changed back to the model's own before scoring."""
    pieces = translator.vocabulary.target.pieces
    likeliest, _ = translator.lexicon.likeliest(1)
    random = Random(0)
    lines, plain, wanted, entries = [], [], [], {}
    for line, output, reference in zip(sources, translator.translate(sources, separate=True), references, strict=True):
        candidates = []
        for word in regex.finditer(r"(?<= )\p{Ll}{4,}(?= )", line):
            token, *more = translator.vocabulary.source.encode(word[0])
            own = pieces[likeliest[token, 0]].removeprefix("▁")
            if not more and len(own) > 3 and own in output.split() and line.lower().count(word[0]) == 1:
                candidates.append((word[0], f"zz{own}"))
        if candidates:
            entries.setdefault(random.choice(candidates), []).append(len(lines))
            lines.append(line)
            plain.append(output)
            wanted.append(reference)
    outputs = list(lines)
    kept = 0
    for (term, translation), numbers in entries.items():
        translator.layer.glossary = Glossary([(term, translation)])
        for number, output in zip(numbers, translator.translate([lines[n] for n in numbers]), strict=True):
            kept += output.lower().count(translation.lower())
            outputs[number] = regex.sub("(?i)zz(?=" + regex.escape(translation[2:]) + ")", "", output)
    translator.layer.glossary = translator.glossary
    scores = {"chrf": uncased_chrf(outputs, wanted), "chrf_without_glossary": uncased_chrf(plain, wanted)}
    return {"lines": len(lines), "kept": kept / len(lines)} | scores


def catalogue(model: Path, compiled: Path) -> dict[str, Any]:
    """Empties a program's catalogue, fills it again, and compares."""
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["msgunfmt", compiled, "-o", folder / "human.po"], check=True, capture_output=True)
        human = polib.pofile(folder / "human.po")
        empty = polib.pofile(folder / "human.po")
        for entry in empty:
            entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
            entry.flags = ["c-format"] if "%" in entry.msgid else []  # a compiled catalogue has lost its flags
        for entry, emptied in zip(human, empty, strict=True):
            entry.flags = list(emptied.flags)
        human.save(folder / "human.po")
        for number in _format_errors(folder / "human.po"):  # so these were no format strings
            empty[number].flags = []
        empty.save(folder / "empty.po")
        for label, options in (("default", []), ("raw", ["--raw"])):
            measure(["nmtflow", "translate", "empty.po", "--out", f"{label}.po", "--model", model, *options], folder)
            filled = polib.pofile(folder / f"{label}.po")
            results[label] = {
                "messages": len(filled),
                "format_strings": sum("c-format" in entry.flags for entry in filled),
                "msgfmt_errors": len(_format_errors(folder / f"{label}.po")),
                "chrf": round(chrf(*([_text(entry) for entry in side] for side in (filled, human))), 2),
            }
    return results


def _text(entry: polib.POEntry) -> str:
    return tidy(entry.msgstr or entry.msgstr_plural.get(0, ""))


def _format_errors(path: Path) -> set[int]:
    """The numbers of the entries that msgfmt complains of."""
    command = ["msgfmt", "--check-format", "--use-fuzzy", "-o", "-", path]
    complaints = subprocess.run(command, capture_output=True).stderr.decode(errors="replace")
    starts = [entry.linenum for entry in polib.pofile(path)]
    lines = map(int, regex.findall(r"\.po:(\d+):(?! warning)", complaints))
    return {sum(start <= line for start in starts) - 1 for line in lines}


def speed(model: Path, source: Path, runs: int = 3) -> dict[str, Any]:
    """Seconds with the text layer and without, in turn."""
    lines = read_lines(source)
    translators = {"default": Translator.load(model), "raw": Translator.load(model, raw=True)}
    seconds: dict[str, list[float]] = {}
    for _ in range(runs):
        for label, translator in translators.items():
            start = time.perf_counter()
            translator.translate(lines)
            seconds.setdefault(f"{label}, once loaded", []).append(round(time.perf_counter() - start, 3))
            command = ["nmtflow", "translate", source, "--model", model, *(["--raw"] if translator.raw else [])]
            seconds.setdefault(f"{label}, whole command", []).append(measure(command, Path()).seconds)
    return {label: spread(values) for label, values in seconds.items()}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spans, catalogue, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", nargs="+", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    print(json.dumps(parts[options.part](*options.paths)))
