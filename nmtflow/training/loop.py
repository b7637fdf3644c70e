"""The training loop of translators, language models and probes."""

import itertools
import logging
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from nmtflow.batching.prefetch import BatchPrefetcher
from nmtflow.errors import NmtflowError
from nmtflow.hardware import keep_freed_memory, pick_device
from nmtflow.models.decoder import Model
from nmtflow.ops.dispatch import enable_triton
from nmtflow.parallel import cores
from nmtflow.training.checkpoints import Checkpoints, CheckpointWriter, Progress
from nmtflow.training.loss import Loss
from nmtflow.training.optimizers import is_decaying, learning_rate, share_done
from nmtflow.training.parity_check import enable_fast_paths
from nmtflow.training.processes import ProcessGroup
from nmtflow.training.settings import LoopSettings
from nmtflow.training.trainer import Trainer, Update

Listener = Callable[[int, dict[str, float]], None]  # step, figures
MAX_BATCH_WORKERS = 6
MAX_QUEUED_STEPS = 3  # on a GPU; more would let the clock and a stop request run ahead of the work
log = logging.getLogger(__name__)


@dataclass
class Job:
    build: Callable[[], Model]
    batch: Callable[[int], Any]  # by number; a batch's `size` is how many targets it has
    loss: Loss
    validate: Callable[[Any, torch.dtype], dict[str, float]]  # `dev_loss` decides, or `dev_chrf` if it is there
    largest_batch: Any = None
    deliver: Callable[[Any], Model] = lambda model: model  # from what was trained to what is used
    prefetches: bool = False  # whether `batch` is picklable, and slow enough for worker processes to pay


@dataclass
class Trained:
    model: Any
    progress: Progress

    def report(self) -> dict[str, Any]:
        return {
            "steps": self.progress.step,
            "seconds": round(self.progress.seconds, 2),
            "parameters": sum(weight.numel() for weight in self.model.parameters()),
            "target_tokens": self.progress.tokens,
            "target_tokens_per_second": round(self.progress.tokens / self.progress.seconds),
        }


def train(job: Job, settings: LoopSettings, checkpoints: Checkpoints, listeners: Sequence[Listener] = ()) -> Trained:
    """Train to the first limit, from the latest usable checkpoint. The writer has called `checkpoints.begin`."""
    keep_freed_memory()
    try:
        return _Loop(job, settings, checkpoints, listeners).run()
    except torch.OutOfMemoryError:
        raise NmtflowError(
            "the GPU ran out of memory: choose a smaller model, or lower batch_tokens and raise accumulate"
        ) from None


class _Loop:
    def __init__(
        self, job: Job, settings: LoopSettings, checkpoints: Checkpoints, listeners: Sequence[Listener]
    ) -> None:
        self.job = job
        self.settings = settings
        self.checkpoints = checkpoints
        self.listeners = listeners
        self.device = pick_device(settings.device)
        self.group = ProcessGroup(self.device)
        self.writes = self.group.rank == 0
        torch.manual_seed(settings.seed)
        self.trainer = Trainer(job.build(), job.loss, settings, self.device, self.group)
        self.progress = Progress.create_initial()
        if saved := self.group.broadcast(checkpoints.latest() if self.writes else None):
            self.progress, tensors = saved
            self.trainer.restore(tensors)
            if self.progress.scaler:
                self.trainer.scaler.load_state_dict(self.progress.scaler)
        self.checkpoint_writer = CheckpointWriter(checkpoints)
        self.batches = BatchPrefetcher(job.batch, self._iterate_batch_indices(), self._count_batch_workers())
        self.queued_steps: deque[torch.cuda.Event] = deque()
        self.pending: list[tuple[Update, int]] = []  # with their sizes
        self.unreported: list[_StepFigures] = []
        self.rate = 0.0

    def _iterate_batch_indices(self) -> Iterator[int]:
        accumulate, group = self.settings.accumulate, self.group
        firsts = itertools.count(self.progress.batches + group.rank * accumulate, group.size * accumulate)
        return (first + offset for first in firsts for offset in range(accumulate))

    def _count_batch_workers(self) -> int:
        """On a CPU, the training step itself uses every core."""
        if self.device.type == "cpu" or not self.job.prefetches:
            return 0
        return max(0, min(MAX_BATCH_WORKERS, cores() // self.group.local_size - 1))

    def run(self) -> Trained:
        with closing(self.batches), closing(self.checkpoint_writer):
            first_batch = self.job.batch(0)  # compiles the augmentation's kernels before the clock starts
            if self.device.type == "cuda":
                enable_fast_paths(self.trainer, first_batch)
            self.trainer.dry_run(self.job.largest_batch or first_batch)
            return self._train()

    def _train(self) -> Trained:
        progress, settings = self.progress, self.settings
        self.origin = time.perf_counter() - progress.seconds
        self.reported_at = progress.seconds
        with _deferred_stop() as signals:
            while not self._finished():
                stop = self._step(bool(signals))
                validates = progress.step % settings.validate_every == 0
                if validates or self._finished() or progress.step % settings.log_every == 0:
                    self._report(validates)
                before_decay = not progress.decayed and is_decaying(settings, progress.step, progress.seconds)
                if stop or before_decay or self._finished() or progress.step % settings.checkpoint_every == 0:
                    self._save(before_decay)
                if stop:
                    self.checkpoint_writer.wait()
                    log.info("Stopped and saved at step %d; run it again to go on", progress.step)
                    raise KeyboardInterrupt
            self.checkpoint_writer.wait()
        model = self.trainer.result
        if self.trainer.best and _badness(self._validate()) > progress.best:
            model.load_state_dict(self.trainer.best)
        return Trained(self.job.deliver(model).eval(), progress)

    def _finished(self) -> bool:
        done = share_done(self.settings, self.progress.step, self.progress.seconds)
        return done >= 1 or self.progress.stale >= (self.settings.patience or math.inf)

    def _step(self, wants_stop: bool) -> bool:
        """Returns whether any process wants to stop."""
        progress, settings, group = self.progress, self.settings, self.group
        # Seeding each step leaves no random state to save, on any device.
        seed = int(np.random.SeedSequence([settings.seed, progress.step, group.rank]).generate_state(1)[0])
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        torch.default_generator.manual_seed(seed)
        batches = [next(self.batches) for _ in range(settings.accumulate)]
        size, stop_requests = group.sum(sum(batch.size for batch in batches), 1 if wants_stop else 0)
        self.rate = learning_rate(settings, progress.step, progress.seconds, progress.plateaus)
        if is_decaying(settings, progress.step, progress.seconds):
            progress.decayed = True
        self.pending.append((self.trainer.train_step(batches, size, self.rate, progress.step), int(size)))
        if self.device.type == "cuda":
            self.queued_steps.append(torch.cuda.current_stream().record_event())
            if len(self.queued_steps) > MAX_QUEUED_STEPS:
                self.queued_steps.popleft().synchronize()
        progress.step += 1
        progress.batches += group.size * settings.accumulate
        progress.tokens += int(size)
        [progress.seconds] = group.sum(time.perf_counter() - self.origin if self.writes else 0)  # one clock for all
        return stop_requests > 0

    def _collect(self) -> None:
        """Fetch the pending steps' figures, which waits for the device, and stop if one is not finite."""
        if not self.pending:
            return
        losses = self.group.sum(*torch.stack([update.loss for update, _ in self.pending]).tolist())
        norms = torch.stack([update.gradient_norm for update, _ in self.pending]).tolist()
        step = self.progress.step - len(self.pending)
        for (update, size), loss, norm in zip(self.pending, losses, norms, strict=True):
            step += 1
            if not math.isfinite(loss):
                raise self._diverged("loss", step)
            if not math.isfinite(norm) and not update.skipped:
                raise self._diverged("gradient", step)
            self.unreported.append(_StepFigures(loss, None if update.skipped else norm, size))
            self.progress.interval_loss += loss
            self.progress.interval_tokens += size
        self.pending.clear()

    def _diverged(self, what: str, step: int) -> NmtflowError:
        return NmtflowError(
            f"the {what} became NaN or infinite at step {step}. "
            f"The likely cause is too high a learning_rate ({self.settings.learning_rate}), or no clipping. "
            f"The last good checkpoints are kept in {self.checkpoints.folder}"
        )

    def _report(self, validates: bool) -> None:
        self._collect()
        progress = self.progress
        figures = self._recent_figures()
        if validates or self._finished():
            scores = self._validate()
            figures |= scores
            if validates:  # a last, odd validation must not change what an extended run would do
                self._adapt(_badness(scores))
        progress.history.append({"step": progress.step} | figures)
        for listener in self.listeners:
            listener(progress.step, figures)

    def _recent_figures(self) -> dict[str, float]:
        """Of the steps since the last report."""
        progress = self.progress
        steps, self.unreported = self.unreported, []
        seconds = progress.seconds - self.reported_at
        self.reported_at = progress.seconds
        tokens = sum(step.size for step in steps)
        done = min(1, share_done(self.settings, progress.step, progress.seconds))
        figures = {
            "loss": sum(step.loss for step in steps) / tokens,
            "learning_rate": self.rate,
            "tokens_per_second": tokens / seconds,
            "step_seconds": seconds / len(steps),
            "seconds": progress.seconds,
            "done": done,
            "seconds_left": progress.seconds * (1 / done - 1),
        }
        if norms := [step.gradient_norm for step in steps if step.gradient_norm is not None]:
            figures["gradient_norm"] = sum(norms) / len(norms)
        return figures

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        with enable_triton(self.trainer.uses_triton):
            scores = self.job.validate(self.trainer.result.eval(), self.trainer.precision) if self.writes else {}
        return self.group.broadcast(scores)

    def _adapt(self, badness: float) -> None:
        progress, settings = self.progress, self.settings
        mean = progress.interval_loss / progress.interval_tokens
        earlier = progress.interval_means
        if settings.schedule == "plateau" and len(earlier) == 3 and mean > max(earlier):
            progress.plateaus += 1
        progress.interval_means = [*earlier, mean][-3:]
        progress.interval_loss = 0.0
        progress.interval_tokens = 0
        progress.stale += 1
        if badness < progress.best:
            progress.best = badness
            progress.stale = 0
            if settings.keep_best or settings.patience:
                self.trainer.keep_as_best()

    def _save(self, before_decay: bool) -> None:
        self._collect()
        if self.writes:
            self.progress.scaler = self.trainer.scaler.state_dict()
            self.checkpoint_writer.submit(self.progress, self.trainer.get_state_tensors(), before_decay)


class _StepFigures(NamedTuple):
    loss: float
    gradient_norm: float | None  # None if the step was skipped
    size: int


def _badness(scores: dict[str, float]) -> float:
    return -scores["dev_chrf"] if "dev_chrf" in scores else scores["dev_loss"]


@contextmanager
def _deferred_stop() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can save before it ends."""
    received: list[int] = []
    caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in caught}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
