"""What a release stored must open in every later one. The files in `stored/` are never written again."""

import shutil
from pathlib import Path

import pytest

from nmtflow import LanguageModel, Translator
from nmtflow.files import read_json
from tests.helpers import fit

STORED = Path(__file__).with_name("stored") / "format-1"
SCORES = read_json(STORED / "scores.json")
FORMAT_2 = STORED.with_name("format-2")


@pytest.mark.parametrize("architecture", ["transformer", "rnn", "tutorial"])
def test_a_stored_translator_gives_its_score(architecture):
    scores = Translator.load(STORED / architecture).score(["a b c"], ["A B C"])
    assert scores == pytest.approx(SCORES[architecture], abs=1e-4)


def test_a_stored_language_model_gives_its_score():
    assert LanguageModel.load(STORED / "lm").score(["a b c"]) == pytest.approx(SCORES["lm"], abs=1e-4)


def test_a_stored_checkpoint_resumes(tmp_path):
    steps, shape = [], {"size": 8, "feed_forward": 8}
    run = shutil.copytree(STORED / "checkpoints", tmp_path / "run")
    _, progress = fit(run, model=shape, listeners=[lambda step, _: steps.append(step)], log_every=1, precision="fp32")
    assert steps[0] == 31 and progress.history[-1]["dev_loss"] == pytest.approx(SCORES["resumed"], rel=0.01)


@pytest.mark.parametrize(("name", "expected"), read_json(FORMAT_2 / "scores.json").items())
def test_a_model_of_format_2_gives_its_scores(name, expected):
    sources = ["He does not bring him.", "She likes a heavy plate at the station."]
    scores = Translator.load(FORMAT_2 / name, "cpu", "fp32").score(sources, ["Il ne l'apporte pas.", "Œuf Ł."])
    assert scores == pytest.approx(expected, rel=1e-4)
