"""Penn Treebank and Shakespeare through the `lm` stage, and a plain fp32 `nn.LSTM` loop of the same size."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.measure import WORK, find, measure, spread
from benchmarks.projects import new_project
from nmtflow import LanguageModel
from nmtflow.corpus.lines import read_lines
from nmtflow.files import read_json, write_lines

PTB = {
    "vocab": "{kind: word, size: 10003, split_punctuation: false}",
    "model": "{layers: 1, size: 384, dropout: 0.3, word_dropout: 0.05, weight_dropout: 0.15}",
    "training": "{max_steps: 4000, batch_tokens: 2240, learning_rate: 0.005, weight_decay: 0.1}",
}
SHAKESPEARE = {
    "vocab": "{kind: char, size: 400}",
    "truncation": 64,
    "model": "{layers: 1, size: 384, dropout: 0.1, weight_dropout: 0.1}",
    "training": "{max_steps: 3200, batch_tokens: 4096, learning_rate: 0.006, weight_decay: 0.1}",
}


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    report, model = _train("ptb", [find(data, f"ptb.{split}.txt.gz") for split in ("train", "valid", "test")], PTB)
    yield "ptb", report
    yield "sell or cell", model.score([f"i want to {word} my phone" for word in ("sell", "cell")])
    shape = model.config.model
    yield "plain nn.LSTM, tokens a second", spread(_plain_speed(shape.size, shape.layers) for _ in range(runs))
    yield "shakespeare", shakespeare(data)


def shakespeare(data: Path | None) -> dict[str, Any]:
    lines = read_lines(find(data, "shakespeare.txt.gz"))
    cuts = [0, len(lines) * 87 // 100, len(lines) * 9 // 10, len(lines)]
    texts = [WORK / f"shakespeare.{split}" for split in ("train", "dev", "test")]
    for text, start, end in zip(texts, cuts, cuts[1:], strict=False):
        write_lines(text, lines[start:end])
    report, model = _train("shakespeare", texts, SHAKESPEARE)
    return report | {"samples": model.sample("ROMEO:\n", 4, temperature=0.7)}


def _train(name: str, texts: list[Path], settings: dict[str, Any]) -> tuple[dict[str, Any], LanguageModel]:
    options = [f"--{split}={text}" for split, text in zip(("train", "dev", "test"), texts, strict=True)]
    project = new_project(
        name, ["--preset=language-model", *options], {f"language_models.text.{k}": v for k, v in settings.items()}
    )
    whole = measure(["dvc", "repro", "lm@text"], project)
    report = read_json(project / "reports/lm/text.json") | {"seconds": whole.seconds, "peak_mb": whole.peak_mb}
    return report, LanguageModel.load(project / "models/lm/text")


def _plain_speed(size: int, layers: int, rows: int = 64, length: int = 35, steps: int = 12) -> int:
    table, lstm = nn.Embedding(10003, size), nn.LSTM(size, size, layers)
    weights = [*table.parameters(), *lstm.parameters()]
    optimizer, ids, state = torch.optim.AdamW(weights, fused=True), torch.randint(10003, (length + 1, rows)), None
    for step in range(-2, steps):
        if step == 0:
            start = time.perf_counter()
        outputs, state = lstm(nn.functional.dropout(table(ids[:-1])), state and tuple(part.detach() for part in state))
        logits = nn.functional.dropout(outputs).flatten(0, 1) @ table.weight.T
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, ids[1:].flatten()).backward()
        nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
    return round(steps * rows * length / (time.perf_counter() - start))
