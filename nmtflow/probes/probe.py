"""A probe as a job for the training loop, and what it shows afterwards."""

from dataclasses import replace
from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nmtflow.hardware import to_device
from nmtflow.models.cells import stack
from nmtflow.models.decoder import Model
from nmtflow.models.settings import Cell, RecurrentSettings
from nmtflow.probes.settings import ProbeEntry
from nmtflow.probes.tasks import TASKS, Examples
from nmtflow.training.loop import Job
from nmtflow.training.loss import Losses

TRAIN, DEV, TEST = range(3)
HELD_OUT_EXAMPLES = 1000


class Regressor(Model):
    def __init__(self, settings: RecurrentSettings, inputs: int, truncation: int | None) -> None:
        super().__init__()
        self.dropout = settings.dropout
        self.truncation = truncation
        self.layers = stack(settings.cell, inputs, settings.size, settings.layers)
        self.readout = nn.Parameter(torch.randn(settings.size) / settings.size)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, rows: Tensor) -> Tensor:
        """[T, B, I] -> [T, B]. Truncation counts back from the end, so the last output has its full span."""
        span = self.truncation or len(rows)
        cuts = sorted(range(len(rows) - span, 0, -span))
        for depth, layer in enumerate(self.layers):
            rows = functional.dropout(rows, self.dropout, self.training and depth > 0)
            outputs = []
            state = None
            for chunk in rows.tensor_split(cuts):
                output, state = layer(chunk, None if state is None else state.detach())
                outputs.append(output)
            rows = torch.cat(outputs)
        return rows.float() @ self.readout + self.bias

    def predict(self, examples: Examples, precision: torch.dtype = torch.float32) -> Tensor:
        inputs = to_device(examples.inputs, self.device).to(precision)
        return self(inputs)[-len(examples.targets) :]


def examples_of(entry: ProbeEntry, split: int, number: int = 0) -> Examples:
    """Held-out examples are the same whatever the seed."""
    seed, count = (entry.training.seed, entry.batch_size) if split == TRAIN else (0, HELD_OUT_EXAMPLES)
    return TASKS[entry.task](np.random.default_rng([split, seed, number]), entry.length, count)


def squared_error(model: Regressor, examples: Examples, precision: torch.dtype, carried: Tensor | None) -> Losses:
    targets = to_device(examples.targets, model.device).float()
    error = (model.predict(examples, precision) - targets).square().sum()
    return Losses(error, error)


def baseline(examples: Examples) -> float:
    """The error of ignoring the input and giving each step's mean."""
    return float(examples.targets.var(1).mean())


def probe_job(entry: ProbeEntry) -> Job:
    dev = examples_of(entry, DEV)
    return Job(
        lambda: Regressor(entry.model, dev.inputs.shape[2], entry.truncation),
        lambda number: examples_of(entry, TRAIN, number),
        squared_error,
        lambda model, precision: {"dev_loss": squared_error(model, dev, precision, None).reported.item() / dev.size},
    )


def gradient_flow(settings: RecurrentSettings, length: int) -> dict[str, np.ndarray]:
    """For each untrained cell: the norm of the last output's gradient to the input 0, 1, 2... steps back."""
    flows = {}
    for cell in get_args(Cell):
        torch.manual_seed(0)
        inputs = torch.rand(length, 32, 2, requires_grad=True)
        Regressor(replace(settings, cell=cell), 2, None).eval()(inputs)[-1].sum().backward()
        assert inputs.grad is not None
        flows[cell] = inputs.grad.double().norm(dim=2).mean(1).flip(0).numpy()
    return flows
