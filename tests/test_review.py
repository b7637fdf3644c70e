"""The risk of a translation, and what MLflow says of a run."""

import subprocess
import sys

import pytest

from nmtflow import Translator
from nmtflow.errors import NmtflowError
from nmtflow.tracking.notes import DESCRIPTION, KILLED
from nmtflow.tracking.run import Run
from tests.helpers import mlflow_client, mlflow_runs, pairs_of, run, sides

SOURCES, REFERENCES = sides(pairs_of("test")[:40])


def test_a_wrong_translation_is_riskier_and_any_line_has_a_risk(phrasebook_model):
    translator = Translator.load(phrasebook_model())
    right, wrong = (translator.risk(SOURCES, own) for own in (REFERENCES, REFERENCES[::-1]))
    assert sum(map(float.__lt__, right, wrong)) >= 38
    odd = translator.risk(["", "12", "word " * 3000, "字" * 3000], ["", "12", "", "字" * 3000])
    assert odd[:2] == [0, 0] and all(0 <= risk <= 1 for risk in odd) and translator.risk([], []) == []
    printed = run("nmtflow", "translate", "--risk", "--model", phrasebook_model(), stdin=SOURCES[0] + "\n\n").stdout
    [text] = translator.translate(SOURCES[:1])
    (risk, translation), blank = (line.split("\t") for line in printed.splitlines())
    assert float(risk) == pytest.approx(translator.risk(SOURCES[:1], [text])[0], abs=0.006)
    assert translation == text and blank == ["0.00", ""]


def test_a_run_says_why_it_failed_and_a_killed_one_does_not_stay_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    killed = "import os; from nmtflow.tracking.run import Run; Run('killed'); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -9
    with Run("alive"):
        with pytest.raises(NmtflowError), Run("failed"):
            raise NmtflowError("no ![such](file) <b>")
        runs = {own.info.run_name: own for own in mlflow_runs(mlflow_client(tmp_path))}
    assert {name: own.info.status for name, own in runs.items()} == {
        "killed": "KILLED",
        "alive": "RUNNING",
        "failed": "FAILED",
    }
    assert runs["killed"].data.tags[DESCRIPTION] == KILLED
    assert runs["failed"].data.tags[DESCRIPTION] == r"Failed: no !\[such\](file) \<b\>"
