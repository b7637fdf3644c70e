"""MLflow's own UI on the project's store."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import httpx
import psutil

from nmtflow.errors import NmtflowError
from nmtflow.files import write_json
from nmtflow.tracking.notes import end_orphans
from nmtflow.tracking.registry import registry
from nmtflow.tracking.store import TRAINING_VIEW, dashboard_note, local_folder, tracking_uri, without_credentials

CHECK_SECONDS = 5
_COLUMNS = ("dev.chrf", "test.bleu")
_EVERYWHERE = "0.0.0.0"


def require_free_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port)).close()
    except (OSError, OverflowError) as error:
        raise NmtflowError(f"cannot listen on {host}:{port} ({error}): choose another with --port") from None


def serve_dashboard(host: str, port: int) -> None:
    if tracking_uri().startswith("http"):
        print(f"Runs are tracked at {without_credentials(tracking_uri())}")
        return
    require_free_port(host, port)
    address = f"http://{socket.gethostname() if host == _EVERYWHERE else host}:{port}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with registry() as (client, experiment), subprocess.Popen(_command(host, port), env=_environment()) as server:
        try:
            end_orphans(client, experiment)
            view = _save_view(client, experiment)
            _wait_until_ready(server, "127.0.0.1" if host == _EVERYWHERE else host, port)
            write_json(dashboard_note(), address)
            print(f"MLflow is ready: {address}/#/experiments/{experiment}/runs{TRAINING_VIEW}{view}", flush=True)
            if not host.startswith(("127.", "localhost")):
                print("It asks for no password: whoever can reach this address can read and delete runs.", flush=True)
            while server.poll() is None:
                time.sleep(CHECK_SECONDS)
                end_orphans(client, experiment)
        except KeyboardInterrupt:
            return
        finally:
            _end(server)
    raise NmtflowError("MLflow's server has ended; its message is above")


def _save_view(client: Any, experiment: str) -> str:
    """A list of runs with whole names and their scores. Gives the end of its address."""
    names = "attributes.`Run Name`"
    view = {
        "selectedColumns": [f"metrics.`{name}`" for name in _COLUMNS],
        "columnOrder": [names],
        "columnWidths": {names: 330},
    }
    client.set_experiment_tag(experiment, "mlflow.sharedViewState.nmtflow", json.dumps(view))
    return "&viewStateShareKey=nmtflow"


def _command(host: str, port: int) -> list[str]:
    command = [sys.executable, "-m", "mlflow", "server", "--host", host, "--port", str(port), "--workers", "1"]
    if folder := local_folder():
        command += ["--artifacts-destination", str(folder / "artifacts")]
    # MLflow answers a browser only under the names that it is given.
    places = [f"{name}:{port}" for name in sorted({host, "localhost", "127.0.0.1", *_own_names(host)})]
    command += ["--allowed-hosts", ",".join(places)]
    command += ["--cors-allowed-origins", ",".join(f"http://{place}" for place in places)]
    return [*command, "--uvicorn-opts", "--log-level warning"]


def _own_names(host: str) -> list[str]:
    if host.startswith(("127.", "localhost")):
        return []
    interfaces = psutil.net_if_addrs().values()
    addresses = [own.address for interface in interfaces for own in interface if own.family == socket.AF_INET]
    return [socket.gethostname().lower(), socket.getfqdn().lower(), *addresses]


def _environment() -> dict[str, str]:
    """One worker and no job runners, where the default is 16 processes."""
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return os.environ | settings | {"PYTHONWARNINGS": "ignore"}


def _wait_until_ready(server: subprocess.Popen, host: str, port: int) -> None:
    while server.poll() is None:
        with suppress(httpx.HTTPError):
            if httpx.get(f"http://{host}:{port}/health", trust_env=False).is_success:
                return
        time.sleep(0.1)
    raise NmtflowError("MLflow's server did not start; its message is above")


def _end(server: subprocess.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            process.terminate()
