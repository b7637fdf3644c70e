import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.helpers import free_port, wait_for


@pytest.fixture(autouse=True)
def own_prefect_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "2")


@pytest.fixture(autouse=True)
def no_other_host(tmp_path_factory, monkeypatch):
    """Every Python process that a test starts, except pip, is stopped and noted if it reaches beyond loopback."""
    folder = tmp_path_factory.mktemp("watch")
    shutil.copy(Path(__file__).with_name("loopback_only.py"), folder / "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    yield
    assert not (folder / "reached").exists(), (folder / "reached").read_text()


@pytest.fixture
def start(tmp_path):
    """Starts a command in the background. It and all its descendants end with the test."""
    started = []

    def launch(*command, cwd=None, env=None):
        log = tmp_path / f"{len(started)}-{os.path.basename(command[0])}.log"
        with log.open("w") as output:
            options = {"stdout": output, "stderr": output, "start_new_session": True}
            process = psutil.Popen(
                list(map(str, command)), cwd=cwd, env=os.environ | (env or {}), stdin=subprocess.DEVNULL, **options
            )
        started.append((process, log))
        return process, log

    yield launch
    for process, log in started:
        kill_tree(process)
        print(f"--- {log.name}\n{log.read_text()[-3000:]}")


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    process.wait()


def answers(url):
    with suppress(httpx.HTTPError):
        return httpx.get(url).status_code < 500
    return False


@pytest.fixture
def prefect_server(start):
    """Starts a server, always on the same port, and gives its process and API address."""
    port = free_port()

    def launch():
        process, _ = start("prefect", "server", "start", "--host", "127.0.0.1", "--port", port)
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/api/health"))
        return process, f"http://127.0.0.1:{port}/api"

    return launch


def flow_states(api):
    runs = httpx.post(f"{api}/flow_runs/filter", json={"sort": "EXPECTED_START_TIME_ASC"}).json()
    return [run["state_name"] for run in runs if run["state_name"] != "Scheduled"]
