"""A training session as a stage holds it: tracked in MLflow, with its progress in view."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmtflow.decoding.scoring import perplexity
from nmtflow.files import read_json, replacing, write_json
from nmtflow.progress import progress
from nmtflow.project.activity import report_activity
from nmtflow.stages.naming import run_name
from nmtflow.stages.training import Training
from nmtflow.tracking.run import Run
from nmtflow.training.loop import Job, Listener, Trained
from nmtflow.training.session import training_session
from nmtflow.training.settings import LoopSettings

ACTIVITY_SECONDS = 2
log = logging.getLogger(__name__)


@dataclass
class Session:
    trained: Trained
    tracked: Run
    result: Path  # where to write the stage's outputs, under their own paths


@contextmanager
def session_of(
    training: Training,
    job: Job,
    title: str,
    params: dict[str, Any],
    data: dict[str, str],
    chosen: LoopSettings | None = None,
) -> Iterator[Session]:
    """`chosen` replaces the stage's own settings, if some of those are `auto`."""
    settings = chosen or training.inputs.loop
    with tracked_run(training, title) as tracked, progress("Training") as show:
        tracked.params(params)
        tracked.data(data)
        track = _tracker(tracked, training.inputs.predicts_tokens)
        with (
            training_session(
                training.run.folder, job, settings, [track, _viewer(show)], training.request.attempt
            ) as trained,
            replacing(training.result, folder=True) as draft,
        ):
            summary = "Trained %(steps)d steps in %(seconds).0f s, %(target_tokens_per_second)d targets/s"
            log.info(summary, trained.report())
            for row in trained.progress.history:  # an extended run began in another
                track(int(row["step"]), row)
            tracked.describe([summary % trained.report() + "."])
            yield Session(trained, tracked, draft)


@contextmanager
def tracked_run(training: Training, title: str) -> Iterator[Run]:
    """The attempt's one MLflow run, however often it is resumed."""
    note = training.result.with_name("mlflow.json")
    with Run(run_name(training, title), read_json(note) if note.exists() else None) as tracked:
        if tracked.id:
            write_json(note, tracked.id)
        yield tracked


def _tracker(tracked: Run, predicts_tokens: bool) -> Listener:
    def listen(step: int, figures: dict[str, float]) -> None:
        if predicts_tokens:
            figures = figures | {"perplexity": perplexity(-figures["loss"], 1)}
        tracked.listen(step, figures)

    return listen


def _viewer(show: Callable[[float | None, str], None]) -> Listener:
    noted = 0.0

    def listen(step: int, figures: dict[str, float]) -> None:
        nonlocal noted
        if name := next((name for name in ("dev_perplexity", "dev_loss") if name in figures), None):
            log.info("At step %d, %s is %.4g", step, name.replace("_", " "), figures[name])
        show(figures["done"], f"step {step}, loss {figures['loss']:.4g}, {figures['tokens_per_second']:,.0f}/s")
        if time.monotonic() - noted > ACTIVITY_SECONDS:
            report_activity(step=step, seconds_left=round(figures["seconds_left"]))
            noted = time.monotonic()

    return listen
