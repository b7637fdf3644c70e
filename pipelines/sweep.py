"""A grid of settings, each combination a DVC experiment in a temporary copy of the project."""

import itertools
import json
import math
import re
import subprocess
from dataclasses import dataclass

from filelock import FileLock
from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact

from nmtflow.errors import NmtflowError
from nmtflow.files import fingerprint, read_json, write_json
from nmtflow.layout import root, state
from nmtflow.pipelines.dvc_process import run_dvc
from nmtflow.pipelines.flow import retrying_task
from nmtflow.project import dvc_access
from nmtflow.project.create import git_identity
from nmtflow.project.params import Params, load_params
from nmtflow.settings import assign, flattened, parse, setting_value
from nmtflow.stages.naming import TRIAL, short
from nmtflow.stages.snapshots import current_snapshots
from nmtflow.tracking.run import Run

MAX_TRIALS = 1000


@dataclass
class Goal:
    """What a sweep runs and ranks by. Always on dev, by a score that ignores the vocabulary."""

    stage: str
    report: str
    score: str
    higher_is_better: bool = False


def run_sweep(grid: list[str]) -> str:
    params, choices = load_params(), {}
    for axis in grid:
        key, equals, values = axis.partition("=")
        if not equals or not values:
            raise NmtflowError(f"a sweep takes KEY=VALUE,VALUE..., not {axis!r}")
        choices[key.strip()] = [value.strip() for value in values.split(",")]
    if math.prod(map(len, choices.values())) > MAX_TRIALS:
        raise NmtflowError(f"a sweep takes at most {MAX_TRIALS} trials")
    trials = [
        [f"{key}={value}" for key, value in zip(choices, row, strict=True)]
        for row in itertools.product(*choices.values())
    ]
    for trial in trials:  # find a typo before hours are spent
        parse(Params, assign(json.loads(json.dumps(params.as_written())), trial), "sweep")
    if subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True).returncode:
        raise NmtflowError("DVC's experiments need a git commit: commit dvc.yaml and params.yaml first")
    with FileLock(state() / "sweep.lock"):  # `prune` takes it too
        return sweep(fingerprint(current_snapshots())[:8], trials, _goal(list(choices)))


def _goal(keys: list[str]) -> Goal:
    owners = {tuple(key.split(".")[:2]) if key.startswith(("probes.", "language_models.")) else () for key in keys}
    if len(owners) > 1:
        raise NmtflowError("a sweep's settings must all belong to the translator, one language model or one probe")
    match owners.pop():
        case ("probes", name):
            return Goal(f"probe@{name}", f"reports/probes/{name}.json", "dev_loss")
        case ("language_models", name):
            return Goal(f"lm@{name}", f"reports/lm/{name}.json", "dev.bits_per_character")
    return Goal("publish", "reports/evaluate.json", "dev.chrf", higher_is_better=True)


def _try(name: str, trial: list[str], goal: Goal, parent: str | None) -> float:
    """A trial's name comes from all its inputs, so one that an earlier sweep finished is not run again."""
    if name in dvc_access.experiment_names() and not dvc_access.is_whole(name):
        dvc_access.remove_experiments([name])
    if name not in dvc_access.experiment_names():
        options = [part for assignment in trial for part in ("--set-param", _for_dvc(assignment))]
        environment = git_identity(root()) | {"NMTFLOW_PARENT_RUN": parent or "", TRIAL: _label(trial)}
        run_dvc(["exp", "run", "--temp", "--name", name, *options, goal.stage], get_run_logger(), environment)
    return float(flattened(json.loads(dvc_access.read_from(name, goal.report)))[goal.score])


def _label(trial: list[str]) -> str:
    return " ".join(short(*assignment.split("=", 1)) for assignment in trial)


def _for_dvc(assignment: str) -> str:
    """In Hydra's grammar, where a bare text has only ASCII letters and `++` also sets what params.yaml leaves out."""
    key, _, text = assignment.partition("=")
    value = setting_value(key, text)
    if isinstance(value, str):
        escaped = re.sub(r"(\\*)('|$)", lambda found: found[1] * 2 + (found[2] and "\\'"), value)
        return f"++{key}='{escaped}'"
    return f"++{key}={text}"


@flow(name="nmtflow-sweep", validate_parameters=False)
def sweep(base: str, trials: list[list[str]], goal: Goal) -> str:
    note = state() / "sweeps" / f"{fingerprint(base, trials)}.json"
    scored, failed, labels = [], [], {}
    keys = ", ".join(assignment.partition("=")[0].rpartition(".")[2] for assignment in trials[0])
    with Run(f"sweep of {keys}", read_json(note) if note.exists() else None) as group:
        write_json(note, group.id)
        for trial in trials:
            name = f"trial-{fingerprint(base, trial)[:8]}"
            labels[name] = _label(trial)
            try:
                score = retrying_task(_try).with_options(name="trial", task_run_name=name)(name, trial, goal, group.id)
                scored.append((score, name, " ".join(trial)))
            except NmtflowError as error:
                failed.append(("failed", "", f"{' '.join(trial)} ({error})"))
        scored.sort(reverse=goal.higher_is_better)
        if scored:  # MLflow lists a sweep with its trials folded away
            best_score, best_name, _ = scored[0]
            group.rename(f"{labels[best_name]}, the best of {len(trials)} in a sweep")
            group.metrics({goal.score: best_score})
        rows = [(f"{score:.5g}", *rest) for score, *rest in scored] + failed
        titles = goal.score, "experiment", "settings"
        group.describe([f"{goal.score} {score}: {settings} ({name})" for score, name, settings in rows[:20]])
        group.table("ranking.json", dict(zip(titles, map(list, zip(*rows, strict=True)), strict=True)))
    table = "\n".join("{:24}{:16}{}".format(*row) for row in (titles, *rows))
    create_markdown_artifact(
        "\n".join(f"    {line}" for line in table.splitlines()), key="sweep"
    )  # indented: plain text
    if not scored:
        raise NmtflowError(f"every trial failed, the first with: {failed[0][2]}")
    return table
