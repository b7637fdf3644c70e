"""One self-contained page of scores and translations. Everything reaches it as data, and is shown as text."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

from sacrebleu.metrics import CHRF

from nmtflow.decoding.translator import Translator
from nmtflow.evaluation.bootstrap import estimate_score
from nmtflow.evaluation.records import label_comparison
from nmtflow.evaluation.scores import bleu_for
from nmtflow.files import replacing

MOST_ROWS = 5000  # of a set; a larger one is scored whole, and shown as an even sample
_TEMPLATE = Path(__file__).with_name("review.html")


@dataclass
class System:
    """A model's translation of a set."""

    name: str
    output: list[str]
    risks: list[float]
    checks: list[list[str]]

    @classmethod
    def of(cls, name: str, translator: Translator, sources: list[str], output: list[str]) -> Self:
        return cls(name, output, translator.risk(sources, output), translator.check(sources, output))


def reviewed_set(
    name: str, sources: list[str], references: list[str], systems: list[System], language: str
) -> dict[str, Any]:
    chrf = CHRF()
    shown = range(0, len(sources), math.ceil(len(sources) / MOST_ROWS))
    estimates = [
        [estimate_score(metric, own.output, references) for metric in (bleu_for(language), chrf)] for own in systems
    ]
    return {
        "name": name,
        "pairs": len(sources),
        "lines": [[number + 1, sources[number], references[number]] for number in shown],
        "systems": [
            {
                "name": system.name,
                "bleu": str(bleu_score),
                "chrf": str(chrf_score),
                "gain": str(chrf_score - estimates[0][1]) if system is not systems[0] else None,
                "failed": dict(Counter(chain.from_iterable(system.checks)).most_common()),
                "lines": [
                    {
                        "text": system.output[number],
                        "chrf": round(chrf.sentence_score(system.output[number], [references[number]]).score),
                        "risk": system.risks[number],
                        "checks": system.checks[number],
                    }
                    for number in shown
                ],
            }
            for system, (bleu_score, chrf_score) in zip(systems, estimates, strict=True)
        ],
    }


def write_review(path: Path, title: str, languages: tuple[str, str], sets: list[dict[str, Any]], **run: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(render_review(title, languages, sets, **run), encoding="utf-8")


def render_review(title: str, languages: tuple[str, str], sets: list[dict[str, Any]], **run: Any) -> str:
    """`run` may have the `verdict`, `comparison`, `recipe`, `history` and `cleaning` of a pipeline."""
    run["comparison"] = label_comparison(run.get("comparison", {}))
    data = json.dumps({"title": title, "languages": languages, "sets": sets, **run}, ensure_ascii=False)
    return _TEMPLATE.read_text(encoding="utf-8").replace("DATA_GOES_HERE", data.replace("<", "\\u003c"))
