"""The checks that run on the user's GPU, with planted faults."""

import pytest
import torch

from nmtflow import NmtflowError
from nmtflow.decoding.gpu_search import GpuSearch
from nmtflow.ops import private
from nmtflow.training import graphs
from nmtflow.training.loss import TokenLoss
from nmtflow.training.parity_check import enable_fast_paths, should_compile_kernels
from nmtflow.training.settings import LoopSettings
from tests.gpu.helpers import CPU, DEVICE, make_batches, plant_fault
from tests.gpu.test_kernels import KERNEL_OUTPUTS
from tests.gpu.test_training import create_trainer
from tests.test_models import random_model

[BATCH] = make_batches(1, sentence_count=2)
SEARCH_KERNELS = ["attend_to_cache", "select_top_k"]


def create_checked_trainer(shape=None, **settings):
    model = random_model({"layers": 1, "dropout": 0.3, "rotary": True} | (shape or {}))
    trainer = create_trainer(model, DEVICE, loss=TokenLoss(0.1, 10), **settings)
    enable_fast_paths(trainer, BATCH)
    return trainer


@pytest.fixture
def without_triton(monkeypatch):
    monkeypatch.setattr("nmtflow.training.parity_check.supports_triton", lambda device: False)


@pytest.fixture
def without_graphs(monkeypatch):
    monkeypatch.setattr("nmtflow.training.parity_check.GraphableModel", ())


@pytest.mark.parametrize("precision", ["fp32", "fp16", pytest.param("bf16", marks=pytest.mark.cuda)])
def test_correct_device_keeps_its_fast_paths(precision, caplog):
    trainer = create_checked_trainer(precision=precision, optimizer="muon")
    assert trainer.uses_triton and trainer.graphs and private.operator("lstm") and not caplog.text


def test_compile_setting_selects_the_fast_paths():
    trainer = create_checked_trainer(compile=False)
    assert not trainer.uses_triton and not trainer.graphs
    assert should_compile_kernels(LoopSettings()) and should_compile_kernels(LoopSettings(max_steps=9, compile=True))
    assert not should_compile_kernels(LoopSettings(max_steps=9))
    assert not should_compile_kernels(LoopSettings(max_steps=None, max_minutes=0.1))


@pytest.mark.usefixtures("without_graphs")
@pytest.mark.parametrize("kernel_name", [name for name in KERNEL_OUTPUTS if name not in SEARCH_KERNELS])
def test_faulty_training_kernel_is_disabled_in_one_line(monkeypatch, caplog, kernel_name):
    plant_fault(monkeypatch, kernel_name, KERNEL_OUTPUTS[kernel_name][0], lambda output: output[..., ::4].zero_())
    shape = {"architecture": "tutorial"} if "additive" in kernel_name else {}
    trainer = create_checked_trainer(shape, precision="fp16")
    [message] = caplog.messages
    assert message.startswith("Triton kernels failed their check (relative error of") and "\n" not in message
    assert not trainer.uses_triton and trainer.train_step([BATCH], BATCH.size, 0.01, 0).loss.isfinite()


@pytest.mark.usefixtures("without_graphs")
def test_faulty_dropout_mask_disables_the_kernels(monkeypatch, caplog):
    plant_fault(monkeypatch, "add_norm", "seed", lambda seed: seed.add_(1))  # the backward pass gets another mask
    assert not create_checked_trainer().uses_triton and "dropout mask of add_norm" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kernel_name", [None, *SEARCH_KERNELS])
def test_faulty_search_kernel_is_disabled(monkeypatch, caplog, kernel_name):
    if kernel_name:
        plant_fault(monkeypatch, kernel_name, KERNEL_OUTPUTS[kernel_name][0], lambda output: output[..., ::4].zero_())
    search = GpuSearch(random_model({"layers": 1, "heads": 1}).to(DEVICE).eval(), [0, 1, 3], [], torch.float16)
    assert search._search.uses_triton == (kernel_name is None)
    assert ("Triton kernels failed their check" in caplog.text) == bool(kernel_name)


@pytest.mark.usefixtures("without_graphs")
def test_missing_c_compiler_disables_the_kernels(monkeypatch, caplog):
    def fail_launch(*arguments, **constants):
        raise RuntimeError("Failed to find C compiler.\nPlease specify via CC.")

    monkeypatch.setattr("nmtflow.ops.cuda.launch", fail_launch)
    assert not create_checked_trainer().uses_triton
    assert caplog.messages == [
        "Triton kernels failed their check (RuntimeError: Failed to find C compiler.); continuing without them"
    ]


@pytest.mark.usefixtures("without_triton")
@pytest.mark.parametrize("stale_input", ["batch", "learning_rate"])
def test_graph_that_ignores_its_inputs_is_disabled(monkeypatch, caplog, stale_input):
    if stale_input == "batch":
        uploads, upload = iter([True, True]), graphs.upload_batch
        monkeypatch.setattr(graphs, "upload_batch", lambda *arguments: next(uploads, False) and upload(*arguments))
    else:
        monkeypatch.setattr(
            "nmtflow.training.trainer.Trainer._clip_and_step",
            lambda self: self._step_optimizers(1e-3) or self._learning_rate,
        )
    assert not create_checked_trainer().graphs and "CUDA graphs failed their check (relative error" in caplog.text


@pytest.mark.usefixtures("without_triton")
def test_graphs_are_disabled_if_only_training_mode_cannot_be_captured(monkeypatch, caplog):
    def read_labels(hidden, weight, labels, *arguments):
        return hidden.sum() * labels[0].item(), hidden[0]

    monkeypatch.setattr("nmtflow.training.loss.sampled_loss", read_labels)
    assert not create_checked_trainer().graphs and "CUDA graphs failed their check" in caplog.text


@pytest.mark.parametrize("fault", ["wrong", "raises"])
def test_faulty_fused_operator_is_disabled(monkeypatch, caplog, fault):
    def run_faulty_lstm(inputs, *arguments, lstm=torch.lstm, **options):
        if inputs.dtype == torch.float32:  # the reference
            return lstm(inputs, *arguments, **options)
        if fault == "raises":
            raise RuntimeError("CUDNN_STATUS_NOT_SUPPORTED")
        return lstm(-inputs, *arguments, **options)

    monkeypatch.setattr(torch, "lstm", run_faulty_lstm)
    trainer = create_checked_trainer({"architecture": "rnn"}, precision="bf16", compile=False)
    assert "fused operators failed their check" in caplog.text and not private.operator("lstm")
    assert trainer.train_step([BATCH], BATCH.size, 0.01, 0).loss.isfinite()


def test_training_stops_if_the_public_operators_disagree_too(monkeypatch):
    relu = torch.Tensor.relu
    monkeypatch.setattr(torch.Tensor, "relu", lambda rows: relu(rows if rows.dtype == torch.float32 else -rows))
    with pytest.raises(NmtflowError, match="does not compute what the CPU does"):
        create_checked_trainer(precision="bf16")


@pytest.mark.usefixtures("without_triton")
def test_check_changes_neither_the_weights_nor_the_random_state():
    model = random_model({"layers": 1})
    model.encoder[0].attention.out.data.zero_()
    trainer, state = create_trainer(model, DEVICE), torch.get_rng_state()
    enable_fast_paths(trainer, BATCH)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(torch.equal(one.to(CPU), other) for one, other in zip(trainer.weights, model.parameters(), strict=True))
