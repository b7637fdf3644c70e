"""What can be deleted without touching the current outputs, recent champions, or a run that could go on."""

import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from nmtflow.corpus.download import Downloads
from nmtflow.errors import NmtflowError
from nmtflow.files import read_json
from nmtflow.layout import GENERATED, TRANSLATOR, root, state
from nmtflow.project import dvc_access
from nmtflow.project.activity import running_stages
from nmtflow.project.params import Params
from nmtflow.project.records import Record
from nmtflow.project.runs import Request, StoredRun, runs_folder, stored_runs
from nmtflow.tracking.registry import forget_model, spare_models

_TRASH = ".trash"


@dataclass
class Disposable:
    what: str
    remove: Callable[[], object]
    files: list[Path] = field(default_factory=list)
    size: int = 0  # what removing it frees, after those before it


@contextmanager
def nothing_running() -> Iterator[None]:
    """Keeps flows and sweeps from starting meanwhile."""
    with ExitStack() as locks:
        try:
            for name in ("flow", "sweep"):
                locks.enter_context(FileLock(state() / f"{name}.lock", blocking=False))
        except Timeout:
            raise NmtflowError(f"a {name} is running: prune when it has ended") from None
        _refuse_if_running()
        yield


def disposables(params: Params, requests: dict[str, Request], *, experiments: bool, commits: bool) -> list[Disposable]:
    items = [*_runs(requests), *_generated(params), *_downloads(params)]
    items += [*_in_dvc(experiments, commits), *_tracked_models(params)]
    unlinked = Counter[int]()
    for item in items:
        for status in map(Path.stat, item.files):
            unlinked[status.st_ino] += 1
            if unlinked[status.st_ino] == status.st_nlink:
                item.size += status.st_size
    return items


def dispose(items: list[Disposable]) -> None:
    for item in items:
        _refuse_if_running()  # the user may have taken long to answer
        item.remove()


def _refuse_if_running() -> None:
    if running := running_stages():
        raise NmtflowError(f"{', '.join(running)} is running: prune when it has ended")


def _remove_directory(directory: Path) -> None:
    """Rename first: if the process is killed, no stage can reuse a partial directory, and the next `prune` lists it."""
    trash = directory.with_name(_TRASH)
    if directory != trash:
        trash.mkdir(exist_ok=True)
        directory.rename(trash / uuid.uuid4().hex)
    if trash.exists():
        shutil.rmtree(trash)


def _files(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def _runs(requests: dict[str, Request]) -> Iterator[Disposable]:
    for stage in sorted(folder.name for folder in (state() / "checkpoints").glob("*/")):
        runs = stored_runs(stage)
        needed = _needed_runs(stage, runs, requests.get(stage))
        for directory in sorted(set(runs_folder(stage).glob("*/")) - {run.folder for run in runs}):
            what = f"files of {stage} that belong to no run ({directory.name[:6]})"
            yield Disposable(what, partial(shutil.rmtree, directory), _files(directory))
        for run in runs:
            if run.note.name not in needed:
                condition = "finished" if run.is_finished() else "unfinished"
                kind = "trial" if run.is_trial else "run"
                what = f"checkpoints of an earlier, {condition} {kind} of {stage} ({run.note.name[:6]})"
                yield Disposable(what, partial(_remove_directory, run.folder), _files(run.folder))


def _needed_runs(stage: str, runs: list[StoredRun], request: Request | None) -> set[str]:
    """The present model's, the workspace's latest, and those that the present settings could resume or extend."""
    needed = [run for run in runs if not run.is_trial][:1]
    if request:
        alike = [run for run in runs if run.serves(request) or run.stopped_with_larger_batches(request)]
        same_files = [run for run in alike if run.note.source_like(request)]
        needed += same_files or alike[:1]  # other files may well give the same data
    record = Record.load(stage)
    return {run.note.name for run in needed} | ({record.run.name} if record else set())


def _generated(params: Params) -> Iterator[Disposable]:
    """Work that was begun since `clean` last finished may be about to resume."""
    note = root() / GENERATED / "in-use.json"
    is_on = params.distillation.is_on or params.back_translation.is_on
    for folder in sorted(note.parent.glob("*/")):
        is_recent = not note.exists() or folder.stat().st_mtime > note.stat().st_mtime
        if folder.name == _TRASH or not (is_on and (is_recent or folder.name in read_json(note))):
            what = f"generated text, or the model that made it, that is no longer used ({folder.name[:6]})"
            yield Disposable(what, partial(_remove_directory, folder), _files(folder))


def _downloads(params: Params) -> Iterator[Disposable]:
    downloads = Downloads(root(), state())
    wanted = tuple(downloads.kept(archive).name for archive in params.corpus.all_archives() if archive.is_remote)
    for file in sorted(downloads.folder.glob("*-*")):
        if file.is_file() and not file.name.startswith(wanted) and file.suffix not in (".lock", ".version"):
            yield Disposable(f"the download {file.name}, which params.yaml no longer lists", file.unlink, [file])


def _in_dvc(experiments: bool, commits: bool) -> Iterator[Disposable]:
    """An experiment goes whole or stays whole: applying one without its outputs would leave no model."""
    if experiments and (names := dvc_access.experiment_names()):
        what = f"{len(names)} DVC experiments (their runs and scores stay in MLflow)"
        yield Disposable(what, partial(dvc_access.remove_experiments, names))
    keeping = {"keep_commits": not commits, "keep_experiments": not experiments}
    if unused := dvc_access.unused_in_cache(**keeping):
        what = f"{len(unused)} files in DVC's cache, the outputs of earlier runs"
        yield Disposable(what, partial(dvc_access.collect_garbage, **keeping), unused)


def _tracked_models(params: Params) -> Iterator[Disposable]:
    for model, folder in spare_models(TRANSLATOR, params.train.start_from):
        what = f"MLflow's copy of the model {model.model_id}, which is no recent champion (its run and scores stay)"
        yield Disposable(what, partial(forget_model, model, folder), _files(folder))
