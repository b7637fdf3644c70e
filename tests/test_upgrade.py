"""Projects that version 0.2.0 stored, under today's nmtflow."""

import re
import shutil

import pytest

from nmtflow import Translator
from nmtflow.decoding.scoring import sentence_scores
from nmtflow.files import read_json
from nmtflow.pipelines.upgrade import upgrade_project
from nmtflow.settings import load_yaml
from tests.helpers import newest_step, pairs_of, refusal, repro, run, states, write_pairs
from tests.stored_projects import read_expected, read_model_files, unpack_project

STEPS = 200
OWN_STAGE = """\
  # Counts the lines.
  count:
    cmd: wc -l < data/clean/train.en > count.txt
    deps: [data/clean]
    outs: [count.txt]

"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.slow
def test_a_finished_project_trains_nothing_and_translates_as_before(tmp_path):
    project = unpack_project("0.2", "finished", tmp_path / "p")
    edit(project / "dvc.yaml", "  lm:\n", f"{OWN_STAGE}  lm:\n")
    edit(project / "dvc.yaml", "cmd: nmtflow stage train", "cmd: nice nmtflow stage train")
    edit(project / "params.yaml", "  max_steps:", "  # Enough for us.\n  max_steps:")
    expected, before = read_expected("0.2"), read_model_files(project)

    told = [
        line for line in run("dvc", "repro", cwd=project, code=255).stderr.splitlines() if "nmtflow upgrade" in line
    ]
    assert len(told) == 1 and "nmtflow upgrade" in refusal("nmtflow", "prune", "--yes", cwd=project)
    assert "BLEU" in run("nmtflow", "report", cwd=project).stdout
    said = run("nmtflow", "upgrade", cwd=project).stdout
    assert said.count("the finished model is kept") == 3 and "nmtflow retrain &&" in said
    graph = (project / "dvc.yaml").read_text()
    assert OWN_STAGE.strip() in graph and "nice nmtflow" in graph and "publish" in load_yaml(graph, "")["stages"]
    assert "# Enough for us." in (project / "params.yaml").read_text()
    assert "up to date" in run("nmtflow", "upgrade", cwd=project).stdout
    assert states(project)["train"].startswith("kept: other code")

    run("nmtflow", "prune", "--yes", cwd=project)
    assert "Trained" not in run("dvc", "repro", cwd=project).stderr
    assert read_model_files(project).items() >= before.items() and (project / "count.txt").exists()
    assert repro(project) == ["configure"] and "nmtflow retrain" in states(project)["train"]
    translator = Translator.load(project / "models/translator", "cpu", raw=True, precision="fp32")
    raw = sentence_scores(translator.model, *translator.vocabulary.encode(expected["sources"], expected["references"]))
    assert raw.tolist() == pytest.approx(expected["scores"], abs=2e-3)
    assert translator.translate(expected["sources"]) == expected["translations"]

    edit(project / "params.yaml", f"max_steps: {STEPS}", f"max_steps: {STEPS + 10}")
    assert "Resuming from step" in run("dvc", "repro", "train", cwd=project).stderr


@pytest.mark.slow
def test_an_interrupted_project_resumes_with_its_own_vocabulary_and_data(tmp_path):
    project, finished = (unpack_project("0.2", name, tmp_path / name) for name in ("interrupted", "finished"))
    stopped = {newest_step(project), newest_step(project, "lm@prose")}
    assert run("nmtflow", "upgrade", cwd=project).stdout.count("goes on from its checkpoints") == 2
    run("nmtflow", "prune", "--yes", cwd=project)
    log = run("dvc", "repro", "train", "lm", cwd=project).stderr
    assert set(map(int, re.findall(r"Resuming from step (\d+)", log))) == stopped
    vocabularies = [(own / "models/translator/joint.model").read_bytes() for own in (project, finished)]
    assert vocabularies[0] == vocabularies[1] != (project / "data/vocab/joint.model").read_bytes()
    resumed, straight = (read_json(own / "reports/history.json")[-1] for own in (project, finished))
    assert resumed["step"] == STEPS and resumed["dev_loss"] == pytest.approx(straight["dev_loss"], rel=0.2)


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        (lambda project: None, True),
        (lambda project: shutil.rmtree(project / ".nmtflow"), True),
        (lambda project: [shutil.rmtree(project / part) for part in (".dvc/cache", "data/settings")], True),
        (lambda project: edit(project / "params.yaml", "log_every: 20", "log_every: 6"), True),
        (lambda project: edit(project / "params.yaml", "size: 400", "size: 401"), False),
        (lambda project: edit(project / "params.yaml", "learning_rate: 0.01", "learning_rate: 0.02"), False),
        (lambda project: edit(project / "text/train/first.fr", "voiture", "bagnole"), False),
        (lambda project: write_pairs(project / "text/train/more", pairs_of("dev")), False),
    ],
    ids=["nothing", "a clone", "no cache", "logging", "vocabulary", "rate", "edited text", "more text"],
)
def test_only_a_real_change_before_the_upgrade_calls_for_training(tmp_path, monkeypatch, change, is_kept):
    change(project := unpack_project("0.2", "finished", tmp_path / "p"))
    monkeypatch.chdir(project)
    assert any(line.startswith("train: the finished model is kept") for line in upgrade_project()) == is_kept
