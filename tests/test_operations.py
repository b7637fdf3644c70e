"""The parts behind kept runs, upgrading, pruning and tracking, without running the pipeline."""

import logging
import os
import re
import shutil
import sqlite3
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path

import pytest
import torch

from nmtflow.errors import NmtflowError, TransientError
from nmtflow.files import write_json, write_lines
from nmtflow.pipelines.dvc_process import run_dvc
from nmtflow.pipelines.sweep import _for_dvc
from nmtflow.project.create import create_project
from nmtflow.project.origins import Origin
from nmtflow.project.params import load_params
from nmtflow.project.prune import disposables, dispose
from nmtflow.project.releases import Release, needs_upgrade
from nmtflow.project.runs import stored_runs
from nmtflow.project.upgrade import outdated_defaults, upgraded_graph, upgraded_params
from nmtflow.settings import Settings, load_yaml, setting_value
from nmtflow.stages import configure, probe
from nmtflow.stages.earlier import earlier_model
from nmtflow.stages.snapshots import current_snapshots, inputs_of, requests_in
from nmtflow.stages.training import Training
from nmtflow.tracking.registry import CHAMPION, FINGERPRINT, STATUS, VERDICT, registry
from nmtflow.tracking.store import local_path
from nmtflow.training.loop import Job
from nmtflow.training.session import training_session
from nmtflow.training.settings import LoopSettings
from tests.helpers import CHECKOUT, pairs_of, refusal, run, set_params, write_pairs

log = logging.getLogger(__name__)


@pytest.fixture
def project(tmp_path, monkeypatch):
    create_project(tmp_path / "p", "probes")
    monkeypatch.chdir(tmp_path / "p")
    return tmp_path / "p"


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))


@dataclass
class Part(Settings):
    size: int = 1


@dataclass
class Whole(Settings):
    parts: list[Part] = field(default_factory=list)


def test_origins_differ_by_values_and_not_by_defaults():
    def differences(before, after):
        return Origin.of({"a": before}).differences(Origin.of({"a": after}))

    later = make_dataclass("Later", [("size", int, 2), ("added", int, 0)], bases=(Settings,))
    assert differences(Part(), later(size=1)) == set()
    assert differences(Part(), later()) == {"a.size"}
    assert differences(Part(), later(size=1, added=1)) == {"a.added"}
    renamed = make_dataclass("Renamed", [("width", int, 1)], bases=(Settings,))
    assert differences(Part(), renamed()) == set()
    assert differences(Part(2), renamed()) == {"a.size"}
    assert differences(Whole([Part(), Part()]), Whole([Part()])) == {"a.parts"}
    assert differences(Whole([Part()]), Whole([Part(2)])) == {"a.parts.0.size"}


def train_probe(monkeypatch, project, *, as_trial=False, finish=True, **settings):
    """Goes through a stage's bookkeeping, with files in place of training. Returns the run."""
    set_params(project, **{f"probes.adding.training.{name}": value for name, value in settings.items()})
    monkeypatch.setattr("nmtflow.stages.training.is_experiment", lambda: as_trial)
    configure.run()
    inputs = inputs_of("probe@adding", load_params())
    training = Training.open(inputs)
    write_lines(training.result.with_name("step-000000001.safetensors"), ["weights"])
    if finish:
        write_lines(training.result / inputs.outputs()[0] / "plot", [str(settings)])
        write_json(training.result / inputs.outputs()[1], settings)
        training.deliver()
    return training.run


def pruned(**options):
    options = {"experiments": False, "commits": False} | options
    items = disposables(load_params(), requests_in(current_snapshots()), **options)
    dispose(items)
    return items


@pytest.mark.slow
def test_trials_never_evict_the_workspaces_checkpoints_nor_does_prune(project, monkeypatch):
    earlier = train_probe(monkeypatch, project, seed=1)
    interrupted = train_probe(monkeypatch, project, seed=2, finish=False)
    trials = [train_probe(monkeypatch, project, as_trial=True, seed=seed) for seed in range(10, 15)]
    assert earlier.checkpoints() and interrupted.checkpoints()
    assert [bool(trial.checkpoints()) for trial in trials] == [False, False, True, True, True]

    assert train_probe(monkeypatch, project, seed=3).folder != earlier.folder
    set_params(project, **{"probes.adding.training.seed": 2})
    assert len(pruned()) == 6 and len(stored_runs("probe@adding")) == 2
    assert train_probe(monkeypatch, project, seed=2).folder == interrupted.folder


@pytest.mark.slow
def test_a_result_outlives_its_checkpoints(project, monkeypatch):
    first, *_ = [train_probe(monkeypatch, project, seed=seed) for seed in range(5)]
    set_params(project, **{"probes.adding.training.seed": 0})
    configure.run()
    probe.run(inputs_of("probe@adding", load_params()))
    assert not first.checkpoints() and "'seed': 0" in (project / "reports/plots/probes/adding/plot").read_text()


@pytest.mark.slow
def test_prune_keeps_the_last_few_champions(project):
    statuses = ["promoted", *["promoted", "rejected"] * 4]
    with registry() as (client, experiment):
        client.create_registered_model("m")
        for number, status in enumerate(statuses, 1):
            tags = {FINGERPRINT: str(number)}
            model = client.create_logged_model(experiment, "translator", tags=tags)
            client.create_model_version("m", model.model_uri, tags=tags | {STATUS: status, VERDICT: "any wording"})
        client.set_registered_model_alias("m", CHAMPION, 8)
        set_params(project, **{"train.start_from": "models:/m/3"})
        pruned()
        assert sorted(int(version.version) for version in client.search_model_versions()) == [2, 3, 4, 6, 8]


@pytest.mark.slow
def test_prune_keeps_a_champion_that_has_the_fingerprint_of_an_interrupted_upload(project):
    with registry() as (client, experiment):
        client.create_registered_model("m")
        _, complete = (client.create_logged_model(experiment, "translator", tags={FINGERPRINT: "1"}) for _ in range(2))
        client.create_model_version("m", complete.model_uri, tags={FINGERPRINT: "1", STATUS: "promoted"})
        assert len(pruned()) == 1
        assert [version.source for version in client.search_model_versions()] == [complete.model_uri]


def test_the_next_prune_removes_what_a_killed_one_left(project, monkeypatch):
    earlier, *_ = [train_probe(monkeypatch, project, seed=seed) for seed in range(2)]
    write_lines(generated := project / ".nmtflow/generated/1234/model/config.json", ["{}"])
    write_lines(without_record := earlier.folder.with_name("5678") / "data/ids", ["as 0.3.0 left it"])
    with registry() as (client, experiment):
        model = client.create_logged_model(experiment, "translator", tags={FINGERPRINT: "1"})
    write_lines(logged := local_path(model.artifact_location) / "MLmodel", ["model"])

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    options = {"experiments": False, "commits": False}
    for item in disposables(load_params(), requests_in(current_snapshots()), **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "unlink", interrupt)
            item.remove()
    assert len(stored_runs("probe@adding")) == 1 and not generated.exists()  # no stage can reuse a partial directory
    assert len(pruned()) == 4 and not pruned()
    assert len(list(earlier.folder.parent.glob("*/"))) == 1 and not list(generated.parents[2].iterdir())
    assert not without_record.exists() and not logged.exists()


def test_only_the_projects_own_first_night_starts_from_scratch(project):
    assert earlier_model("models:/p-en-fr@champion", ("en", "fr")) is None
    for address in ("models:/mistyped@champion", "models:/p-en-fr@champoin", "models:/p-en-fr/1"):
        with pytest.raises(NmtflowError, match="own is models:/p-en-fr@champion"):
            earlier_model(address, ("en", "fr"))


@pytest.mark.slow
def test_a_store_of_an_older_mlflow_is_backed_up_and_migrated(project):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    def schema(database):
        return sqlite3.connect(database).execute("SELECT * FROM alembic_version").fetchone()[0]

    code = (
        "from nmtflow.tracking.run import Run; run = Run('run'); print(len(run.client.search_runs([run.experiment])))"
    )
    run("python", "-c", code)
    database = project / ".nmtflow/mlflow/mlflow.db"
    newest = schema(database)
    command.downgrade(_get_alembic_config(f"sqlite:///{database}"), "-1")
    older = schema(database)
    assert run("python", "-c", code).stdout == "2\n"
    assert schema(database) == newest != older == schema(database.with_name(f"mlflow-{older}.db"))


@pytest.mark.slow
def test_a_lasting_fault_of_mlflow_is_not_retried_and_quotes_in_a_path_are_none(
    tmp_path, monkeypatch, phrasebook_model
):
    from nmtflow.tracking.registry import fetch_model, logged_model, registered_name

    create_project(project := tmp_path / """l'été "chaud\"""")
    monkeypatch.chdir(project)
    name = registered_name(load_params().promotion, ("en", "fr"))
    with registry() as (client, _):
        client.create_registered_model(name)
        client.create_model_version(name, logged_model(shutil.copytree(phrasebook_model(), Path("translator")), None))
    assert (fetch_model(f"models:/{name}/1") / "config.json").exists()
    with pytest.raises(NmtflowError) as error, registry() as (client, _):
        client.create_registered_model(name)
    assert not isinstance(error.value, TransientError)


@pytest.mark.slow
def test_a_flow_learns_why_dvc_failed_and_whether_to_retry(project):
    from dvc.repo import Repo

    set_params(project, **{"corpus.train": "absent.tsv"})
    with pytest.raises(NmtflowError, match=r"^[^\n]*absent\.tsv") as error:
        run_dvc(["repro", "configure"], log)
    assert not isinstance(error.value, TransientError) and "exited" not in str(error.value)
    with Repo() as repo, repo.lock, pytest.raises(TransientError):
        run_dvc(["repro", "configure"], log)


@pytest.mark.parametrize("text", ["français", "l'été", "a b", "a\\", "a\\'b", "|", "no", "1e-5", "null", "true", "7"])
def test_a_sweeps_value_reaches_params_yaml_as_it_was_typed(tmp_path, text):
    from dvc.utils.hydra import apply_overrides

    (params := tmp_path / "params.yaml").write_text("a: [{b: 1}]\n")
    apply_overrides(params, [_for_dvc(f"a.0.b={text}"), _for_dvc(f"left.out={text}")])
    value = setting_value("", text)
    assert load_yaml(params.read_bytes(), "") == {"a": [{"b": value}], "left": {"out": value}}


@pytest.mark.slow
@pytest.mark.parametrize(
    "address",
    [
        "https://host/a.tsv?code=SECRET",
        "https://me:SECRET@host/a.tsv",
    ],
)
def test_a_secret_is_never_recorded(tmp_path, project, address):
    line = refusal("nmtflow", "init", tmp_path / "other", f"--train={address}")
    assert "~/.netrc" in line and "SECRET" not in line and not (tmp_path / "other").exists()
    assert "SECRET" not in refusal("nmtflow", "sweep", f"corpus.train.0.path={address}")
    edit("params.yaml", "generated:phrasebook.tar", address)
    assert "SECRET" not in run("dvc", "repro", code=255).stderr and not (project / "dvc.lock").exists()


def test_an_empty_section_takes_its_defaults_and_a_huge_model_gets_one_line(project):
    before = load_params()
    edit("params.yaml", "promotion:\n  name: null\n  margin: 0.2\n  least_bleu: 5.0\n", "promotion:\n")
    assert load_params() == before
    assert "model.size" in refusal("nmtflow", "init", "other", "--set=model.size=100000")
    too_large = Job(lambda: torch.empty(1 << 50), None, None, None)
    with pytest.raises(NmtflowError, match="memory ran out"), training_session(project, too_large, LoopSettings()):
        pass


def test_every_path_given_to_init_starts_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "text", pairs_of("dev"))
    write_lines(tmp_path / "p/terms.tsv", ["a\tb"])
    changes = ["corpus.dev=[{path: text}]", "corpus.more_tests.more=text", "glossary=p/terms.tsv"]
    create_project(Path("p"), texts={"train": ["text"]}, assignments=changes)
    params = load_params(Path("p/params.yaml"))
    assert {source.path for source in params.corpus.sources()} == {str(tmp_path / "text")}
    assert params.glossary == "terms.tsv"


def test_a_later_graph_is_merged_with_the_users_edits(project):
    now = Release.installed()
    later = now.graph.replace("outs: [data/ids]", "outs: [data/ids, data/more]")
    later = later.replace("nmtflow stage vocab", "nmtflow stage vocab --later").replace("stage bucket", "stage later")
    later = later.replace("  lm:", "  new:\n    cmd: nmtflow stage new\n  lm:")
    edit("dvc.yaml", "outs: [data/ids]", "outs: [{data/ids: {cache: false}}]  # too large")
    edit("dvc.yaml", "nmtflow stage bucket", "nice nmtflow stage bucket")
    assert not needs_upgrade()
    text = upgraded_graph(now, replace(now, graph=later))
    stages = load_yaml(text, "")["stages"]
    assert stages["encode"]["outs"] == [{"data/ids": {"cache": False}}, "data/more"] and "# too large" in text
    assert stages["vocab"]["cmd"].endswith("--later") and stages["bucket"]["cmd"] == "nice nmtflow stage bucket"
    assert "new" in stages

    edit("dvc.yaml", "  lm:", "  new:\n    cmd: echo mine\n  lm:")
    with pytest.raises(NmtflowError, match="give yours"):
        upgraded_graph(now, replace(now, graph=later))


def test_a_setting_keeps_its_old_default_and_the_new_one_is_named(project):
    now = Release.installed()
    before = replace(now, defaults=now.defaults | {"clean.max_characters": 7})
    edit("params.yaml", "  max_characters: 1000\n", "")
    Path("params.yaml").write_text(upgraded_params(before))
    assert load_params().clean.max_characters == 7
    assert outdated_defaults(load_params(), before, now) == {"clean.max_characters": 1000}


def test_the_guard_on_outputs_reads_the_projects_graph(project):
    edit("dvc.yaml", "outs: [data/ids]", "outs: [data/ids, extra]")
    write_lines(project / "extra/mine.txt", ["mine"])
    with pytest.raises(NmtflowError, match=r"extra/mine\.txt would be lost"):
        configure.run()


def test_prefect_waits_for_its_server_and_dvcs_internals_are_used_in_one_place():
    setting = "prefect.settings.PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"
    code = f"import nmtflow.pipelines.flow, prefect.settings; print({setting}.value())"
    assert int(run("python", "-c", code).stdout) >= 600
    sources = [file for folder in ("nmtflow", "stages", "pipelines") for file in (CHECKOUT / folder).rglob("*.py")]
    users = [file.name for file in sources if re.search(r"^\s*(from|import) dvc", file.read_text(), re.MULTILINE)]
    assert users == ["dvc_access.py"]
