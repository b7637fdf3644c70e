"""A model's quality, size and speed, to set beside those of others."""

import math
import time
from pathlib import Path
from typing import Any

from nmtflow.decoding.translator import Translator
from nmtflow.evaluation.scores import bleu_for, chrf

MOST_LINES = 500
_WARM_UP_LINES = 4
Sets = dict[str, tuple[list[str], list[str]]]  # sources and references, by name


def measure_model(folder: Path, sets: Sets, device: str) -> dict[str, Any]:
    """With the default search, on an even sample of each large set. The speed is that on the first."""
    translator = Translator.load(folder, device)
    bleu = bleu_for(translator.config.languages[1])
    row: dict[str, Any] = {"bleu": {}, "chrf": {}}
    for name, sides in sets.items():
        sources, references = (lines[:: math.ceil(len(lines) / MOST_LINES)] for lines in sides)
        translator.translate(sources[:_WARM_UP_LINES], separate=True)
        start = time.perf_counter()
        output = translator.translate(sources, separate=True)
        row.setdefault("lines_per_second", round(len(sources) / (time.perf_counter() - start), 1))
        row["bleu"][name] = round(bleu.corpus_score(output, [references]).score, 2)
        row["chrf"][name] = round(chrf(output, references), 2)
    return row | {"megabytes": round(sum(file.stat().st_size for file in folder.iterdir()) / 1e6, 1)}
