"""Schedules, promotion, sweeps, the dashboard, serving, and a second clone."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import s3fs
from playwright.sync_api import expect, sync_playwright

from nmtflow.corpus.lines import read_lines
from nmtflow.files import read_json
from tests.helpers import (
    free_port,
    mlflow_client,
    mlflow_runs,
    own_project,
    pairs_of,
    repro,
    run,
    set_params,
    sides,
    wait_for,
    write_pairs,
)
from tests.system.conftest import answers, flow_states

MARKUP = "<b id=bold>x</b> **stars** [link](#here) $a^$"


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A finished project that has since been moved."""
    project = own_project(tmp_path_factory.mktemp("first") / "p")
    write_pairs(project / "text/dev", [(MARKUP, MARKUP), *pairs_of("dev")[:20]])
    repro(project)
    return project.rename(project.with_name("moved"))


def test_a_schedule_promotes_only_better_models_and_prune_spares_the_champion(tmp_path, start):
    project, port = own_project(tmp_path / "p", 200, **{"train.max_steps": 400, "promotion.least_bleu": 0}), free_port()
    schedule, log = start("nmtflow", "schedule", "--interval", 20, "--port", port, cwd=project)

    def verdict(number):
        return wait_for(lambda: [line for line in log.read_text().splitlines() if f"p-en-fr/{number} is" in line], 400)[
            0
        ]

    assert "the first champion" in verdict(1) and f"Prefect: http://127.0.0.1:{port}" in log.read_text()
    write_pairs(tmp_path / "new/more", pairs_of("train")[200:3000])
    (tmp_path / "new").rename(project / "text/train/new")
    assert "the new champion" in verdict(2)
    best = run("nmtflow", "translate", cwd=project, stdin=(text := "We find the red car.\n")).stdout
    set_params(project, **{"train.max_steps": 2})
    assert "not promoted" in verdict(3)
    states = flow_states(api := f"http://127.0.0.1:{port}/api")
    assert "Skipped" in states and states.count("Late") <= 1 and not {"Failed", "Crashed"} & set(states)
    wait_for(lambda: "models:/p-en-fr/3" in httpx.post(f"{api}/artifacts/filter").text)
    schedule.terminate()
    schedule.wait(60)
    assert not answers(f"{api}/health")

    wait_for(lambda: "running" not in run("nmtflow", "status", cwd=project).stdout)
    assert "Nothing was deleted" in (shown := run("nmtflow", "prune", cwd=project).stdout)
    assert "MLflow's copy" not in shown and "DVC's cache" in shown and "checkpoints" in shown
    run("nmtflow", "prune", "--yes", cwd=project)
    assert "Nothing to prune" in run("nmtflow", "prune", cwd=project).stdout
    assert run("nmtflow", "translate", "--model", "models:/p-en-fr@champion", cwd=project, stdin=text).stdout == best
    assert repro(project) == ["configure"]
    set_params(project, **{"train.start_from": "models:/p-en-fr@champion"})
    repro(project, "train")
    assert read_json(project / "reports/history.json")[-1]["dev_perplexity"] < 10


def test_namesakes_keep_their_own_schedules_and_a_restart_resumes_one(tmp_path, start, prefect_server):
    api, projects = prefect_server()[1], [tmp_path / owner / "R&D" for owner in ("first", "second")]
    (shared := tmp_path / "tmp").mkdir()
    (shared / "runner_storage").touch()  # as unusable as another user's folder

    def active():
        found = httpx.post(f"{api}/deployments/filter").json()
        on = [one for one in found if not one["paused"] and one["schedules"][0]["active"]]
        return sorted(one["parameters"]["project"] for one in on if one["status"] == "READY")

    def serve(project):
        env = {"PREFECT_API_URL": api, "TMPDIR": str(shared)}
        process = start("nmtflow", "schedule", "--cron", "0 0 29 2 *", cwd=project, env=env)[0]
        wait_for(lambda: str(project) in active(), 60)
        return process

    for project in projects:
        run("nmtflow", "init", project)
        schedule = serve(project)
    schedule.terminate()
    schedule.wait(60)
    assert active() == [str(projects[0])]
    schedule = serve(projects[1])
    assert active() == list(map(str, projects)) and len(httpx.post(f"{api}/deployments/filter").json()) == 2

    schedule.terminate()
    schedule.wait(60)
    run("nmtflow", "schedule", "--interval=9999", "--work-pool=pool", cwd=projects[1], env={"PREFECT_API_URL": api})
    [pooled] = [one for one in httpx.post(f"{api}/deployments/filter").json() if one["work_pool_name"]]
    assert not pooled["paused"] and pooled["schedules"][0]["active"]
    wait_for(lambda: httpx.post(f"{api}/flow_runs/filter", json={"work_pools": {"name": {"any_": ["pool"]}}}).json())


def test_a_sweep_ranks_goes_on_after_a_failure_and_leaves_the_workspace_alone(tmp_path):
    probe = "probes.running_sum"
    run("nmtflow", "init", project := tmp_path / "p", "--preset=probes", f"--set={probe}.training.max_steps=50")
    before = (project / "params.yaml").read_bytes()
    grid = f"{probe}.model.size=128,64", f"{probe}.training.learning_rate=1e-3,1e30"
    _, *rows = (table := run("nmtflow", "sweep", *grid, cwd=project).stdout).splitlines()
    assert [row.split()[0] == "failed" for row in rows] == [False, False, True, True]
    assert float(rows[0].split()[0]) < float(rows[1].split()[0])
    assert (project / "params.yaml").read_bytes() == before and not run("git", "status", "--short", cwd=project).stdout
    again = run("nmtflow", "sweep", *grid, cwd=project)
    assert again.stdout == table and "Trained" not in again.stderr
    parents = [tracked.data.tags.get("mlflow.parentRunId") for tracked in mlflow_runs(mlflow_client(project))]
    assert len(parents) == 5 and len(set(parents)) == 2


def test_a_sweep_of_untracked_text_survives_pruning(tmp_path):
    text, _ = write_pairs(tmp_path / "p/text/leçon", pairs_of("train")[:300])
    write_pairs(tmp_path / "p/text/français", pairs_of("train")[:100])
    entry = "language_models.text"
    options = [f"--{split}={text}" for split in ("train", "dev", "test")]
    options += [f"--set={entry}.training.max_steps=10", f"--set={entry}.model.size=16"]
    run("nmtflow", "init", project := tmp_path / "p", "--preset=language-model", *options)
    sweep = "nmtflow", "sweep", f"{entry}.train=text/français.en"
    table = run(*sweep, cwd=project).stdout
    trial = table.splitlines()[1].split()[1]

    run("nmtflow", "prune", "--yes", cwd=project)
    again = run(*sweep, cwd=project)
    assert again.stdout == table and "Running stage" not in again.stderr
    run("dvc", "gc", "--workspace", "--force", cwd=project)
    again = run(*sweep, cwd=project)
    assert again.stdout == table and "Running stage" in again.stderr

    run("nmtflow", "prune", "--yes", cwd=project)
    run("dvc", "exp", "apply", trial, cwd=project, code=255)  # DVC misses the translator, which was never trained
    assert run("nmtflow", "lm", "sample", cwd=project).stdout and read_lines(text)
    assert "1 DVC experiments" in run("nmtflow", "prune", "--yes", "--experiments", cwd=project).stdout
    assert trial not in run("dvc", "exp", "list", cwd=project).stdout
    assert "Trained" not in run("dvc", "repro", "lm", cwd=project).stderr


def test_a_translator_sweep_reuses_the_prepared_data(moved, tmp_path):
    project = shutil.copytree(moved, tmp_path / "p")
    result = run("nmtflow", "sweep", "train.learning_rate=1e-5", cwd=project)
    assert "Running stage 'train'" in result.stderr and "Running stage 'clean'" not in result.stderr
    assert result.stdout.startswith("dev.chrf") and repro(project) == ["configure"]


def test_the_dashboard_shows_the_run_its_curve_and_its_artifacts(moved, start):
    start("nmtflow", "dashboard", "--port", port := free_port(), cwd=moved)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
    [tracked] = mlflow_runs(mlflow_client(moved))
    home = f"http://127.0.0.1:{port}/#/experiments/{tracked.info.experiment_id}/runs"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: not url.startswith("http://127.0.0.1"), lambda route: route.abort())
        page.goto(home)
        expect(page.get_by_text(tracked.info.run_name).first).to_be_visible()
        page.goto(f"{home}/{tracked.info.run_id}/model-metrics")
        expect(page.locator(".js-plotly-plot .js-line").first).to_be_attached()
        page.goto(f"{home}/{tracked.info.run_id}/artifacts/samples.json")
        expect(page.get_by_text(MARKUP).first).to_be_visible()
        expect(page.get_by_text("evaluate.json").first).to_be_visible()
        assert page.locator("#bold").count() == 0


def test_mlflow_serves_the_command_lines_translations(moved, start):
    run("nmtflow", "run", cwd=moved)
    port, store = free_port(), {"MLFLOW_TRACKING_URI": f"sqlite:///{moved}/.nmtflow/mlflow/mlflow.db"}
    start("mlflow", "models", "serve", "-m", "models:/p-en-fr/1", "--env-manager", "local", "-p", port, env=store)
    lines, url = [*sides(pairs_of("test")[:20])[0], ""], f"http://127.0.0.1:{port}"
    expected = run("nmtflow", "translate", cwd=moved, stdin="\n".join(lines) + "\n").stdout.splitlines()
    wait_for(lambda: answers(f"{url}/ping"))
    for body in ("{", '{"inputs": [1, {}]}', '{"other": 1}'):
        assert (
            400
            <= httpx.post(f"{url}/invocations", content=body, headers={"Content-Type": "application/json"}).status_code
            < 500
        )
    with ThreadPoolExecutor(4) as clients:
        replies = clients.map(
            lambda _: httpx.post(f"{url}/invocations", json={"inputs": lines}, timeout=120).json(), range(8)
        )
        assert [reply["predictions"] for reply in replies] == [expected] * 8


def test_a_second_clone_pulls_from_s3_and_repeats_no_work(moved, start, tmp_path):
    ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
    options = [f"-{part}.port={port}" for part, port in ports.items()] + [
        f"-{part}.port.grpc={free_port()}" for part in ports
    ]
    options += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "a-test-secret", "AWS_EC2_METADATA_DISABLED": "true"}
    start(os.environ.get("WEED", "weed"), "server", "-s3", f"-dir={tmp_path}", *options, cwd=tmp_path, env=keys)
    wait_for(lambda: answers(f"http://127.0.0.1:{ports['s3']}"))

    endpoint = f"http://127.0.0.1:{ports['s3']}"
    s3fs.S3FileSystem(key="test", secret="a-test-secret", endpoint_url=endpoint).mkdir("models")
    project = shutil.copytree(moved, tmp_path / "first")
    run("dvc", "remote", "add", "--default", "team", "s3://models/nmt", cwd=project)
    run("dvc", "remote", "modify", "team", "endpointurl", endpoint, cwd=project)
    run("dvc", "push", cwd=project, env=keys)
    run("git", "add", ".", cwd=project)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Train", cwd=project)
    run("git", "clone", project, clone := tmp_path / "second")
    run("dvc", "pull", cwd=clone, env=keys)
    assert repro(clone) == ["configure"] and run("nmtflow", "translate", cwd=clone, stdin="We find it.").stdout.strip()
