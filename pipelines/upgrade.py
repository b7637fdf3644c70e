"""`nmtflow upgrade`, and asking for a fresh model."""

import subprocess

from nmtflow.errors import NmtflowError
from nmtflow.layout import GRAPH, PARAMS, SETTINGS, TRANSLATOR
from nmtflow.project.activity import running_stages
from nmtflow.project.params import load_params
from nmtflow.project.records import Record, how_to_retrain
from nmtflow.project.releases import RELEASE, Release
from nmtflow.project.runs import Request, stored_runs
from nmtflow.project.upgrade import outdated_defaults, rewrite, set_in_params, upgraded_graph, upgraded_params
from nmtflow.settings import suggest
from nmtflow.stages.adoption import LOCK, adopt_old_results
from nmtflow.stages.snapshots import current_snapshots, inputs_of, requests_in
from nmtflow.text.profile import Profile

_SECTIONS = {"lm": "language_models", "probe": "probes"}


def upgrade_project() -> list[str]:
    """Says what was done. The release is recorded last, so an upgrade that was cut short can be run again."""
    if running := running_stages():
        raise NmtflowError(f"{', '.join(running)} is running: upgrade when it has ended or been stopped")
    before, now = Release.of_project(), Release.installed()
    texts = {GRAPH: upgraded_graph(before, now), PARAMS: upgraded_params(before)}
    changed = [path for path, text in texts.items() if text != path.read_text(encoding="utf-8")]
    _restore_snapshots()
    for path in changed:
        rewrite(path, texts[path])
    adopt_old_results()
    now.save()
    subprocess.run(["git", "add", RELEASE], capture_output=True)  # an experiment sees only what git knows
    names = " and ".join(map(str, changed))
    lines = [f"Updated {names}; `git diff` shows how." if changed else "dvc.yaml and params.yaml are up to date."]
    if outdated := outdated_defaults(load_params(), before, now):
        defaults = ", ".join(f"{name}: {'null' if value is None else value}" for name, value in outdated.items())
        lines.append(f"params.yaml keeps its values. To take the new defaults, set {defaults}")
    for stage, request in requests_in(current_snapshots()).items():
        lines += _fate(stage, request)
    if (profile := Profile.load(TRANSLATOR)) and profile.has_rare_words:
        lines.append(
            f"{TRANSLATOR}/text.json lists rare words of the training text: retrain before you share the model"
        )
    return lines


def ask_for_retraining(stage: str) -> str:
    """It is a setting, so that the request shows in git, reaches every clone, and can be taken back."""
    stages = requests_in(current_snapshots())
    if stage not in stages:
        raise NmtflowError(f"no stage {stage} trains a model; {suggest(stage, stages)}")
    kind, _, name = stage.partition("@")
    path = [_SECTIONS[kind], name, "training", "retrains"] if kind in _SECTIONS else ["train", "retrains"]
    count = inputs_of(stage, load_params()).loop.retrains + 1
    set_in_params(path, count)
    return f"Set {'.'.join(path)} to {count}. The next `dvc repro` trains afresh; the present model stays until then."


def _restore_snapshots() -> None:
    """Under version 0.2's graph, DVC deletes them before `configure` can say that the project needs upgrading."""
    if LOCK.exists() and not SETTINGS.exists():
        from nmtflow.project.dvc_access import restore

        restore(SETTINGS)


def _fate(stage: str, request: Request) -> list[str]:
    record = Record.load(stage)
    if record and record.satisfies(request):
        if record.run.code == request.source.code:
            return []
        return [f"{stage}: the finished model is kept, without this version's improvements. {how_to_retrain(stage)}"]
    resumable = [run for run in stored_runs(stage) if run.serves(request) and run.note.source_like(request)]
    if resumable:
        return [f"{stage}: the next run goes on from its checkpoints, with its own data. {how_to_retrain(stage)}"]
    return []
