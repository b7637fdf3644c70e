"""Each stage's snapshot: its inputs, the checksums of the user's files that it reads, and the version of its code.

DVC notes dependencies after a stage ends, so an edit made meanwhile would pass for the one used. Stages therefore
read, and depend on, a snapshot that is taken before any of them starts.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, remembered_sha256
from nmtflow.layout import SETTINGS, state
from nmtflow.project.graph import FIRST_STAGE, Stage, load_graph, own_stages, upstream
from nmtflow.project.origins import Origin
from nmtflow.project.params import Params, load_params
from nmtflow.project.runs import Request, Source
from nmtflow.schemas import decode_record, encode_record
from nmtflow.settings import suggest
from nmtflow.stages.inputs import TrainingInputs
from nmtflow.stages.versions import STAGE_VERSIONS, get_code_id

Snapshot = dict[str, Any]


def take_snapshots(params: Params, stages: list[Stage]) -> dict[str, Snapshot]:
    stages = [stage for stage in stages if stage.name != FIRST_STAGE]
    inputs = {stage.name: inputs_of(stage.name, params) for stage in stages}
    snapshots: dict[str, Snapshot] = {
        name: {
            "inputs": asdict(own),
            "files": checksums(own.user_files()),
            "code": get_code_id(name),
        }
        for name, own in inputs.items()
    }
    for stage in stages:
        own = inputs[stage.name]
        if isinstance(own, TrainingInputs):
            earlier = [other.name for other in upstream(stage, stages)]
            files = {f"files.{name}": [digest for _, digest in snapshots[name]["files"]] for name in earlier}
            preparation = (params.preparation() | files) if earlier else {}
            source = Source(Origin.of(preparation | own.sources()), get_code_id(stage.name, *earlier))
            snapshots[stage.name]["request"] = encode_record(Request(Origin.of(own.shaping()), source, own.attempt))
    return json.loads(json.dumps(snapshots))  # as they would be read back


def inputs_of(stage: str, params: Params) -> Any:
    return stage_module(stage).Inputs.of(params, stage.partition("@")[2])


def request_in(snapshot: Snapshot) -> Request:
    return decode_record(Request, snapshot["request"], SETTINGS)


def requests_in(snapshots: dict[str, Snapshot]) -> dict[str, Request]:
    """Those of the training stages."""
    return {stage: request_in(snapshot) for stage, snapshot in snapshots.items() if "request" in snapshot}


def current_snapshots() -> dict[str, Snapshot]:
    """Those that `configure` would take now."""
    params = load_params()
    return take_snapshots(params, own_stages(load_graph(), params))


def read_snapshot(stage: str) -> Snapshot:
    path = SETTINGS / f"{stage}.json"
    if not path.exists():
        raise NmtflowError(f"{path} is missing: run `dvc repro {stage}` from the project's folder")
    return read_json(path)


def stage_module(stage: str) -> Any:
    kind = stage.partition("@")[0]
    kinds = [FIRST_STAGE, *STAGE_VERSIONS]
    if kind not in kinds:
        raise NmtflowError(f"no stage {stage}; {suggest(kind, kinds)}")
    return import_module(f"nmtflow.stages.{kind}")


def checksums(files: Iterable[Path]) -> list[list[str]]:
    return [[file.name, remembered_sha256(file, state() / "hashes")] for file in files]
