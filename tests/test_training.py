import itertools
import json
import math
import os
import signal
import sys
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from nmtflow.decoding.scoring import perplexity, sentence_scores
from nmtflow.errors import NmtflowError
from nmtflow.evaluation.scores import perplexities
from nmtflow.training.loss import Losses
from nmtflow.training.muon import Muon, orthogonalised
from nmtflow.training.optimizers import clip, learning_rate
from nmtflow.training.settings import LoopSettings
from tests.helpers import CHECKOUT, copying_data, fit, run


def weights(result):
    return torch.cat([weight.detach().flatten().cpu() for weight in result[0].model.parameters()])


def dev_perplexity(result):
    return result[1].history[-1]["dev_perplexity"]


def stopped_at(folder, step, number=signal.SIGTERM, **settings):
    def stop(current, _):
        if current == step - 1:
            os.kill(os.getpid(), number)

    with pytest.raises(KeyboardInterrupt):
        fit(folder, listeners=[stop], log_every=1, **settings)


def steps_run(folder, **settings):
    steps = []
    result = fit(folder, listeners=[lambda step, _: steps.append(step)], log_every=1, **settings)
    return steps, result


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        {"architecture": "transformer"},
        *({"architecture": "rnn", "cell": cell} for cell in ("gru", "lstm", "tanh", "irnn")),
        {"architecture": "rnn", "attention": "additive", "bidirectional": False, "layers": 3},
        {"architecture": "tutorial", "cell": "gru", "own_output_rate": 0.2},
    ],
    ids=lambda model: "-".join(map(str, model.values())),
)
def test_every_architecture_and_cell_learns(tmp_path, model):
    translator, _ = fit(tmp_path, model=model | {"dropout": 0}, max_steps=300, learning_rate=0.01)
    sources, references = copying_data().dev_text
    assert sum(map(str.__eq__, translator.translate(sources), references)) >= 85


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd", "learning_rate": 0.5, "schedule": "plateau", "average_decay": 0.9},
        {"optimizer": "momentum", "learning_rate": 0.2, "clip": "value"},
        {"optimizer": "nesterov", "learning_rate": 0.2, "schedule": "inverse_sqrt", "warmup_steps": 50},
        {"optimizer": "adagrad", "learning_rate": 0.05, "schedule": "constant"},
        {"optimizer": "rmsprop", "learning_rate": 0.005, "clip": "none"},
        {"optimizer": "adamw", "learning_rate": 0.005},
        {"optimizer": "muon", "softmax_samples": 10},
    ],
    ids=lambda settings: settings["optimizer"],
)
def test_every_optimiser_learns_and_resumes_exactly(tmp_path, settings):
    settings = settings | {"max_steps": 200, "weight_decay": 0, "validate_every": 20}
    straight = fit(tmp_path / "straight", **settings)
    stopped_at(tmp_path / "broken", 107, **settings)
    assert dev_perplexity(straight) < 2.5  # guessing gives about 7
    assert torch.equal(weights(fit(tmp_path / "broken", **settings)), weights(straight))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("architecture", ["transformer", "rnn", "tutorial"])
def test_a_stop_after_17_of_40_steps_changes_no_bit(tmp_path, architecture, number):
    settings = {"model": {"architecture": architecture, "dropout": 0.2}, "keep_best": True, "validate_every": 10}
    stopped_at(tmp_path / "broken", 17, number, **settings)
    steps, resumed = steps_run(tmp_path / "broken", **settings)
    assert steps == list(range(18, 41))
    assert torch.equal(weights(resumed), weights(fit(tmp_path / "straight", **settings)))


def test_a_damaged_checkpoint_is_skipped_aloud_and_a_newer_format_refused(tmp_path, caplog):
    stopped_at(tmp_path, 33, checkpoint_every=5)
    *_, whole, newest = saved = sorted(tmp_path.glob("*/step-*"))
    assert len(saved) == 4  # the last three, and the one before the decay
    newest.write_bytes(b"")
    steps, result = steps_run(tmp_path, finish=False)
    assert steps[0] == 31 and "damaged checkpoint" in caplog.text
    assert torch.equal(weights(result), weights(fit(tmp_path.with_name("other"))))
    safetensors.torch.save_file({}, whole.with_name("step-000000099.safetensors"), {"format_version": "99"})
    with pytest.raises(NmtflowError, match="newer nmtflow"):
        fit(tmp_path)


@pytest.mark.parametrize(("schedule", "first"), [("linear", 22), ("constant", 41)])
def test_a_raised_limit_extends_a_finished_run_to_what_a_straight_one_gives(tmp_path, schedule, first):
    settings = {"schedule": schedule, "decay_share": 0.5}
    fit(tmp_path / "run", **settings)
    steps, extended = steps_run(tmp_path / "run", max_steps=70, **settings)
    assert steps[0] == first
    assert torch.equal(weights(extended), weights(fit(tmp_path / "straight", max_steps=70, **settings)))
    assert steps_run(tmp_path / "run", max_steps=70, **settings)[0] == []
    assert steps_run(tmp_path / "run", max_steps=30, **settings)[0][0] == 1


def test_minutes_add_up_across_resumes_and_drive_the_schedule(tmp_path):
    settings = {"max_steps": None, "max_minutes": 0.04}
    stopped_at(tmp_path, 3, **settings)
    _, (_, progress) = steps_run(tmp_path, **settings)
    seconds = [entry["seconds"] for entry in progress.history]
    assert seconds == sorted(seconds) and seconds[-2] < 2.4 <= seconds[-1]
    assert progress.history[-1]["learning_rate"] < max(entry["learning_rate"] for entry in progress.history)


def test_a_nan_stops_with_its_step_and_keeps_the_last_good_checkpoint(tmp_path):
    def poisoned(job):
        steps = itertools.count()  # 0 is the dry run

        def loss(*arguments):
            factor = math.nan if next(steps) >= 13 else 1
            minimised, reported, _ = job.loss(*arguments)
            return Losses(minimised * factor, reported * factor)

        return replace(job, loss=loss)

    with pytest.raises(NmtflowError, match=r"NaN or infinite at step 13.*learning_rate"):
        fit(tmp_path, wrap=poisoned, checkpoint_every=5, schedule="constant")
    assert steps_run(tmp_path, schedule="constant")[0][0] == 11


def test_early_stopping_delivers_the_best_weights(tmp_path):
    seen = []

    def worsening(job):
        def validate(model, precision):
            seen.append(weights([type("Held", (), {"model": model})]))
            return {"dev_loss": abs(len(seen) - 2)}

        return replace(job, validate=validate)

    result = fit(tmp_path, wrap=worsening, validate_every=5, patience=3)
    assert result[1].step == 25 and torch.equal(weights(result), seen[1])


def test_the_best_model_can_be_chosen_by_chrf(tmp_path):
    _, progress = fit(tmp_path, best_by="chrf", keep_best=True, validate_every=10)
    assert progress.best == -max(entry.get("dev_chrf", 0) for entry in progress.history) < 0


def test_the_plateau_rule_decays_when_the_loss_passes_the_three_before(tmp_path):
    _, progress = fit(tmp_path, schedule="plateau", learning_rate=1e-6, validate_every=1, plateau_factor=0.5)
    losses, rates = ([entry[name] for entry in progress.history] for name in ("loss", "learning_rate"))
    decays = [later < rate for rate, later in itertools.pairwise(rates)]
    assert any(decays) and decays == [n >= 3 and losses[n] > max(losses[n - 3 : n]) for n in range(39)]


def test_schedules():
    def rates(schedule):
        settings = LoopSettings(schedule=schedule, learning_rate=1, warmup_steps=4, max_steps=100, decay_share=0.5)
        return [learning_rate(settings, step, 0, 0) for step in (0, 3, 15, 99)]

    assert rates("linear") == pytest.approx([0.25, 1, 1, 0.02])
    assert rates("inverse_sqrt") == pytest.approx([0.25, 1, 0.5, 0.2])


@pytest.mark.parametrize(("rule", "expected"), [("norm", [0.6, -0.8]), ("value", [1, -1]), ("none", [3, -4])])
def test_clipping(rule, expected):
    (weight := torch.nn.Parameter(torch.zeros(2))).grad = torch.tensor([3.0, -4.0])
    assert clip([weight], LoopSettings(clip=rule)) == 5
    assert weight.grad.tolist() == pytest.approx(expected)


def test_muon_follows_pytorchs():
    torch.manual_seed(0)
    ours, theirs = ([torch.ones(shape) for shape in [(16, 48), (48, 16), (16, 32)]] for _ in range(2))
    original = torch.optim.Muon(theirs, 0.1, 0.2, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for one, other in zip(ours, theirs, strict=True):
        one.grad = torch.randn_like(one)
        other.grad = one.grad.clone()
    for optimizer in (Muon(ours, 0.1, 0.2, torch.float32), original):
        optimizer.step()
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < 0.35 * (other - 0.98).norm()


@pytest.mark.parametrize("shape", [(64, 160), (480, 160), (512, 512), (1536, 512), (257, 600)])
def test_muon_evens_out_singular_values_whatever_the_scale_and_the_rows_lengths(shape):
    torch.manual_seed(0)
    rows, columns = shape
    dominant = 3 * torch.randn(rows, 1) * torch.randn(columns)
    matrix = (torch.randn(shape) + dominant) * 1e-5 * torch.rand(rows, 1).add(0.5)
    update, nothing = orthogonalised(torch.stack([matrix, torch.zeros(shape)]))
    before, after = (torch.linalg.svdvals(own[:128]) for own in (matrix, update))
    assert before[0] / before.median() > 25 and after[0] / after.median() < 4
    assert update.square().mean() == pytest.approx(1, rel=1e-3) and not nothing.any()


def test_perplexity_is_one_value_however_it_is_batched_or_trained(tmp_path):
    translator, progress = fit(tmp_path, softmax_samples=8, label_smoothing=0.3, precision="fp32")
    model, dev = translator.model, translator.vocabulary.encode(*copying_data().dev_text)
    tokens = sum(len(line.split()) + 1 for line in copying_data().dev_text[1])
    values = [perplexity(sentence_scores(model, *dev, size).sum(), tokens) for size in (1, 400)]
    reports = [perplexities(model, *dev, edges) for edges in ([(4, 5)], [(3, 4), (9, 9)])]
    values += [report["perplexity"] for report in reports]
    assert values == pytest.approx([progress.history[-1]["dev_perplexity"]] * 4, rel=1e-4)
    assert all(sum(bucket["tokens"] for bucket in report["buckets"]) == tokens for report in reports)


@pytest.mark.slow
def test_mixed_precision_ends_within_a_percent_of_plain_fp32(tmp_path, monkeypatch):
    settings = {"model": {"dropout": 0}, "max_steps": 300, "learning_rate": 0.01}
    mixed = fit(tmp_path / "mixed", precision="bf16", **settings)
    monkeypatch.setattr("nmtflow.ops.dispatch.KERNEL_ROWS", 10**9)
    assert dev_perplexity(mixed) == pytest.approx(dev_perplexity(fit(tmp_path, precision="fp32", **settings)), rel=0.01)


@pytest.mark.slow
def test_two_processes_make_the_update_of_one_on_the_joined_batch(tmp_path):
    import numpy as np

    from nmtflow.batching.batches import Batch
    from nmtflow.training.processes import torchrun_command
    from nmtflow.training.settings import TrainSettings

    def joined(job):
        def batch(number):
            halves = job.batch(2 * number), job.batch(2 * number + 1)
            widened = [[np.pad(ids, ((0, 0), (0, 9 - ids.shape[1]))) for ids in (h.source, h.target)] for h in halves]
            return Batch(*map(np.concatenate, zip(*widened, strict=True)))

        return replace(job, batch=batch)

    settings = {"model": {"dropout": 0}, "optimizer": "momentum", "precision": "fp32", "max_steps": 8}
    launcher = torchrun_command(TrainSettings(processes=2, device="cpu"))
    run(*launcher, "-m", "tests.trainer", tmp_path / "two", json.dumps(settings), cwd=CHECKOUT)
    expected = weights(fit(tmp_path / "one", wrap=joined, **settings))
    assert torch.allclose(torch.load(tmp_path / "two.pt"), expected, atol=1e-5)
    assert torch.allclose(weights(fit(tmp_path / "accumulated", accumulate=2, **settings)), expected, atol=1e-5)
    assert not torch.allclose(weights(fit(tmp_path / "half", **settings)), expected, atol=1e-3)


def test_the_core_imports_no_orchestration():
    code = (
        "import sys, nmtflow.cli, nmtflow.training.translation, nmtflow.vectors.train;"
        "print([name for name in ('dvc', 'prefect', 'mlflow') if name in sys.modules])"
    )
    assert run(sys.executable, "-c", code).stdout == "[]\n"
