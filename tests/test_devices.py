"""Half precision and unsuitable devices, shown on a CPU."""

import itertools
import math
from dataclasses import replace

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from nmtflow import NmtflowError
from nmtflow.hardware import pick_device
from nmtflow.training.loss import TokenLoss
from nmtflow.training.processes import ProcessGroup, torchrun_command
from nmtflow.training.settings import LoopSettings, TrainSettings
from nmtflow.training.trainer import Trainer
from tests.gpu.helpers import CPU, make_batches
from tests.helpers import fit
from tests.test_models import random_model


def fp16_trainer(optimizer):
    settings = LoopSettings(optimizer=optimizer, precision="fp16")
    trainer = Trainer(random_model({"layers": 1}), TokenLoss(), settings, CPU, ProcessGroup(CPU))
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=64)
    return trainer


def update(trainer, overflow=None):
    """`overflow` becomes the gradient of one hidden matrix."""
    matrix = trainer.model.encoder[0].feed_forward.widen
    [batch] = make_batches(1)
    with matrix.register_hook(lambda gradient: gradient if overflow is None else torch.full_like(gradient, overflow)):
        return trainer.train_step([batch], batch.size, 0.01, 0)


@pytest.mark.parametrize("overflow", [math.inf, math.nan])
def test_no_optimiser_steps_when_one_gradient_overflows_in_fp16(overflow):
    trainer = fp16_trainer("muon")
    before = parameters_to_vector(trainer.weights)
    assert update(trainer, overflow).skipped
    assert torch.equal(parameters_to_vector(trainer.weights), before)
    assert trainer.scaler.get_scale() == 32
    assert not update(trainer).skipped
    assert not torch.equal(parameters_to_vector(trainer.weights), before)


@pytest.mark.parametrize("optimizer", ["momentum", "nesterov"])
def test_a_first_step_that_overflows_leaves_no_momentum_behind(optimizer):
    trainer, reference = fp16_trainer(optimizer), fp16_trainer(optimizer)
    update(trainer, math.inf)
    assert not any(trainer.optimizers[0].state.values())
    update(trainer)
    update(reference)
    assert torch.allclose(parameters_to_vector(trainer.weights), parameters_to_vector(reference.weights), atol=1e-5)


def overflowing(steps):
    def wrap(job):
        numbers = itertools.count()  # 0 is the dry run

        def loss(*arguments):
            losses = job.loss(*arguments)
            return losses._replace(minimised=losses.minimised * math.inf) if next(numbers) in steps else losses

        return replace(job, loss=loss)

    return wrap


def test_a_skipped_step_reports_no_gradient_norm(tmp_path):
    _, progress = fit(tmp_path, wrap=overflowing([9]), precision="fp16", max_steps=10, log_every=1)
    assert "gradient_norm" not in progress.history[8]
    assert progress.history[9]["gradient_norm"] > 0


def test_gradients_that_overflow_at_any_scale_are_divergence(tmp_path):
    with pytest.raises(NmtflowError, match="gradient became NaN"):
        fit(tmp_path, wrap=overflowing(range(99)), precision="fp16")


@pytest.fixture
def one_card(monkeypatch):
    ones = torch.ones
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda size, device: ones(size))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)


@pytest.mark.usefixtures("one_card")
@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_a_card_that_pytorch_has_no_kernels_for_gives_one_line(monkeypatch, name):
    def fail(size, device):
        raise torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device\nMore.")

    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(NmtflowError, match=r"\A[^\n]*no kernel image[^\n]*set the device to cpu\Z"):
        pick_device(name)
    assert pick_device("cpu") == CPU


@pytest.mark.usefixtures("one_card")
def test_more_processes_than_cards_give_one_line():
    with pytest.raises(NmtflowError, match=r"set train\.processes to 1"):
        torchrun_command(TrainSettings(processes=2))
    assert torchrun_command(TrainSettings(processes=2, device="cpu"))


@pytest.mark.usefixtures("one_card")
def test_recurrences_on_a_gpu_use_true_fp32():
    assert torch.backends.cudnn.rnn.fp32_precision == "tf32"
    pick_device("cuda")
    assert torch.backends.cudnn.rnn.fp32_precision != "tf32"
