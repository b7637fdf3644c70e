"""A finished model's record says what it was made from. It is an output, so it goes wherever DVC takes the model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nmtflow.files import fingerprint, link, replacing
from nmtflow.layout import RECORDS
from nmtflow.project.runs import Request, RunNote, StoredRun, runs_folder
from nmtflow.schemas import Schema, read_record, stored_as, write_record


@dataclass
class Record(Schema):
    run: RunNote = field(metadata=stored_as("run"))
    attempt: str = field(metadata=stored_as("attempt"))
    model: str = field(metadata=stored_as("model"))  # the fingerprint of the stage's first output

    @staticmethod
    def path(stage: str) -> Path:
        return RECORDS / f"{stage}.json"

    @classmethod
    def load(cls, stage: str) -> Self | None:
        path = cls.path(stage)
        return read_record(path, cls) if path.exists() else None

    def save(self, stage: str) -> None:
        write_record(self.path(stage), self)

    def satisfies(self, request: Request) -> bool:
        """Whether nothing that the user chose has changed since."""
        same_settings = self.attempt == request.attempt and not self.run.settings.differences(request.settings)
        return same_settings and self.run.source_like(request) is not None


def how_to_retrain(stage: str) -> str:
    target = "" if stage == "train" else f" {stage}"
    return f"To train afresh: nmtflow retrain{target} && dvc repro{target}"


def store_recorded_result(stage: str, outputs: list[Path]) -> None:
    """A model that came with `dvc pull` is finished work too, though this machine has none of its run."""
    record = Record.load(stage)
    if not record:
        return
    folder = runs_folder(stage) / record.run.name
    run = StoredRun.load(folder) if (folder / "run.json").exists() else StoredRun(folder, record.run)
    result = run.result(record.attempt)
    if result.exists() and set(record.run.prepared) <= set(run.note.prepared):
        return
    if not all(output.exists() for output in outputs) or fingerprint(outputs[0]) != record.model:
        return
    with replacing(result, folder=True) as draft:
        for output in outputs:
            link(output, draft / output)
    run.note = record.run
    run.use(as_trial=False)
