"""The model that MLflow loads and serves."""

import mlflow.pyfunc
import pytest
from mlflow.exceptions import MlflowException

from nmtflow import Translator
from nmtflow.serving.limits import MAX_CHARACTERS, MAX_TEXTS
from nmtflow.tracking.mlmodel import save_pyfunc
from tests.test_serving import BACKWARDS

LINES = BACKWARDS[:20]


@pytest.fixture(scope="module")
def saved(phrasebook_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pyfunc")
    save_pyfunc(phrasebook_model(), folder)
    return folder


@pytest.fixture(scope="module")
def pyfunc(saved):
    return mlflow.pyfunc.load_model(str(saved))


def test_params_steer_the_search(pyfunc, phrasebook_model):
    translator = Translator.load(phrasebook_model())
    usual = translator.translate(LINES)
    assert pyfunc.predict(LINES) == usual
    assert pyfunc.predict(LINES, {"beam": 1}) == translator.translate(LINES, beam=1) != usual
    wordy = translator.translate(LINES, length_penalty=9, margin=None)
    assert pyfunc.predict(LINES, {"length_penalty": 9, "margin": 0}) == wordy != usual


@pytest.mark.parametrize(
    ("lines", "params", "cause"),
    [
        (LINES, {"beam_size": 1}, "unknown params beam_size; choose from beam"),
        (LINES, {"beam": 0}, "beam: Input should be greater"),
        (LINES, {"beam": "wide"}, "Invalid parameters"),
        (LINES, {"beam": 1000}, "the limit is 21"),
        (["a" * MAX_CHARACTERS, "a"], None, "the limit is 500,000"),
        ([""] * (MAX_TEXTS + 1), None, "the limit is 10,000"),
    ],
)
def test_what_cannot_be_honoured_is_refused(pyfunc, lines, params, cause):
    with pytest.raises(MlflowException, match=cause) as refusal:
        pyfunc.predict(lines, params)
    assert refusal.value.get_http_status_code() == 400


def test_the_requirements_name_what_translating_needs_and_no_pipeline(saved):
    names = {line.partition("==")[0] for line in (saved / "requirements.txt").read_text().splitlines()}
    assert {"torch", "sentencepiece", "sentencex"} <= names
    assert not names & {"dvc", "prefect", "pytest"}
