"""Target tokens a second with the default optimiser and with AdamW, in turn, on generated sentences."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import spread
from nmtflow.batching.batches import batch_of
from nmtflow.batching.sequences import Sequences
from nmtflow.hardware import keep_freed_memory
from nmtflow.models.settings import ModelSettings
from nmtflow.models.transformer import Transformer
from nmtflow.training.loss import TokenLoss
from nmtflow.training.processes import ProcessGroup
from nmtflow.training.settings import LoopSettings
from nmtflow.training.trainer import Trainer

CPU = torch.device("cpu")
SHAPES = {
    "base": (ModelSettings(layers=6, size=512, heads=8, feed_forward=2048), 32_000),
    "beside Eole": (ModelSettings(layers=3, size=256, heads=4, feed_forward=1024), 8000),
}


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    keep_freed_memory()
    random = np.random.default_rng(0)
    for label, (shape, pieces) in SHAPES.items():
        sides = [Sequences.of(random.integers(4, pieces, (64, 31)).tolist()) for _ in range(2)]
        batch = batch_of(sides[0], sides[1], np.arange(64))
        trainers = {
            name: Trainer(Transformer(shape, None, pieces), TokenLoss(0.1), settings, CPU, ProcessGroup(CPU))
            for name, settings in (("muon", LoopSettings()), ("adamw", LoopSettings(optimizer="adamw")))
        }
        speeds: dict[str, list[int]] = {name: [] for name in trainers}
        for step in range(2 + 2 * runs):
            for name, trainer in trainers.items():
                start = time.perf_counter()
                trainer.train_step([batch], batch.size, 1e-4, step)
                speeds[name].append(round(batch.size / (time.perf_counter() - start)))
        muon, adamw = (own[2:] for own in speeds.values())
        share = round(statistics.median(muon) / statistics.median(adamw), 3)
        yield label, {"muon": spread(muon), "adamw": spread(adamw), "share": share}


if __name__ == "__main__":
    for row in run(None, 3):
        print(*row, flush=True)
