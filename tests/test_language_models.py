"""Language models and probes."""

import os
import signal

import numpy as np
import pytest
import torch

from nmtflow import LanguageModel
from nmtflow.batching.sequences import Sequences
from nmtflow.decoding.scoring import sentence_scores, stream_score
from nmtflow.files import write_lines
from nmtflow.models.language_model import RecurrentLanguageModel
from nmtflow.models.settings import LanguageModelSettings, RecurrentSettings
from nmtflow.models.store import LanguageModelConfig
from nmtflow.probes.probe import TEST, Regressor, baseline, examples_of, gradient_flow, probe_job
from nmtflow.probes.settings import ProbeEntry
from nmtflow.project.params import preset_values
from nmtflow.settings import merged, parse
from nmtflow.tokens import EOS
from nmtflow.training.checkpoints import Checkpoints
from nmtflow.training.language_modelling import evaluate_text, language_model_job
from nmtflow.training.loop import train
from nmtflow.training.settings import LanguageModelEntry
from nmtflow.vocab.tokenizers import Vocabulary
from tests.helpers import pairs_of, sides, tokenizer_for

LINES = sides(pairs_of("train")[:2000])[0]
TOKENIZER = tokenizer_for(LINES, kind="word")
IDS = Sequences.of(list(map(TOKENIZER.encode, LINES)))


def run_job(folder, job, settings, listeners=()):
    (checkpoints := Checkpoints(folder, settings)).begin()
    return train(job, settings, checkpoints, listeners)


def language_model(folder, stream=True, listeners=()):
    values = dict.fromkeys(("train", "dev", "test"), "") | {"stream": stream, "truncation": 16}
    training = {"max_steps": 150, "batch_tokens": 256, "learning_rate": 0.02, "log_every": 1, "validate_every": 50}
    model = {"size": 48, "weight_dropout": 0.1, "word_dropout": 0.05}
    entry = parse(LanguageModelEntry, values | {"model": model, "training": training})
    vocabulary = Vocabulary(TOKENIZER, TOKENIZER)
    trained = run_job(folder, language_model_job(entry, vocabulary, IDS, IDS), entry.training, listeners)
    return LanguageModel(LanguageModelConfig(model=entry.model), vocabulary, trained.model)


@pytest.mark.parametrize("cell", ["gru", "lstm", "tanh", "irnn"])
@torch.no_grad()
def test_probabilities_sum_to_one_and_carried_state_gives_one_long_pass(cell):
    model = RecurrentLanguageModel(LanguageModelSettings(cell=cell, size=8, tied=cell != "gru"), 9).eval()
    context = [4, 5, 6]
    chances = [np.exp(stream_score(model, np.array([*context, token]), EOS)) for token in range(1, 9)]
    log_probabilities, _ = model.step(model.start(np.array([[EOS, 4, 5]])), np.array([0]), np.array([6]))
    unscored = log_probabilities[0, 0].exp().item()  # PAD, which is never a label
    assert sum(chances) / np.exp(stream_score(model, np.array(context), EOS)) + unscored == pytest.approx(1, abs=1e-5)
    ids = np.append(np.random.default_rng(0).integers(4, 9, 50), EOS)
    whole = sentence_scores(model, None, Sequences.of([ids[:-1]]))[0]
    assert stream_score(model, ids, EOS, chunk=7) == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize("stream", [True, False])
def test_a_language_model_learns_scores_and_samples(tmp_path, stream):
    model = language_model(tmp_path, stream)
    good, bad = model.score(["We find the red car.", "Car red the find we."])
    assert good > bad + 10
    assert [token for token, _ in model.score_tokens(["We zzz."])[0]] == ["We", "_UNK", ".", "</s>"]
    samples = model.sample("We zzz", 20, temperature=0.5, seed=3)
    assert samples == model.sample("We zzz", 20, temperature=0.5, seed=3) != model.sample("We zzz", 20, seed=4)
    assert all(line.startswith("We zzz") and len(line) < 150 for line in samples)
    write_lines(tmp_path / "text", LINES)
    report = evaluate_text(model.model, IDS, tmp_path / "text", stream)
    bits = report["tokens"] * np.log2(report["perplexity"]) / (tmp_path / "text").stat().st_size
    assert report["perplexity"] < 15 and report["bits_per_character"] == pytest.approx(bits, rel=1e-3)


def test_a_stream_resumes_exactly_with_its_carried_state(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        language_model(
            tmp_path / "broken", listeners=[lambda step, _: step == 49 and os.kill(os.getpid(), signal.SIGINT)]
        )
    resumed, straight = (language_model(tmp_path / name).model.target_table for name in ("broken", "straight"))
    assert torch.equal(resumed, straight)


@pytest.mark.parametrize("task", ["regression", "countdown", "adding", "running_sum", "reverse"])
def test_each_probe_beats_its_baseline(tmp_path, task):
    brief = {"length": 4, "model": {"size": 32}, "training": {"max_steps": 500, "learning_rate": 0.02}}
    entry = parse(ProbeEntry, merged(preset_values("probes")["probes"][task], brief))
    loss = run_job(tmp_path, probe_job(entry), entry.training).progress.history[-1]["dev_loss"]
    assert loss < 0.1 * baseline(examples_of(entry, TEST))


def test_the_adding_problems_baseline_is_a_sixth():
    assert baseline(examples_of(ProbeEntry(task="adding", length=150), TEST)) == pytest.approx(1 / 6, rel=0.1)


def test_truncation_cuts_the_gradient_but_not_the_state():
    model, inputs = Regressor(RecurrentSettings(size=8, dropout=0), 1, 4), torch.rand(10, 1, 1, requires_grad=True)
    (outputs := model(inputs))[-1].sum().backward()
    assert (inputs.grad.flatten() != 0).tolist() == [False] * 6 + [True] * 4
    model.truncation = None
    assert torch.allclose(model(inputs), outputs, atol=1e-6)


def test_gradients_vanish_through_tanh_but_not_through_the_identity():
    flows = gradient_flow(RecurrentSettings(layers=1, size=64), 50)
    assert flows["tanh"][49] < 1e-6 * flows["tanh"][0] and flows["irnn"][49] > 0.1 * flows["irnn"][0]
