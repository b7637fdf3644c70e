"""Checks the settings and the project before anything is deleted, and takes the other stages' snapshots."""

from nmtflow.files import link, write_json
from nmtflow.layout import SETTINGS, is_experiment, root
from nmtflow.project.awaited import set_awaited
from nmtflow.project.graph import Stage, load_graph, own_stages
from nmtflow.project.outputs import output_folder, refuse_to_lose
from nmtflow.project.params import load_params
from nmtflow.project.records import Record
from nmtflow.stages.adoption import adopt_old_results
from nmtflow.stages.snapshots import inputs_of, requests_in, take_snapshots


def run() -> None:
    params = load_params()
    stages = own_stages(load_graph(), params)
    if is_experiment():
        _bring_users_files(stages)
    refuse_to_lose([output for stage in stages for output in stage.outputs])
    adopt_old_results()
    snapshots = take_snapshots(params, stages)
    with output_folder(SETTINGS) as folder:
        for name, snapshot in snapshots.items():
            write_json(folder / f"{name}.json", snapshot)
    for name, request in requests_in(snapshots).items():
        record = Record.load(name)
        set_awaited(inputs_of(name, params).outputs()[0], not (record and record.satisfies(request)))


def _bring_users_files(stages: list[Stage]) -> None:
    """An experiment's copy of the project lacks the files that git does not track, and DVC wants its dependencies."""
    for stage in stages:
        for path in stage.dependencies:
            is_made = any(path.is_relative_to(output) for other in stages for output in other.outputs)
            if not is_made and not path.exists() and (root() / path).exists():
                link(root() / path, path)
