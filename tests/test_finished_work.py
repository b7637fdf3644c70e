"""A model is trained again only when its data or a setting that shapes it changes, or when the user asks."""

import shutil

import pytest

from nmtflow import Translator
from nmtflow.corpus.lines import read_lines
from nmtflow.files import read_json, write_lines
from tests.helpers import (
    CHECKOUT,
    as_installed,
    copy_project,
    mlflow_client,
    mlflow_runs,
    newest_step,
    own_project,
    pairs_of,
    refusal,
    repro,
    run,
    set_params,
    states,
    training_in,
    write_pairs,
)

pytestmark = pytest.mark.slow
STEPS = 150
SENTENCE = "We find the red car.\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Its dev and test sets are split off."""
    changes = {"train.max_steps": STEPS, "corpus.dev": "[]", "corpus.test": "[]"}
    project = own_project(tmp_path_factory.mktemp("finished") / "p", **changes)
    repro(project)
    return project


@pytest.fixture
def project(finished, tmp_path):
    return copy_project(finished, tmp_path / "p")


def weights(project, model="translator"):
    return (project / "models" / model / "model.safetensors").read_bytes()


def log_of(project, *targets, **options):
    return run("dvc", "repro", *targets, cwd=project, **options).stderr


def test_settings_that_do_not_shape_it_and_a_deleted_cache_train_nothing(project):
    before = weights(project)
    set_params(project, **{"train.log_every": 7, "train.validate_every": 9, "train.checkpoint_every": 11})
    assert states(project)["train"].startswith("kept")
    assert repro(project) == ["configure", "train"]

    set_params(project, **{"train.device": "cpu"})
    shutil.rmtree(project / ".dvc/cache")
    log = log_of(project)
    assert "Trained" not in log and "nmtflow retrain" in log and weights(project) == before

    shutil.rmtree(project / ".nmtflow")  # as in a clone that pulled
    (project / "text/train").rename(project / "text/moved")
    set_params(project, **{"train.log_every": 8, "corpus.train": "text/moved"})
    assert "Trained" not in log_of(project, "train") and weights(project) == before


def test_other_code_prepares_other_data_but_keeps_the_model_until_asked(project, tmp_path):
    for part in ("nmtflow", "stages", "pipelines"):
        shutil.copytree(CHECKOUT / part, tmp_path / "later" / part)
    later = {"env": as_installed(tmp_path / "later")}
    stage = tmp_path / "later/nmtflow/stages/clean.py"
    stage.write_text(stage.read_text() + "\nMESSAGE = 'An edit that raises no version.'\n")
    assert repro(project, **later) == ["configure"]

    stage.write_text(stage.read_text() + OTHER_SPLIT)
    versions = stage.with_name("versions.py")
    versions.write_text(versions.read_text() + "\nSTAGE_VERSIONS['clean'] += 1\n")
    before, scores = weights(project), read_json(project / "reports/evaluate.json")
    old_test = read_lines(project / "data/clean/test.en")
    assert states(project, **later)["clean"].startswith("stale")
    assert "Trained" not in log_of(project, "evaluate", **later) and weights(project) == before
    assert read_lines(project / "data/clean/test.en") != old_test
    rescored = read_json(project / "reports/evaluate.json")
    assert rescored["test"]["perplexity"] == scores["test"]["perplexity"]  # not on pairs that it was trained on
    assert "other code" in states(project, **later)["train"] and "nmtflow retrain" in states(project, **later)["train"]

    set_params(project, **{"corpus.synthetic": "true"})  # `clean` runs again, to the same data
    assert "Trained" not in log_of(project, "train", **later)
    run("nmtflow", "retrain", cwd=project, **later)
    log = log_of(project, "train", **later)
    assert "Trained" in log and "Resuming" not in log and weights(project) != before
    assert states(project, **later)["train"] == "fresh"
    assert "not been scored" in (report := run("nmtflow", "report", cwd=project).stdout) and "BLEU" not in report


OTHER_SPLIT = """
_run = run

def run(inputs):
    _run(inputs)
    for code in inputs.corpus.languages:
        train, test = (CLEAN / f"{split}.{code}" for split in ("train", "test"))
        lines = test.read_bytes().splitlines(True) + train.read_bytes().splitlines(True)
        train.write_bytes(b"".join(lines[:-20]))
        test.write_bytes(b"".join(lines[-20:]))
    from nmtflow.project.outputs import claim
    claim(CLEAN)
"""


def test_the_last_model_answers_through_a_retraining_which_survives_prune_and_smaller_batches(project):
    def answers():
        translated = run("nmtflow", "translate", cwd=project / "text", stdin=SENTENCE)
        report = run("nmtflow", "report", cwd=project).stdout
        assert "last finished model" in translated.stderr and "last finished model" in report
        return translated.stdout, report.partition("\n")[2]

    first = weights(project)
    before = (
        run("nmtflow", "translate", cwd=project, stdin=SENTENCE).stdout,
        run("nmtflow", "report", cwd=project).stdout,
    )
    write_pairs(project / "text/train/more", pairs_of("train")[1500:1600])
    set_params(project, **{"train.max_steps": 2 * STEPS})
    with training_in(project):
        assert states(project)["train"].startswith("running")
        assert answers() == before
        assert "train is running" in refusal("nmtflow", "prune", "--yes", cwd=project)
    assert answers() == before and Translator.load(project / "models/translator") and weights(project) == first

    run("nmtflow", "prune", "--yes", cwd=project)
    set_params(project, **{"train.batch_tokens": 256, "train.accumulate": 2})  # the advice when memory runs out
    assert "Resuming from step" in log_of(project, "train") and weights(project) != first
    assert not run("nmtflow", "translate", cwd=project, stdin=SENTENCE).stderr

    for file in (project / "text/train").glob("more.*"):
        file.unlink()
    set_params(project, **{"train.max_steps": STEPS, "train.batch_tokens": 512, "train.accumulate": 1})
    assert "Trained" not in log_of(project, "train") and weights(project) == first


def test_text_that_is_edited_after_configure_is_refused(project):
    source = project / "text/train/first.fr"
    original = source.read_bytes()
    run("nmtflow", "stage", "configure", cwd=project)
    source.write_bytes(original.replace(b"voiture", b"bagnole"))
    assert "first.fr changed while" in refusal("nmtflow", "stage", "clean", cwd=project)
    source.write_bytes(original)
    write_pairs(project / "text/train/new", pairs_of("dev"))
    assert "new.en changed while" in refusal("nmtflow", "stage", "clean", cwd=project)


def test_a_glossary_reaches_the_model_and_its_scores_without_training(project):
    def translation():
        return Translator.load(project / "models/translator").translate([SENTENCE.strip()])[0]

    before, config = weights(project), (project / "models/translator/config.json").read_bytes()
    write_lines(project / "terms.tsv", ["en\tfr", "car\tbagnole"])
    set_params(project, glossary="terms.tsv", protect="red")
    result = run("dvc", "repro", "evaluate", cwd=project)
    assert "Trained" not in result.stderr and "Running stage 'evaluate'" in result.stdout
    assert weights(project) == before and "bagnole" in translation() and "red" in translation()
    write_lines(project / "terms.tsv", ["en\tfr", "car\ttacot"])
    assert "Trained" not in log_of(project, "train") and "tacot" in translation()
    set_params(project, glossary="null", protect="[]")
    repro(project, "train")
    assert (project / "models/translator/config.json").read_bytes() == config


def test_each_score_is_tracked_beside_its_own_settings(project):
    found = {}
    for beam in (1, 5):
        set_params(project, **{"evaluate.beam": beam})
        assert "train" not in repro(project)
        found[str(beam)] = read_json(project / "reports/evaluate.json")["test"]["chrf"]
    runs = mlflow_runs(mlflow_client(project))
    assert {own.data.params["evaluate.beam"]: own.data.metrics["test.chrf"] for own in runs} == found
    assert found["1"] != found["5"]


def test_a_language_model_is_kept_and_scored_again_on_another_text(tmp_path):
    text, other = write_pairs(tmp_path / "text", pairs_of("train")[:300])
    entry = "language_models.text"
    options = [f"--{split}={text}" for split in ("train", "dev", "test")]
    options += [f"--set={entry}.training.max_steps=20", f"--set={entry}.model.size=32"]
    run("nmtflow", "init", project := tmp_path / "p", "--preset=language-model", *options)
    repro(project, "lm")
    before, scores = weights(project, "lm/text"), read_json(project / "reports/lm/text.json")
    set_params(project, **{f"{entry}.training.log_every": 3, f"{entry}.test": other})
    assert "Trained" not in log_of(project, "lm") and weights(project, "lm/text") == before
    rescored = read_json(project / "reports/lm/text.json")
    assert rescored["dev"] == scores["dev"] and rescored["test"]["perplexity"] > scores["test"]["perplexity"]
    write_lines(text, read_lines(text)[:200])
    assert "Trained" in log_of(project, "lm") and newest_step(project, "lm@text") == 20
