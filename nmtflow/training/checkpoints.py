"""Checkpoints, and which of them a run may start from.

In a run's folder, each pair of limits is an attempt with a folder of its own, so changing a limit never overwrites
anything. A checkpoint is one safetensors file with JSON in its header.
"""

import copy
import json
import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, replacing, write_json
from nmtflow.schemas import Schema, decode_record, encode_record, stored_as
from nmtflow.training.optimizers import is_decaying, share_done
from nmtflow.training.settings import LoopSettings

FORMAT_VERSION = 1
log = logging.getLogger(__name__)


@dataclass
class Progress(Schema):
    step: int = field(metadata=stored_as("step"))
    batches: int = field(metadata=stored_as("batches"))
    tokens: int = field(metadata=stored_as("tokens"))
    seconds: float = field(metadata=stored_as("seconds"))
    decayed: bool = field(metadata=stored_as("decayed"))  # some step so far had a rate that depends on the limits
    plateaus: int = field(metadata=stored_as("plateaus"))
    interval_loss: float = field(metadata=stored_as("interval_loss"))  # summed since the last validation
    interval_tokens: int = field(metadata=stored_as("interval_tokens"))
    interval_means: list[float] = field(metadata=stored_as("interval_means"))
    best: float = field(metadata=stored_as("best"))
    stale: int = field(metadata=stored_as("stale"))  # validations since the best
    scaler: dict[str, int | float] = field(metadata=stored_as("scaler"))
    history: list[dict[str, int | float]] = field(metadata=stored_as("history"))

    @classmethod
    def create_initial(cls) -> Self:
        counters = dict.fromkeys(("step", "batches", "tokens", "plateaus", "interval_tokens", "stale"), 0)
        empty: dict[str, Any] = {"interval_means": [], "scaler": {}, "history": []} | counters
        return cls(seconds=0.0, decayed=False, interval_loss=0.0, best=math.inf, **empty)


Checkpoint = tuple[Progress, dict[str, Tensor]]


class Checkpoints:
    def __init__(self, run: Path, settings: LoopSettings, attempt: str | None = None) -> None:
        self.run, self.settings = run, settings
        self.limits = [settings.max_steps, settings.max_minutes]
        self.folder = run / (attempt or settings.attempt)

    def begin(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def finish(self) -> None:
        """Call once the model is safely written. Keeps only what an extension would start from."""
        write_json(self.folder / "finished.json", self.limits)
        for path in self._saved(self.folder)[1:]:
            if not path.stem.endswith("-before-decay"):
                path.unlink()

    def save(self, progress: Progress, tensors: dict[str, Tensor], before_decay: bool = False) -> None:
        header = {"format_version": str(FORMAT_VERSION), "progress": json.dumps(encode_record(progress))}
        suffix = "-before-decay" if before_decay else ""
        name = f"step-{progress.step:09d}{suffix}.safetensors"
        with replacing(self.folder / name) as draft:
            try:
                safetensors.torch.save_file(tensors, draft, header)
            except safetensors.SafetensorError as error:
                raise NmtflowError(f"cannot write a checkpoint to {self.folder}: {error}") from None
        ordinary = [path for path in self._saved(self.folder) if not path.stem.endswith("-before-decay")]
        for path in [path for path in ordinary if path.name <= name][self.settings.keep_checkpoints :]:
            path.unlink()

    def latest(self) -> Checkpoint | None:
        """This attempt's newest whole checkpoint, or else the furthest one that the new limits would have reached."""
        others = [path for attempt in self.run.iterdir() if self._may_extend(attempt) for path in self._saved(attempt)]
        for path in self._saved(self.folder) + sorted(others, key=lambda path: path.name, reverse=True):
            try:
                with safetensors.safe_open(path, "pt") as file:
                    header = file.metadata()
                    if int(header["format_version"]) > FORMAT_VERSION:
                        raise NmtflowError(f"{path} was written by a newer nmtflow: upgrade to resume this run")
                    progress = decode_record(Progress, json.loads(header["progress"]), path)
                    if path.parent == self.folder or self._on_the_way(progress):
                        log.info("Resuming from step %d (%s)", progress.step, path.name)
                        return progress, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            except safetensors.SafetensorError, json.JSONDecodeError, UnicodeDecodeError:
                log.warning("Skipping the damaged checkpoint %s", path)
        return None

    def _may_extend(self, attempt: Path) -> bool:
        if attempt == self.folder:
            return False
        if not (attempt / "finished.json").exists():
            return True
        old = read_json(attempt / "finished.json")
        return any((new or math.inf) > (limit or math.inf) for new, limit in zip(self.limits, old, strict=True))

    def _on_the_way(self, progress: Progress) -> bool:
        within = share_done(self.settings, progress.step, progress.seconds) <= 1
        return within and not progress.decayed and not is_decaying(self.settings, progress.step - 1, progress.seconds)

    @staticmethod
    def _saved(attempt: Path) -> list[Path]:
        return sorted(attempt.glob("step-*.safetensors"), reverse=True)


class CheckpointWriter:
    """Writes one checkpoint at a time on another thread, while training continues."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def submit(self, progress: Progress, tensors: dict[str, Tensor], before_decay: bool) -> None:
        """Copies the state and returns. Raises the error of the previous write, if it failed."""
        self.wait()
        progress = copy.copy(progress)
        progress.history = list(progress.history)
        # From a GPU, the copies go to pinned memory, in stream order before the next step.
        copies = {name: tensor.to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()}
        is_copied = torch.cuda.current_stream().record_event() if any(t.is_cuda for t in tensors.values()) else None

        def write() -> None:
            if is_copied:
                is_copied.synchronize()
            self._checkpoints.save(progress, copies, before_decay)

        self._pending = self._thread.submit(write)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()
