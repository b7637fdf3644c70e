"""The pipeline as a Prefect deployment with a schedule."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import httpx
import tzlocal
from prefect import get_client, serve, settings
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterName
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectAlreadyExists
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from nmtflow.errors import NmtflowError
from nmtflow.files import fingerprint
from nmtflow.layout import root, state
from nmtflow.pipelines import SERVER_START_SECONDS
from nmtflow.pipelines.flow import pipeline
from nmtflow.project.params import load_params
from nmtflow.tracking.dashboard import require_free_port
from nmtflow.tracking.store import without_credentials


def serve_schedule(
    cron: str | None, interval: float | None, timezone: str | None, work_pool: str | None, port: int
) -> None:
    load_params()
    schedule, configured = _schedule(cron, interval, timezone), settings.PREFECT_API_URL.value()
    if work_pool and not configured:
        raise NmtflowError("workers need a Prefect server that outlives this command: set PREFECT_API_URL")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _configured_server(configured) if configured else _local_server(port):
        deployment: Any = pipeline.to_deployment(
            _deployment_name(),
            schedules=[schedule],
            paused=False,  # stopping an earlier `schedule` paused it
            parameters={"project": str(root())},
            work_pool_name=work_pool,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        print(f"Prefect: {without_credentials(settings.PREFECT_UI_URL.value() or '')}", flush=True)
        if work_pool:
            with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=work_pool, type="process"))
            deployment.apply()
            print(f"Deployed. Start a worker with: prefect worker start --pool {work_pool}")
        else:
            print("Waiting for the schedule. Runs start only while this command runs; Ctrl-C ends it.", flush=True)
            # Prefect works in a temporary folder of a fixed name, which another user of the machine may own.
            with tempfile.TemporaryDirectory() as tempfile.tempdir:
                # Two at once: while one trains, the other finds the lock and skips, so no backlog forms.
                serve(deployment, limit=2, print_starting_message=False)
            tempfile.tempdir = None


def _deployment_name() -> str:
    """The folder's name, as far as Prefect allows, marked if a project in another place has it."""
    name = re.sub("[%&<>]", "-", root().name)
    with get_client(sync_client=True) as client:
        namesakes = client.read_deployments(deployment_filter=DeploymentFilter(name=DeploymentFilterName(any_=[name])))
    taken = any(other.parameters.get("project", str(root())) != str(root()) for other in namesakes)
    return f"{name}-{fingerprint(str(root()))[:6]}" if taken else name


def _schedule(cron: str | None, interval: float | None, timezone: str | None) -> CronSchedule | IntervalSchedule:
    if (cron is None) == (interval is None):
        raise NmtflowError("give either --cron or --interval")
    timezone = timezone or tzlocal.get_localzone_name() or "UTC"
    try:
        if interval:
            return IntervalSchedule(interval=timedelta(seconds=interval), timezone=timezone)
        return CronSchedule(cron=cron or "", timezone=timezone)
    except ValidationError as error:
        raise NmtflowError(error.errors()[0]["msg"].removeprefix("Value error, ")[:200]) from None


@contextmanager
def _configured_server(api: str) -> Iterator[None]:
    with get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise NmtflowError(f"the Prefect server at {without_credentials(api)} does not answer")
    yield


@contextmanager
def _local_server(port: int) -> Iterator[None]:
    """Prefect's temporary server runs no schedules, so this uses a real one, and starts it again if it dies."""
    address = f"http://127.0.0.1:{port}"
    os.environ["PREFECT_API_URL"] = f"{address}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    log, stopping, servers = state() / "prefect-server.log", threading.Event(), list[subprocess.Popen]()

    def answers() -> bool:
        try:
            return httpx.get(f"{address}/api/health", trust_env=False).text == "true"
        except httpx.HTTPError:
            return False

    def keep_running() -> None:
        while not stopping.wait(1):
            if all(server.poll() is not None for server in servers) and not answers():
                with log.open("w") as output:
                    servers[:] = [subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)]

    if not answers():
        require_free_port("127.0.0.1", port)
    log.parent.mkdir(exist_ok=True)
    keeper = threading.Thread(target=keep_running, daemon=True)
    keeper.start()
    try:
        deadline = time.monotonic() + SERVER_START_SECONDS
        while not answers():
            if time.monotonic() > deadline:
                raise NmtflowError(f"the Prefect server did not start: see {log}")
            time.sleep(0.5)
        with settings.temporary_settings(
            {settings.PREFECT_API_URL: f"{address}/api", settings.PREFECT_UI_URL: address}
        ):
            yield
    finally:
        stopping.set()
        keeper.join()
        for server in servers:
            server.terminate()
            server.wait()
