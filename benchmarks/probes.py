"""The `probes` preset, and each cell on the adding problem at length 150: [loss, baseline, seconds]."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import measure
from benchmarks.projects import new_project
from nmtflow.files import read_json
from nmtflow.project.params import preset_values
from nmtflow.settings import merged

IRNN = {"model": {"cell": "irnn"}, "training": {"max_steps": 8000, "learning_rate": 0.001}}
ADDING = {
    "irnn": IRNN,
    "irnn_unclipped": merged(IRNN, {"training": {"clip": "none"}}),
    "tanh": merged(IRNN, {"model": {"cell": "tanh"}}),
}


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    preset = preset_values("probes")["probes"]
    more = {f"adding_{name}": merged(preset["adding"], changes) for name, changes in ADDING.items()}
    project = new_project("probes", ["--preset=probes"], {f"probes.{name}": entry for name, entry in more.items()})
    for name in [*preset, *more]:
        measure(["dvc", "repro", f"probe@{name}"], project)
        report = read_json(project / f"reports/probes/{name}.json")
        yield name, [report["loss"], report["baseline"], report["train"]["seconds"]]
