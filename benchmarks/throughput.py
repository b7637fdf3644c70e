"""Real target tokens a second in the last three of six reports: Eole against the `train` stage, with tracking on."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.eole_peer import Eole
from benchmarks.measure import WORK, measure, spread
from benchmarks.projects import SAME_AS_EOLE, SAME_RNN, fresh_training, multi30k_text, new_project, news_text
from nmtflow.files import read_json

WIDE = {"vocab.size": 40000, "model.size": 512, "model.heads": 8, "model.feed_forward": 2048}


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    text = multi30k_text()
    yield "transformer", _compare(Eole(text, WORK / "eole", "transformer"), {}, 60, runs)
    yield "default optimiser", _compare(Eole(text, WORK / "eole", "transformer"), {"train.optimizer": "muon"}, 60, runs)
    yield "rnn", _compare(Eole(text, WORK / "eole", "rnn"), SAME_RNN, 60, runs)
    for label, changes in (("gru", {}), ("tutorial", {"model.architecture": "tutorial"})):
        yield label, _compare(Eole(text, WORK / "eole", "rnn"), SAME_RNN | {"model.cell": "gru"} | changes, 60, 1)
    yield (
        "fp32",
        _compare(Eole(text, WORK / "eole", "transformer", precision="fp32"), {"train.precision": "fp32"}, 18, 1),
    )
    if data:
        yield "news", _compare(Eole(news_text(data), WORK / "eole-news", "transformer", 40000, 512), WIDE, 8, 1)


def _compare(peer: Eole, settings: dict[str, Any], steps: int, runs: int) -> dict[str, Any]:
    every = max(2, steps // 6)
    limits = {"train.max_steps": 2 * steps, "train.log_every": 2 * every, "word2vec.epochs": 1}
    options = ["--preset=multi30k-quick", *(f"--{split}={peer.text / split}" for split in ("train", "dev", "test"))]
    project = new_project("throughput", options, SAME_AS_EOLE | settings | limits, ["bucket", "word2vec"])
    ours, theirs = [], []
    for _ in range(runs):
        their_run = peer.train(steps, report_every=every)
        our_run = measure(fresh_training(project), project)
        theirs.append(their_run["tokens_per_second"])
        ours.append(
            round(
                statistics.median(row["tokens_per_second"] for row in read_json(project / "reports/history.json")[-3:])
            )
        )
    report = read_json(project / "reports/train.json")
    return {
        "nmtflow": spread(ours),
        "eole": spread(theirs),
        "ratio": round(statistics.median(ours) / statistics.median(theirs), 2),
        "peak_mb": {"nmtflow": our_run.peak_mb, "eole": their_run["peak_mb"]},
        "parameters": report["parameters"],
        "seconds_outside_steps": round(our_run.seconds - report["seconds"], 1),
    }
