"""Runs a stage by its name in `dvc.yaml`."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from nmtflow.errors import NmtflowError
from nmtflow.parallel import end_with
from nmtflow.project.activity import running
from nmtflow.project.failures import note_failure
from nmtflow.project.graph import FIRST_STAGE
from nmtflow.project.releases import require_upgraded
from nmtflow.settings import parse
from nmtflow.stages.inputs import StageInputs
from nmtflow.stages.snapshots import checksums, read_snapshot, stage_module

_SHELLS = ("sh", "bash", "dash", "zsh", "fish", "cmd.exe")


def run_stage(name: str) -> None:
    try:
        _run(name)
    except (NmtflowError, OSError) as error:
        note_failure(error)
        raise


def _run(name: str) -> None:
    require_upgraded()
    module = stage_module(name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "DVC_STAGE" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        end_with(_owners())
    with running(name):
        if name == FIRST_STAGE:
            module.run()
            return
        snapshot = read_snapshot(name)
        inputs = parse(module.Inputs, snapshot["inputs"])
        with _files_unchanged(inputs, snapshot["files"]):
            module.run(inputs)


@contextmanager
def _files_unchanged(inputs: StageInputs, noted: list[list[str]]) -> Iterator[None]:
    """A result made from edited files must not pass for that of the files in the snapshot."""
    files = inputs.user_files()
    if edited := {tuple(file) for file in checksums(files)} ^ {tuple(file) for file in noted}:
        raise _changed_meanwhile(min(edited)[0])
    before = _write_times(files)
    yield
    if edited_meanwhile := before ^ _write_times(inputs.user_files()):
        raise _changed_meanwhile(min(edited_meanwhile)[0].name)


def _write_times(files: list[Path]) -> set[tuple[Path, int]]:
    return {(file, file.stat().st_mtime_ns) for file in files}


def _changed_meanwhile(name: str) -> NmtflowError:
    return NmtflowError(f"{name} changed while the pipeline was running: run it again")


def _owners() -> list[psutil.Process]:
    """Whatever started this stage, and the flow above it. Killing either would otherwise leave the stage running."""
    owners = []
    for ancestor in psutil.Process().parents():
        owners.append(ancestor)
        if ancestor.name() not in _SHELLS:
            break
    return owners + [psutil.Process(int(pid)) for pid in os.environ.get("NMTFLOW_OWNERS", "").split()]
