"""Training runs, and which of them the present settings and data call for.

A run is a folder under `.nmtflow/checkpoints/<stage>`. It holds `run.json`, links to the prepared `data` that it
trains on, and an attempt for each pair of limits, with checkpoints and, once finished, the stage's outputs as `result`.

A run goes on, or is delivered again, if its own settings are the same and either the prepared data is the same, or
that data was prepared from the same files and settings by other code.
"""

import shutil
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from nmtflow.files import link
from nmtflow.layout import state
from nmtflow.project.origins import Origin
from nmtflow.schemas import Schema, read_record, stored_as, write_record

BATCH_SIZES = ("batch_tokens", "batch_sentences")


@dataclass
class Source(Schema):
    """The user's files and the settings that the data was prepared from, and the code that did it."""

    origin: Origin = field(metadata=stored_as("origin"))
    code: str = field(metadata=stored_as("code"))


@dataclass
class Request(Schema):
    """What a training stage is asked for."""

    settings: Origin = field(metadata=stored_as("settings"))  # those of the stage itself that shape its model
    source: Source = field(metadata=stored_as("source"))
    attempt: str = field(metadata=stored_as("attempt"))


@dataclass
class RunNote(Schema):
    name: str = field(metadata=stored_as("name"))
    code: str = field(metadata=stored_as("code"))  # that began the run
    settings: Origin = field(metadata=stored_as("settings"))
    sources: list[Source] = field(metadata=stored_as("sources"))
    prepared: list[str] = field(metadata=stored_as("prepared"))  # fingerprints of the data that this run stands for

    def source_like(self, request: Request) -> Source | None:
        return next((source for source in self.sources if not source.origin.differences(request.source.origin)), None)

    def has_data_for(self, request: Request, prepared: str) -> bool:
        """If the same code made other data of the same files, something else changed it, such as a user's stage."""
        source = self.source_like(request)
        return prepared in self.prepared or (source is not None and source.code != request.source.code)

    def accept(self, request: Request, prepared: str) -> None:
        replaced = self.source_like(request)
        self.settings = request.settings
        self.sources = [*(source for source in self.sources if source is not replaced), request.source]
        self.prepared = sorted({*self.prepared, prepared})


@dataclass
class RunFile(Schema):
    """`run.json`."""

    note: RunNote = field(metadata=stored_as("note"))
    last_used: float = field(metadata=stored_as("used"))
    is_trial: bool = field(metadata=stored_as("is_trial"))


@dataclass
class RecipeFile(Schema):
    """`recipe.json`: the values that a run began with. A setting that a later version added is absent."""

    model: dict[str, Any] = field(metadata=stored_as("model"))
    train: dict[str, Any] = field(metadata=stored_as("train"))


@dataclass
class StoredRun:
    folder: Path
    note: RunNote
    used: float = 0.0
    is_trial: bool = True  # until the workspace itself uses it

    @classmethod
    def new(cls, stage: str, request: Request) -> Self:
        name = uuid.uuid4().hex[:16]
        return cls(runs_folder(stage) / name, RunNote(name, request.source.code, request.settings, [], []))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_record(folder / "run.json", RunFile)
        return cls(folder, stored.note, stored.last_used, stored.is_trial)

    def save(self) -> None:
        write_record(self.folder / "run.json", RunFile(self.note, self.used, self.is_trial))

    def use(self, *, as_trial: bool) -> None:
        self.used = time.time()
        self.is_trial = self.is_trial and as_trial
        self.save()

    @property
    def data(self) -> Path:
        return self.folder / "data"

    def result(self, attempt: str) -> Path:
        return self.folder / attempt / "result"

    def checkpoints(self, attempt: str = "*") -> list[Path]:
        return list(self.folder.glob(f"{attempt}/step-*.safetensors"))

    def is_finished(self) -> bool:
        """Whether every attempt that has a checkpoint has a result."""
        return all(self.result(checkpoint.parent.name).exists() for checkpoint in self.checkpoints())

    def serves(self, request: Request) -> bool:
        """Whether, given the right data, it has the result or can go on towards it."""
        if self.note.settings.differences(request.settings):
            return False
        return self.result(request.attempt).exists() or (self.data.exists() and bool(self.checkpoints()))

    def stopped_with_larger_batches(self, request: Request) -> bool:
        """Whoever makes batches smaller in mid-run is short of memory, and wants to go on."""
        changed = {name.rpartition(".")[2]: name for name in self.note.settings.differences(request.settings)}
        before, after = self.note.settings.values, request.settings.values
        sizes = [(before[name], after[name]) for size, name in changed.items() if size in BATCH_SIZES]
        smaller = any(new is not None and (old is None or new < old) for old, new in sizes)
        stopped = bool(self.checkpoints(request.attempt)) and not self.result(request.attempt).exists()
        return smaller and stopped and self.data.exists() and changed.keys() <= {*BATCH_SIZES, "accumulate"}

    def continue_from(self, other: StoredRun, attempt: str) -> None:
        link(other.data, self.data)
        link(other.folder / attempt, self.folder / attempt)
        self.note.code = other.note.code

    def drop_all_but_results(self) -> None:
        for checkpoint in self.checkpoints():
            checkpoint.unlink()
        shutil.rmtree(self.data, ignore_errors=True)


def runs_folder(stage: str) -> Path:
    return state() / "checkpoints" / stage


def stored_runs(stage: str) -> list[StoredRun]:
    """The one used last comes first."""
    runs = [StoredRun.load(note.parent) for note in runs_folder(stage).glob("*/run.json")]
    return sorted(runs, key=lambda run: run.used, reverse=True)
