"""A training's name in MLflow, which starts with what sets it apart from the one before."""

import os

from nmtflow.project.records import Record
from nmtflow.project.runs import Request, RunNote, stored_runs
from nmtflow.stages.training import Training

TRIAL = "NMTFLOW_TRIAL"  # set by a sweep
_SHORT_NAMES = {"learning_rate": "lr", "weight_decay": "decay", "batch_tokens": "batch", "max_steps": "steps"}
_MOST_SETTINGS = 3
_LONGEST_VALUE = 30


def run_name(training: Training, title: str) -> str:
    apart = os.environ.get(TRIAL) or _changes(training)
    return f"{apart}, {title}" if apart else title


def short(setting: str, value: object) -> str:
    key = setting.rpartition(".")[2]
    return f"{_SHORT_NAMES.get(key, key)}={str(value)[-_LONGEST_VALUE:]}"


def _changes(training: Training) -> str:
    stage, request = training.inputs.stage, training.request
    record = Record.load(stage)
    others = [run.note for run in stored_runs(stage) if not run.is_trial and run.folder != training.run.folder]
    before = record.run if record else next(iter(others), None)
    changes = _differences(before, request) if before else []
    if record and record.attempt != request.attempt:
        _, steps, _, minutes = request.attempt.split("-", 3)
        changes += [
            short(name, limit) for name, limit in (("steps", steps), ("minutes", minutes)) if limit[0].isdigit()
        ]
    return " ".join(changes[:_MOST_SETTINGS]) + (" …" if changes[_MOST_SETTINGS:] else "")


def _differences(before: RunNote, request: Request) -> list[str]:
    values = request.settings.values | request.source.origin.values
    names = before.settings.differences(request.settings)
    if before.sources and not before.source_like(request):
        names |= before.sources[-1].origin.differences(request.source.origin)
    stated = set(before.settings.values.get("recipe.chooses", [])) - set(values.get("recipe.chooses", []))
    of_text = {name for name in names if name.startswith(("files.", "corpus.", "texts"))}
    settings = sorted((names | stated) - of_text - {"recipe.chooses", "parent"})
    return (["new text"] if of_text else []) + [short(name, values.get(name)) for name in settings]
