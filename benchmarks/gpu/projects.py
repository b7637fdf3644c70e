"""Projects whose stages run without DVC, as on an offline GPU machine."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measure import WORK, Measured, find, measure
from nmtflow.files import write_lines
from nmtflow.project.graph import PACKAGED_GRAPH
from nmtflow.project.params import preset_values, render
from nmtflow.settings import merged

Row = tuple[str, dict[str, Any]]  # a label and its metrics
DATA_STAGES = ("download", "extract", "clean", "vocab", "encode", "bucket", "word2vec")
TINY_SETTINGS = {
    "vocab": {"size": 1000},
    "model": {"layers": 1, "size": 32, "heads": 2, "feed_forward": 32},
    "train": {"max_steps": 20, "batch_tokens": 512, "log_every": 5},
    "word2vec": {"epochs": 1},
}


@dataclass
class Workload:
    data_directory: Path | None
    is_tiny: bool

    def find_corpus(self, name: str, suffix: str = "") -> dict[str, str]:
        path = find(self.data_directory, f"{name}.en{suffix}")
        return {"path": str(path.with_name(name))}

    def get_wmt_settings(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The preset `wmt15`, on a corpus that has its sentence lengths and takes seconds to prepare."""
        values = merged(preset_values("wmt15"), changes)
        if self.is_tiny:
            return merged(values | {"corpus": preset_values("multi30k")["corpus"]}, TINY_SETTINGS)
        splits = {"train": ("europarl-200k", ".xz"), "dev": ("newstest2008",), "test": ("newstest2013",)}
        corpus = {split: [self.find_corpus(*name)] for split, name in splits.items()}
        return merged(values | {"corpus": corpus}, {"word2vec": {"epochs": 1, "max_tokens": 200_000}})


def get_project_directory(name: str) -> Path:
    return WORK / "projects" / f"gpu-{name}"


def configure_project(name: str, values: dict[str, Any]) -> Path:
    """Writes the settings of the project `name`, and deletes its earlier training runs."""
    project = get_project_directory(name)
    for directory in (".nmtflow/checkpoints", "models/records"):
        shutil.rmtree(project / directory, ignore_errors=True)
    write_lines(project / "params.yaml", [render(values)])
    shutil.copyfile(PACKAGED_GRAPH, project / "dvc.yaml")
    run_stage(project, "configure")
    return project


def prepare_data(project: Path) -> None:
    """Runs the data stages, unless they have run with these settings."""
    snapshots = "".join((project / f"data/settings/{stage}.json").read_text() for stage in DATA_STAGES)
    marker = project / "prepared.txt"
    if not marker.exists() or marker.read_text() != snapshots:
        for stage in DATA_STAGES:
            run_stage(project, stage)
        marker.write_text(snapshots)


def run_stage(project: Path, stage: str) -> Measured:
    measured = measure([sys.executable, "-m", "nmtflow", "stage", stage], project)
    print(f"{stage}: {measured.seconds} s\n{measured.log}", end="", file=sys.stderr)
    return measured
