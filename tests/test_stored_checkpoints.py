"""Checkpoints of 0.3.0 resume: four steps from its step 20 give the weights of its step 24."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from nmtflow import Translator
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.settings import BucketSettings
from nmtflow.training.checkpoints import Checkpoints
from nmtflow.training.loop import train
from nmtflow.training.settings import TrainSettings
from nmtflow.training.translation import TranslationData, translation_job
from tests.helpers import fit, sides

STORED = Path(__file__).with_name("stored") / "format-2"
ATTEMPT = "steps-24-minutes-any"
FIRST, LAST = "step-000000020.safetensors", "step-000000024.safetensors"
SETTINGS = {"max_steps": 24, "precision": "fp32", "schedule": "inverse_sqrt", "checkpoint_every": 2}
SHAPE = {"size": 8, "feed_forward": 16, "dropout": 0.0}
TOLERANCE = 0.02  # of the distance that the weights move in the four steps


def train_muon(run_directory):
    fit(run_directory, model=SHAPE, finish=False, optimizer="muon", **SETTINGS)


def train_adamw(run_directory):
    options = {"average_decay": 0.9, "keep_best": True, "validate_every": 10}
    fit(run_directory, model=SHAPE, finish=False, optimizer="adamw", **SETTINGS, **options)


def train_adapter(run_directory):
    parent = Translator.load(STORED / "marian", "cpu")
    vocabulary = Translator.load(STORED / "marian-fine-tuned", "cpu").vocabulary
    pairs = 4 * [
        ("You do not show her at the market.", "Œuf Ł."),
        ("A sad friend does not find these lamps in the garden.", "Il ne l'apporte pas."),
    ]
    ids = vocabulary.encode(*sides(pairs))
    data = TranslationData(("en", "fr"), vocabulary, ids, make_buckets(*ids, BucketSettings(count=1)), sides(pairs))
    settings = TrainSettings(learning_rate=0.02, warmup_steps=2, device="cpu", **SETTINGS)
    checkpoints = Checkpoints(run_directory, settings)
    checkpoints.begin()
    train(translation_job(data, parent.config.model, settings, parent)[1], settings, checkpoints)


TRAINERS = {"muon": train_muon, "adamw": train_adamw, "adapter": train_adapter}


def get_relative_error(name, run_directory, prefix="model/"):
    paths = STORED / "checkpoints" / name / FIRST, STORED / "checkpoints" / name / LAST, run_directory / ATTEMPT / LAST
    checkpoints = list(map(safetensors.torch.load_file, paths))
    keys = sorted(key for key in checkpoints[0] if key.startswith(prefix))
    start, expected, actual = (torch.cat([tensors[key].flatten() for key in keys]) for tensors in checkpoints)
    return float((actual - expected).norm() / (expected - start).norm())


def copy_first_checkpoint(name, run_directory):
    (run_directory / ATTEMPT).mkdir()
    return Path(shutil.copy(STORED / "checkpoints" / name / FIRST, run_directory / ATTEMPT))


@pytest.mark.parametrize("name", TRAINERS)
def test_a_stored_checkpoint_resumes_with_its_optimizer_state(name, tmp_path, caplog):
    copy_first_checkpoint(name, tmp_path)
    with caplog.at_level("INFO", "nmtflow"):
        TRAINERS[name](tmp_path)
    assert FIRST in caplog.text
    assert get_relative_error(name, tmp_path) < TOLERANCE
    if name == "adamw":
        assert get_relative_error(name, tmp_path, "average/") < TOLERANCE


@pytest.mark.parametrize("name", TRAINERS)
def test_the_tolerance_detects_lost_optimizer_state(name, tmp_path):
    path = copy_first_checkpoint(name, tmp_path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(path.read_bytes())
    moments = [key for key, tensor in tensors.items() if key.startswith("optimizer.") and tensor.ndim == 2]
    first_moments = {key: torch.zeros_like(tensors[key]) for key in moments if not key.endswith("_sq")}
    safetensors.torch.save_file(tensors | first_moments, path, metadata)
    TRAINERS[name](tmp_path)
    assert get_relative_error(name, tmp_path) > 5 * TOLERANCE
