"""BLEU on Multi30k's test2016 against training time. Each nmtflow point is a whole run, since its rate decays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.eole_peer import Eole
from benchmarks.measure import WORK
from benchmarks.projects import multi30k_text, trained
from nmtflow.evaluation.plots import plot

RECIPES = {
    "multi30k-quick": ("multi30k-quick", {}),
    "multi30k-quick, longer": ("multi30k-quick", {"train.max_steps": 2000, "model.dropout": 0.05}),
    "multi30k": ("multi30k", {}),
}


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    yield "eole", (theirs := Eole(multi30k_text(), WORK / "eole", "transformer").curve(3000, 500))
    ours = []
    for label, (preset, settings) in RECIPES.items():
        ours.append(trained("quality", preset, settings))
        yield label, ours[-1]
    draw([(run["seconds"], run["test_bleu"]) for run in ours], [(point["seconds"], point["bleu"]) for point in theirs])


def draw(ours: list[tuple[float, float]], theirs: list[tuple[float, float]]) -> None:
    with plot(
        Path("docs/bleu-by-time.png"), "Multi30k English-French on 2 cores", "seconds of training", "BLEU on test2016"
    ) as axes:
        for label, points in (("nmtflow, three runs", ours), ("Eole, one run's checkpoints", theirs)):
            axes.plot(*zip(*points, strict=True), marker="o", label=label)
        axes.set(xlim=(0, None), ylim=(40, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
