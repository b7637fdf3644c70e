"""The training step through the Triton kernels and CUDA graphs."""

import copy
import sys

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from nmtflow.batching.batches import Batch, BucketBatches, StreamBatches
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import BucketSettings
from nmtflow.models.language_model import RecurrentLanguageModel
from nmtflow.models.settings import LanguageModelSettings, ModelSettings
from nmtflow.models.transformer import Transformer
from nmtflow.training import graphs
from nmtflow.training.graphs import MIN_ROW_MULTIPLE
from nmtflow.training.loss import TokenLoss
from nmtflow.training.processes import ProcessGroup
from nmtflow.training.settings import LoopSettings
from nmtflow.training.trainer import Trainer
from tests.gpu.helpers import CPU, DEVICE, LaunchCounter, assert_close, make_batches
from tests.helpers import fit
from tests.test_models import each_shape, random_model
from tests.test_training import dev_perplexity, steps_run, stopped_at, weights

META = torch.device("meta")


def create_trainer(model, device, uses_triton=False, uses_graphs=False, loss=None, **settings):
    # On a CPU, clipping by norm reads the norm, which a graph cannot.
    settings = LoopSettings(**{"optimizer": "sgd", "precision": "fp32", "clip": "value"} | settings)
    trainer = Trainer(copy.deepcopy(model), loss or TokenLoss(0.1), settings, device, ProcessGroup())
    trainer.set_fast_paths(uses_triton, uses_graphs)
    return trainer


def run_steps(trainer, steps):
    """Returns each step's loss and gradient norm, and the change in the weights. The learning rate varies."""
    initial, metrics = parameters_to_vector(trainer.weights).detach(), []
    for step, batches in enumerate(steps):
        update = trainer.train_step(batches, sum(batch.size for batch in batches), 0.01 * (step + 1), step)
        metrics.append(torch.stack([update.loss, update.gradient_norm]))
    return *torch.stack(metrics).T, parameters_to_vector(trainer.weights).detach() - initial


@each_shape
def test_kernels_give_the_reference_loss_and_gradients(shape):
    model, batches = random_model(shape | {"layers": 1}), list(make_batches(1, sentence_count=3))
    results = []
    for trainer in (create_trainer(model, DEVICE, uses_triton=True), create_trainer(model, CPU)):
        loss, _ = trainer.compute_gradients(batches, 1.0)
        results.append([loss, *(weight.grad for weight in trainer.weights)])
    assert_close(*results, 1e-3)


@pytest.mark.cuda
@each_shape
@pytest.mark.parametrize("uses_triton", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.06), ("fp16", 0.02)])
def test_graphs_make_the_cpu_updates_in_each_precision(shape, uses_triton, precision, tolerance):
    model, steps = random_model(shape), [[batch] for batch in make_batches(3, sentence_count=35)]
    trainer = create_trainer(model, DEVICE, uses_triton, True, precision=precision, clip="norm")
    trainer.scaler = torch.amp.GradScaler(init_scale=64, enabled=precision == "fp16")
    assert_close(run_steps(trainer, steps), run_steps(create_trainer(model, CPU, clip="norm"), steps), tolerance)


@each_shape
def test_one_graph_serves_other_batches_with_accumulation(shape, monkeypatch):
    monkeypatch.setattr(graphs, "MIN_ROW_MULTIPLE", MIN_ROW_MULTIPLE)
    model, batches = random_model(shape | {"layers": 1}), list(make_batches(6, sentence_count=33))
    steps, graphed = [batches[:2], batches[2:4], batches[4:]], create_trainer(model, DEVICE, uses_graphs=True)
    assert_close(run_steps(graphed, steps), run_steps(create_trainer(model, CPU), steps), 1e-3)
    [(sentence_count, *_)] = graphed.graphs.passes
    assert sentence_count == 34  # one sentence is empty


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "nesterov", "adagrad", "rmsprop"])
def test_replayed_update_follows_the_learning_rate(optimizer):
    model, steps = random_model({"layers": 1}), [[batch] for batch in make_batches(4)]
    results = [
        run_steps(create_trainer(model, DEVICE, False, flag, optimizer=optimizer), steps) for flag in (True, False)
    ]
    assert_close(*results, 0.02)


def test_graph_carries_the_state_of_a_language_model():
    model = RecurrentLanguageModel(LanguageModelSettings(size=16, dropout=0), 37)
    batches = StreamBatches(np.random.default_rng(0).integers(4, 37, 60), rows=4, length=5, seed=1)
    steps = [[batches(index)] for index in range(5)]
    assert [batch.continues for [batch] in steps] == [False, True, True, False, True]
    graphed, eager = create_trainer(model, DEVICE, uses_graphs=True), create_trainer(model, CPU)
    assert_close([*run_steps(graphed, steps), graphed.carried], [*run_steps(eager, steps), eager.carried], 1e-4)


def test_each_replay_draws_its_dropout_masks_from_the_seed():
    trainer = create_trainer(random_model({"layers": 1, "dropout": 0.3}), DEVICE, True, True)
    batches, losses = list(make_batches(1, sentence_count=2)), []
    trainer.dry_run(batches[0])
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        losses.append(trainer.compute_gradients(batches, 1.0)[0].item())
    assert losses[0] == losses[2] != losses[1]


@pytest.mark.parametrize("uses_graphs", [False, True])
def test_batch_that_does_not_fit_is_split_with_the_same_update(uses_graphs, caplog):
    def compute_limited_loss(model, batch, *arguments):
        if len(batch.source if isinstance(batch, Batch) else batch.source.ids) > max_sentences:
            raise torch.OutOfMemoryError
        return TokenLoss(0.1)(model, batch, *arguments)

    max_sentences, model, steps = 2, random_model({"layers": 1}), [[batch] for batch in make_batches(2)]
    trainer = create_trainer(model, DEVICE, False, uses_graphs, compute_limited_loss)
    assert_close(run_steps(trainer, steps), run_steps(create_trainer(model, CPU), steps), 1e-3)
    assert trainer.split_count == 4 and "accumulating gradients over 4 parts" in caplog.text
    max_sentences = 0
    with pytest.raises(torch.OutOfMemoryError):
        create_trainer(model, DEVICE, False, uses_graphs, compute_limited_loss).dry_run(steps[0][0])


@pytest.mark.parametrize(("tokens", "sentences", "max_shapes"), [(25_000, None, 100), (1, 64, 200)])
def test_buckets_give_few_shapes_with_little_filler(tokens, sentences, max_shapes, monkeypatch):
    monkeypatch.setattr(graphs, "MIN_ROW_MULTIPLE", MIN_ROW_MULTIPLE)
    generator = np.random.default_rng(0)
    lengths = generator.gamma(2.5, 10, 100_000) + 3
    offsets = [np.cumsum([0, *(lengths * generator.uniform(0.9, 1.2, len(lengths))).astype(int)]) for _ in range(2)]
    sides = [Sequences(np.full(side[-1], 4, np.uint8), side) for side in offsets]
    batches = BucketBatches(*sides, make_buckets(*sides, BucketSettings(count=16)), tokens, sentences, 1)
    shapes = [graphs.round_up_shape(batches(index), computes_padding=bool(sentences)) for index in range(500)]
    assert len(set(shapes)) <= max_shapes
    token_count = sum(batches(index).size for index in range(500))
    assert token_count <= sum(shape[-1] for shape in shapes) <= (1.1 if sentences else 1.02) * token_count


@pytest.fixture
def launch_counter(monkeypatch):
    """On the meta device, where reading a value raises. A graph's kernels are counted at each replay."""
    counter = LaunchCounter()

    class UncapturedPool:
        def warm_up(self, function):
            pass

        def capture(self, function):
            return function

    def count_launch(*arguments, **constants):
        counter.count += 1

    monkeypatch.setattr("nmtflow.ops.cuda.launch", count_launch)
    monkeypatch.setattr("nmtflow.training.graphs.GraphPool", UncapturedPool)
    # PyTorch chooses its fused and multi-tensor operators by the device's type.
    for module in ("torch.optim.optimizer", "torch.utils._foreach_utils"):
        for kind in ("fused", "foreach"):
            monkeypatch.setattr(sys.modules[module], f"_get_{kind}_kernels_supported_devices", lambda: ["meta"])
    return counter


@pytest.mark.parametrize("rotary", [False, True])
def test_base_transformer_step_has_at_most_900_launches(launch_counter, rotary):
    with META:
        model = Transformer(ModelSettings(layers=6, size=512, heads=8, feed_forward=2048, rotary=rotary), None, 40_000)
    trainer = create_trainer(model, META, True, True, optimizer="muon", precision="bf16", clip="norm")
    batch = Batch(np.full((830, 30), 4), np.full((830, 31), 4))
    trainer.train_step([batch], batch.size, 1e-3, 0)
    launch_counter.count = 0
    with launch_counter:
        trainer.train_step([batch], batch.size, 1e-3, 1)
    print(launch_counter.count, "launches")
    assert 300 < launch_counter.count <= 900


@each_shape
@pytest.mark.parametrize(("is_fast", "samples"), [(False, None), (True, None), (True, 10)])
def test_no_step_reads_from_the_device(launch_counter, shape, is_fast, samples):
    model, loss = random_model(shape | {"dropout": 0.1}), TokenLoss(0.1, samples)
    trainer = create_trainer(model, META, is_fast, is_fast, loss, optimizer="muon", clip="norm", average_decay=0.9)
    with launch_counter:
        update = trainer.train_step(list(make_batches(2)), 50, 1e-3, 0)
    assert update.loss.is_meta and update.gradient_norm.is_meta


@pytest.mark.cuda
@each_shape
@pytest.mark.parametrize("is_fast", [False, True])
def test_no_step_waits_for_the_gpu(shape, is_fast):
    trainer = create_trainer(
        random_model(shape), DEVICE, is_fast, is_fast, optimizer="muon", precision="bf16", clip="norm"
    )
    try:
        for step, batch in enumerate(make_batches(4)):
            update = trainer.train_step([batch], batch.size, 0.001, step)
            torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert update.loss.isfinite() and update.gradient_norm.isfinite()


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("architecture", ["transformer", "rnn", "tutorial"])
def test_run_learns_on_every_fast_path(tmp_path, caplog, architecture, precision):
    settings = {"device": "cuda", "compile": True, "precision": precision, "max_steps": 300, "learning_rate": 0.01}
    assert dev_perplexity(fit(tmp_path, model={"architecture": architecture}, **settings)) < 2
    assert "failed their check" not in caplog.text


@pytest.mark.cuda
def test_resumed_run_equals_an_uninterrupted_one(tmp_path):
    settings = {"device": "cuda", "compile": True, "max_steps": 60, "average_decay": 0.9}
    stopped_at(tmp_path / "resumed", 30, **settings)
    assert torch.equal(weights(fit(tmp_path / "resumed", **settings)), weights(fit(tmp_path / "whole", **settings)))


@pytest.mark.cuda
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_run_resumes_on_another_device(tmp_path, devices):
    stopped_at(tmp_path, 100, device=devices[0], max_steps=200, compile=True)
    steps, result = steps_run(tmp_path, device=devices[1], max_steps=200, compile=True)
    assert steps[0] == 101 and dev_perplexity(result) < 2.5
