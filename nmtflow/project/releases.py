"""The graph and the defaults that a project was made with, by which its user's edits are told from nmtflow's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from nmtflow.errors import NmtflowError
from nmtflow.layout import GRAPH
from nmtflow.project.graph import PACKAGED_GRAPH
from nmtflow.project.params import Params
from nmtflow.schemas import Schema, read_record, stored_as, write_record
from nmtflow.settings import flattened, load_yaml, parse

RELEASE = Path(".dvc/nmtflow.json")  # committed, like DVC's settings beside it
_UNRECORDED = Path(__file__).with_name("release-0.2.yaml")
ANY_ENTRY = "*"


@dataclass
class Release(Schema):
    graph: str = field(metadata=stored_as("graph"))
    # By dotted name, with ANY_ENTRY for the name of a language model or a probe.
    defaults: dict[str, Any] = field(metadata=stored_as("defaults"))

    @classmethod
    def installed(cls) -> Self:
        least = {
            "corpus": {"train": "text"},
            "language_models": {"entry": dict.fromkeys(("train", "dev", "test"), "text")},
            "probes": {"entry": {"task": "adding"}},
        }
        values = flattened(parse(Params, least).as_written())
        defaults = {
            name.replace(".entry.", f".{ANY_ENTRY}."): value
            for name, value in values.items()
            if name not in flattened(least) and not name.startswith("corpus.")
        }
        return cls(PACKAGED_GRAPH.read_text(encoding="utf-8"), defaults)

    @classmethod
    def of_project(cls) -> Self:
        return read_record(RELEASE, cls) if RELEASE.exists() else cls.unrecorded()

    @classmethod
    def unrecorded(cls) -> Self:
        """Version 0.2 left no record in its projects."""
        release = load_yaml(_UNRECORDED.read_bytes(), _UNRECORDED.name)
        return cls(release["graph"], flattened(release["defaults"]))

    def save(self, project: Path = Path()) -> None:
        write_record(project / RELEASE, self)


def needs_upgrade() -> bool:
    packaged = PACKAGED_GRAPH.read_text(encoding="utf-8")
    if GRAPH.read_text(encoding="utf-8") == packaged:
        return False
    made_with = Release.of_project().graph
    return made_with != packaged and load_yaml(made_with, str(RELEASE)) != load_yaml(packaged, str(GRAPH))


def require_upgraded() -> None:
    if needs_upgrade():
        raise NmtflowError(
            "another version of nmtflow made this project: run `nmtflow upgrade`, which keeps its results"
        )
