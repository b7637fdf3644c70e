"""Projects that 0.3.0 stored open under today's nmtflow, and nothing of them is retrained or pruned."""

import re
import shutil
from pathlib import Path

import pytest

from nmtflow import Translator
from nmtflow.corpus.seen import Seen
from nmtflow.errors import NmtflowError
from nmtflow.evaluation.records import Samples
from nmtflow.files import read_json, write_json
from nmtflow.layout import SAMPLES, TRANSLATOR
from nmtflow.models.store import load_lexicon
from nmtflow.pipelines.upgrade import upgrade_project
from nmtflow.project.params import load_params
from nmtflow.project.prune import disposables, dispose
from nmtflow.project.records import Record
from nmtflow.project.releases import RELEASE, Release
from nmtflow.project.runs import RecipeFile, RunFile, stored_runs
from nmtflow.project.summary import score_lines
from nmtflow.schemas import Schema, read_record, write_record
from nmtflow.stages import configure
from nmtflow.stages.snapshots import current_snapshots, inputs_of, requests_in
from nmtflow.stages.training import Training
from nmtflow.text.glossary import StoredGlossary
from nmtflow.text.made_up import StoredLines, load_lines
from nmtflow.text.profile import Profile
from tests.helpers import newest_step, repro, run
from tests.stored_projects import read_expected, read_model_files, unpack_project

STAGES = ["train", "lm@prose", "probe@sum"]
RECORDS = {
    ".nmtflow/checkpoints/train/*/run.json": RunFile,
    ".nmtflow/checkpoints/train/*/recipe.json": RecipeFile,
    "models/records/train.json": Record,
    str(RELEASE): Release,
    "models/translator/glossary.json": StoredGlossary,
    "models/translator/text.json": Profile,
    "models/translator/rehearsal.json": StoredLines,
    str(SAMPLES): Samples,
}


@pytest.fixture
def finished(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_project("0.3", "finished", tmp_path / "finished"))
    return tmp_path / "finished"


def prune_project():
    dispose(disposables(load_params(), requests_in(current_snapshots()), experiments=True, commits=True))


def list_stored_files():
    return {
        path
        for pattern in (".nmtflow/checkpoints/*/*/**", ".nmtflow/mlflow/artifacts/**")
        for path in Path().glob(pattern)
    }


def test_the_translator_opens_with_all_its_side_files(finished):
    expected, translator = read_expected("0.3"), Translator.load(TRANSLATOR, "cpu", "fp32")
    assert translator.score(expected["sources"], expected["references"]) == pytest.approx(expected["scores"], abs=2e-3)
    [translation] = translator.translate(["We find the lamp ID-42."])
    assert "luminaire" in translation and "ID-42" in translation
    assert translator.layer.profile.usual_forms["the"] == "the"
    assert load_lexicon(TRANSLATOR).likeliest(1)[1].max() > 0.9
    assert load_lines(TRANSLATOR) == read_json(TRANSLATOR / "rehearsal.json")["lines"]
    trained_on = Path("data/clean/train.en").read_text().splitlines()[0]
    assert Seen.load(TRANSLATOR).holds([trained_on, expected["sources"][0]], ["x", "x"]).tolist() == [True, False]
    assert any(line.startswith("test: BLEU") for line in score_lines())


@pytest.mark.parametrize("is_clone", [False, True])
def test_finished_models_are_neither_retrained_nor_pruned(finished, is_clone):
    if is_clone:
        shutil.rmtree(".nmtflow")
    assert "rare words" in upgrade_project()[-1]
    files = list_stored_files()
    prune_project()
    assert list_stored_files() >= files
    configure.run()
    for stage in STAGES:
        record, request = Record.load(stage), requests_in(current_snapshots())[stage]
        assert record.satisfies(request) and record.run.has_data_for(request, "prepared by other code")
        training = Training.open(inputs_of(stage, load_params()))
        assert training.is_finished() and training.run.note.name == record.run.name


def test_every_stored_setting_still_has_its_name(finished):
    """A setting that is renamed would retrain each model that had it at another value than its default."""
    upgrade_project()
    for stage, request in requests_in(current_snapshots()).items():
        stored = Record.load(stage).run
        assert stored.settings.values.keys() <= request.settings.values.keys()
        assert stored.sources[0].origin.values.keys() <= request.source.origin.values.keys()


def test_interrupted_runs_are_found_again_and_not_pruned(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_project("0.3", "interrupted", tmp_path))
    upgrade_project()
    files = list_stored_files()
    prune_project()
    assert list_stored_files() == files
    configure.run()
    for stage in STAGES[:2]:
        [stored] = stored_runs(stage)
        training = Training.open(inputs_of(stage, load_params()))
        assert training.run.folder == stored.folder and stored.checkpoints(training.request.attempt)


@pytest.mark.parametrize(("pattern", "schema"), RECORDS.items())
def test_a_record_keeps_its_keys_and_refuses_an_unknown_or_missing_one(finished, tmp_path, pattern, schema):
    [path], copy = Path().glob(pattern), tmp_path / "copy.json"
    write_record(copy, read_record(path, schema))
    values = read_json(copy)
    assert (read_json(path) | {"format_version": schema.FORMAT_VERSION}).items() <= values.items()
    nested = [values[key] for key in ("note", "run") if key in values]
    for mapping in [values, *nested, *(note["settings"] for note in nested)]:
        for key in mapping.keys() - {"format_version"}:
            value = mapping.pop(key)
            write_json(copy, values)
            with pytest.raises(NmtflowError, match=rf"copy\.json .* key \S*{key} is missing"):
                read_record(copy, schema)
            mapping[key] = value
        mapping["other"] = 1
        write_json(copy, values)
        with pytest.raises(NmtflowError, match="other is unknown"):
            read_record(copy, schema)
        del mapping["other"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 99}', "has format 99"), ("{}", "format_version"), ("{", "damaged"), ("[1]", "damaged")],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, text, cause):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(NmtflowError, match=cause):
        read_record(tmp_path / "run.json", RunFile)


def test_no_field_of_a_schema_has_a_default():
    for schema in Schema.__subclasses__():
        assert not schema.__init__.__defaults__, schema


@pytest.mark.slow
def test_the_pipeline_keeps_every_model_and_can_extend_one(finished):
    before = read_model_files(finished)
    assert run("nmtflow", "upgrade").stdout.count("the finished model is kept") == len(STAGES)
    run("nmtflow", "prune", "--yes")
    assert run("dvc", "repro").stderr.count("The finished model is kept") == len(STAGES)
    assert read_model_files(finished) == before and repro(finished) == ["configure"]
    params = Path("params.yaml")
    params.write_text(params.read_text().replace("max_steps: 200", "max_steps: 210", 1))
    assert "Resuming from step" in run("dvc", "repro", "train").stderr


@pytest.mark.slow
def test_the_pipeline_resumes_interrupted_runs(finished, tmp_path):
    project = unpack_project("0.3", "interrupted", tmp_path / "interrupted")
    stopped_steps = sorted(newest_step(project, stage) for stage in STAGES[:2])
    run("nmtflow", "upgrade", cwd=project)
    log = run("dvc", "repro", "train", "lm", cwd=project).stderr
    assert sorted(map(int, re.findall(r"Resuming from step (\d+)", log))) == stopped_steps
    resumed, expected = (read_json(directory / "reports/history.json")[-1] for directory in (project, finished))
    assert resumed["step"] == 200 and resumed["dev_loss"] == pytest.approx(expected["dev_loss"], rel=0.02)
