"""What every training stage does: it finds its run, trains only if that is unfinished, and delivers the result."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from nmtflow.files import fingerprint, link, replacing
from nmtflow.layout import is_experiment
from nmtflow.project.awaited import set_awaited
from nmtflow.project.outputs import output_folder
from nmtflow.project.records import Record, how_to_retrain, store_recorded_result
from nmtflow.project.runs import Request, StoredRun, runs_folder, stored_runs
from nmtflow.stages.inputs import TrainingInputs
from nmtflow.stages.snapshots import read_snapshot, request_in

EXTENDABLE_RUNS = 3  # of the workspace, and as many trials
log = logging.getLogger(__name__)


@dataclass
class Training:
    inputs: TrainingInputs
    run: StoredRun
    request: Request

    @classmethod
    def open(cls, inputs: TrainingInputs) -> Training:
        request, prepared = request_in(read_snapshot(inputs.stage)), inputs.prepared()
        with _lock(inputs.stage):
            store_recorded_result(inputs.stage, inputs.outputs())
            run = _run_for(inputs, request, prepared)
            run.note.accept(request, prepared)
            run.use(as_trial=is_experiment())
        training = cls(inputs, run, request)
        if training.is_finished():
            log.info("The finished model is kept. %s", how_to_retrain(inputs.stage))
        else:
            set_awaited(inputs.outputs()[0], True)
        return training

    @property
    def result(self) -> Path:
        """Holds the stage's outputs under their own paths."""
        return self.run.result(self.request.attempt)

    def is_finished(self) -> bool:
        return self.result.exists()

    def deliver(self, amend: Callable[[Path], Any] = lambda folder: None) -> None:
        """Puts the result in the workspace. `amend` gets the model's folder first; its files are links, to replace."""
        model = self.inputs.outputs()[0]
        for output in self.inputs.outputs():
            stored = self.result / output
            if stored.is_dir():
                with output_folder(output) as draft:
                    link(stored, draft)
                    if output == model:
                        amend(draft)
            else:
                with replacing(output) as draft:
                    shutil.copyfile(stored, draft)
        Record(self.run.note, self.request.attempt, fingerprint(model)).save(self.inputs.stage)
        set_awaited(model, False)
        self._drop_old_checkpoints()

    def _drop_old_checkpoints(self) -> None:
        with _lock(self.inputs.stage):
            alike = [run for run in stored_runs(self.inputs.stage) if run.is_trial == self.run.is_trial]
            finished = [run for run in alike if run.checkpoints() and run.is_finished()]
            for run in finished[EXTENDABLE_RUNS:]:
                run.drop_all_but_results()


def _lock(stage: str) -> FileLock:
    return FileLock(runs_folder(stage) / "lock")


def _run_for(inputs: TrainingInputs, request: Request, prepared: str) -> StoredRun:
    runs = [run for run in stored_runs(inputs.stage) if run.note.has_data_for(request, prepared)]
    if serving := next((run for run in runs if run.serves(request)), None):
        return serving
    if begun := next((run for run in runs if _is_just_begun(run, request)), None):
        return begun
    new = StoredRun.new(inputs.stage, request)
    stopped = [run for run in runs if not run.is_trial and run.stopped_with_larger_batches(request)]
    if stopped and not is_experiment():
        log.info("Going on with smaller batches, from the weights of the run that stopped")
        new.continue_from(stopped[0], request.attempt)
    else:
        with replacing(new.data, folder=True) as draft:
            inputs.keep_data(draft)
    return new


def _is_just_begun(run: StoredRun, request: Request) -> bool:
    """It has no checkpoint yet, so it is worth nothing once the code has changed."""
    same_settings = not run.note.settings.differences(request.settings)
    return same_settings and run.data.exists() and run.note.code == request.source.code
