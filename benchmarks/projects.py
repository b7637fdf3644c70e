"""Projects and corpora that several benchmarks use."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.measure import WORK, find, measure
from nmtflow.corpus.lines import read_lines
from nmtflow.files import read_json, write_lines

SAME_AS_EOLE = {
    "vocab.size": 8000,
    "buckets.count": 8,
    "model.size": 256,
    "model.layers": 3,
    "model.decoder_layers": "null",
    "model.heads": 4,
    "model.feed_forward": 1024,
    "model.dropout": 0.1,
    "train.optimizer": "adamw",
    "train.learning_rate": 0.002,
    "train.batch_tokens": 2048,
    "train.weight_decay": 0.05,
}
SAME_RNN = {"model.architecture": "rnn", "model.layers": 2, "model.dropout": 0.2, "train.learning_rate": 0.005}


def new_project(name: str, options: Sequence[str], settings: dict[str, Any], ready_for: Sequence[str] = ()) -> Path:
    shutil.rmtree(folder := WORK / "projects" / name, ignore_errors=True)
    WORK.mkdir(exist_ok=True)
    measure(["nmtflow", "init", folder, *options, *(f"--set={key}={value}" for key, value in settings.items())], WORK)
    if ready_for:
        measure(["dvc", "repro", *ready_for], folder)
    return folder


def fresh_training(project: Path, stage: str = "train") -> list[str]:
    """The command of a training stage, which would otherwise keep the model that it has finished."""
    measure(["nmtflow", "retrain", stage], project)
    measure(["nmtflow", "stage", "configure"], project)
    return ["nmtflow", "stage", stage]


def trained(name: str, preset: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Runs the whole pipeline; gives training's own figures and the scores."""
    whole = measure(["dvc", "repro"], project := new_project(name, [f"--preset={preset}"], settings))
    scores = read_json(project / "reports/evaluate.json")
    report = read_json(project / "reports/train.json") | {"pipeline_seconds": whole.seconds, "peak_mb": whole.peak_mb}
    return report | {
        f"{split}_{name}": scores[split][name] for split in ("dev", "test") for name in ("bleu", "perplexity")
    }


def multi30k_text() -> Path:
    if not (text := WORK / "multi30k").exists():
        raw = new_project("text", ["--preset=multi30k"], {}, ["extract"]) / "data/raw"
        for split, name in (("train", "train"), ("dev", "val"), ("test", "test_2016_flickr")):
            for code in ("en", "fr"):
                write_lines(text / f"{split}.{code}", read_lines(raw / f"{name}.{code}.gz"))
    return text


def news_text(data: Path | None) -> Path:
    years = {"train": range(2008, 2014), "dev": [2008], "test": [2013]}  # for timing only, so overlap is harmless
    for split, own in years.items():
        for code in ("en", "fr"):
            lines = [line for year in own for line in read_lines(find(data, f"newstest{year}.{code}"))]
            write_lines(WORK / "news" / f"{split}.{code}", lines if split == "train" else lines[:50])
    return WORK / "news"
