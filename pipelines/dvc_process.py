"""Runs DVC from a flow, so that nothing is left behind when the flow is cancelled or killed."""

import logging
import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from nmtflow.errors import NmtflowError
from nmtflow.project import failures

# DVC's, for someone at a terminal.
_ADVICE = ("To track the changes", "git add ", "To enable auto staging", "dvc config core.auto", "Use `dvc push`")
Log = logging.Logger | logging.LoggerAdapter


def run_dvc(arguments: list[str], log: Log, environment: Mapping[str, str] | None = None) -> None:
    """Stages watch NMTFLOW_OWNERS, and save and end by themselves if this process is killed outright."""
    own = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "NMTFLOW_OWNERS": str(os.getpid()),
        "PYTHONUNBUFFERED": "1",
    }
    with TemporaryDirectory() as folder:
        note = Path(folder, "failure.json")
        code = _run_logged(arguments, log, {**os.environ, **(environment or {}), **own, failures.VARIABLE: str(note)})
        if code:
            raise failures.noted_failure(note) or NmtflowError(f"DVC ended with the status {code}: see the log")


def _run_logged(arguments: list[str], log: Log, environment: Mapping[str, str]) -> int:
    with subprocess.Popen(
        [sys.executable, "-m", "nmtflow.project.dvc_access", *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        assert process.stdout
        try:
            for line in filter(None, map(str.strip, process.stdout)):
                if not line.startswith(_ADVICE):
                    log.info("%s", line)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.stdout.read()  # until the stage has saved and gone
            raise
    return process.returncode
