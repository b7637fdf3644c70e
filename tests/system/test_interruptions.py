"""Kills, edits and outages in the middle of training."""

import json
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import httpx
import psutil
import pytest
import torch

from nmtflow.files import read_json
from tests.helpers import (
    CHECKOUT,
    free_port,
    mlflow_client,
    mlflow_runs,
    newest_step,
    own_project,
    repro,
    run,
    set_params,
    wait_for,
)
from tests.system.conftest import answers, flow_states, kill_tree


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    project = own_project(tmp_path_factory.mktemp("prepared") / "p", **{"train.max_steps": 1500, "train.log_every": 1})
    repro(project, "bucket", "word2vec")
    return project


@pytest.fixture
def project(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "p")


def trainers_after_progress(project):
    begun = newest_step(project)
    wait_for(lambda: newest_step(project) > begun + 20)
    pids = [int(note.stem) for note in project.glob(".nmtflow/running/*.json")]
    return [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]


def assert_gone(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert processes
    wait_for(lambda: all(map(ended, processes)), 30)


def test_twenty_kills_at_random_moments_change_no_bit(tmp_path):
    choose, settings = random.Random(0), json.dumps({"max_steps": 400, "checkpoint_every": 2, "average_decay": 0.9})
    command = [sys.executable, "-m", "tests.trainer"]
    for _ in range(20):
        with subprocess.Popen(
            [*command, tmp_path / "killed", settings], cwd=CHECKOUT, stdout=subprocess.PIPE
        ) as trainer:
            for _ in range(choose.randint(1, 9)):
                assert trainer.stdout.readline()
            time.sleep(choose.random() / 100)
            trainer.kill()
    assert int(run(*command, tmp_path / "killed", settings, cwd=CHECKOUT).stdout.split()[0]) > 40
    run(*command, tmp_path / "straight", settings, cwd=CHECKOUT)
    assert torch.equal(torch.load(tmp_path / "killed.pt"), torch.load(tmp_path / "straight.pt"))


def test_killing_dvc_leaves_no_trainer_and_the_same_run_goes_on(project, start):
    dvc, _ = start("dvc", "repro", cwd=project)
    trainers = trainers_after_progress(project)
    assert re.search(r"train +running: step \d+, .* left", run("nmtflow", "status", cwd=project).stdout)
    dvc.kill()
    dvc.wait()
    assert_gone(trainers)
    client, stopped = mlflow_client(project), newest_step(project)
    assert [tracked.info.status for tracked in mlflow_runs(client)] == ["KILLED"]

    dvc, log = start("dvc", "repro", cwd=project)
    trainers_after_progress(project)
    set_params(
        project, **{"train.seed": 2, "train.learning_rate": 1e30, "train.clip": "none", "train.optimizer": "sgd"}
    )
    assert dvc.wait() == 0 and f"Resuming from step {stopped}" in log.read_text()
    [tracked] = mlflow_runs(client)
    assert tracked.info.status == "FINISHED" and tracked.data.params["train.seed"] == "1"
    assert sorted(point.step for point in client.get_metric_history(tracked.info.run_id, "loss")) == list(
        range(1, 1501)
    )

    # The edit made during training is not taken for done. It starts afresh, diverges, and harms nothing.
    result = run("dvc", "repro", cwd=project, code=255)
    assert "NaN or infinite" in result.stderr and "Resuming" not in result.stderr and "Traceback" not in result.stderr
    assert newest_step(project) == 1500 and (project / "models/translator").exists()
    assert sorted(tracked.info.status for tracked in mlflow_runs(client)) == ["FAILED", "FINISHED"]


def test_two_processes_train_stop_and_resume_through_dvc(project, start):
    set_params(project, **{"train.processes": 2, "train.max_steps": 300})
    dvc, _ = start("dvc", "repro", "train", cwd=project)
    trainers = trainers_after_progress(project)
    dvc.kill()
    dvc.wait()
    assert_gone(trainers)
    assert len(trainers) == 3 and "Resuming" in run("dvc", "repro", "train", cwd=project).stderr
    assert read_json(project / "reports/train.json")["target_tokens"] > 300 * 2 * 400
    assert len(mlflow_runs(mlflow_client(project))) == 1


def test_training_outlives_its_mlflow_server(project, start, tmp_path):
    port, store = free_port(), f"sqlite:///{tmp_path}/remote.db"
    options = ["--port", port, "--workers", 1, "--backend-store-uri", store]
    server, _ = start("mlflow", "server", *options, cwd=tmp_path, env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
    dvc, log = start("dvc", "repro", cwd=project, env={"MLFLOW_TRACKING_URI": f"http://me:hunter22@127.0.0.1:{port}"})
    trainers_after_progress(project)
    kill_tree(server)
    assert dvc.wait(240) == 0
    training = log.read_text().partition("Running stage 'evaluate'")[0]
    assert training.count("MLflow failed") == 1 and read_json(project / "reports/train.json")["mlflow_run"]
    assert "bleu" in read_json(project / "reports/evaluate.json")["test"]
    assert "hunter22" not in log.read_text() + (project / "dvc.lock").read_text()
    assert b"hunter22" not in (tmp_path / "remote.db").read_bytes()


SLOW_MLFLOW = """
import sys, time
from mlflow.server import app
from flask import request

@app.before_request
def dawdle():
    if request.method == "PUT" and request.path.endswith("model.safetensors"):
        time.sleep(9)

app.run("127.0.0.1", int(sys.argv[1]))
"""


def test_a_model_reaches_a_server_that_is_slower_than_the_time_out(start, tmp_path, phrasebook_model):
    port = free_port()
    store = {
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{tmp_path}/remote.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(tmp_path / "artifacts"),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
    }
    start(sys.executable, "-c", SLOW_MLFLOW, port, cwd=tmp_path, env=store)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get?experiment_id=0"))
    code = "import sys, pathlib, nmtflow.tracking.registry as r; r.logged_model(pathlib.Path(sys.argv[1]), None)"
    env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}", "MLFLOW_HTTP_REQUEST_TIMEOUT": "6"}
    run(sys.executable, "-c", code, phrasebook_model(), cwd=tmp_path, env=env)
    assert list(tmp_path.glob("artifacts/**/model.safetensors"))


def test_a_pooled_flow_survives_cancelling_and_the_death_of_worker_and_server(project, start, prefect_server):
    set_params(project, **{"train.max_steps": 4000, "train.log_every": 50})
    server, api = prefect_server()
    env = {"PREFECT_API_URL": api, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    run(
        "nmtflow",
        "schedule",
        "--cron",
        "0 0 29 2 *",
        "--timezone",
        "Europe/Paris",
        "--work-pool",
        "pool",
        cwd=project,
        env=env,
    )
    [deployment] = httpx.post(f"{api}/deployments/filter").json()

    def launch():
        return httpx.post(f"{api}/deployments/{deployment['id']}/create_flow_run", json={}).json()["id"]

    worker, _ = start("prefect", "worker", "start", "--pool", "pool", env=env)
    flow_run = launch()
    trainers = trainers_after_progress(project)
    run("prefect", "flow-run", "cancel", flow_run, env=env)
    assert_gone(trainers)
    wait_for(lambda: flow_states(api) == ["Cancelled"])

    launch()
    trainers = trainers_after_progress(project)
    kill_tree(server)
    trainers_after_progress(project)
    for process in [worker, *worker.children(recursive=True)]:
        if not {"dvc", "stage"} & set(process.cmdline()):
            process.send_signal(signal.SIGKILL)
    assert_gone(trainers)

    prefect_server()
    stopped = newest_step(project)
    assert f"Resuming from step {stopped}" in run("nmtflow", "run", cwd=project, env=env).stderr
    wait_for(lambda: flow_states(api) == ["Cancelled", "Crashed", "Completed"])
