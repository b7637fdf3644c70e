"""The projects and registries that earlier releases stored; see stored/README.md."""

import tarfile
from pathlib import Path

from nmtflow.files import read_json

STORED = Path(__file__).with_name("stored")


def unpack_project(release, name, directory):
    """With its hard links and modification times."""
    with tarfile.open(STORED / f"release-{release}/{name}.tar.xz") as archive:
        archive.extractall(directory, filter="tar")
    return directory


def read_expected(release):
    """Test pairs of the finished project, with that release's translations and scores."""
    return read_json(STORED / f"release-{release}/expected.json")


def read_model_files(project):
    files = [*project.glob("models/translator/*"), *project.glob("models/lm/*/*"), project / "reports/probes/sum.json"]
    return {file.relative_to(project): file.read_bytes() for file in files}
