"""All that nmtflow asks of DVC from Python. Most of it is not DVC's public interface, so its version is capped.

Run as a module, this is the `dvc` command, except that it notes why it failed.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import dvc.api
from dvc.cli import main
from dvc.exceptions import DvcException
from dvc.lock import LockError
from dvc.repo import Repo
from dvc_data.hashfile.hash import hash_file

from nmtflow.errors import NmtflowError, TransientError
from nmtflow.project.failures import note_failure


def stage_needs() -> dict[str, list[str]]:
    """Each stage, the user's own too, with those that it needs, in an order in which they can run."""
    with _repository() as repo:
        needs = {
            stage.addressing: [other.addressing for other in repo.index.graph.successors(stage) if other.cmd]
            for stage in _stages(repo)
        }
    return {name: needs[name] for name in TopologicalSorter(needs).static_order()}


def changed_stages(*names: str) -> set[str]:
    """Of those named. `dvc status` cannot say while a stage holds its lock; this takes none."""
    with _repository() as repo:
        return {stage.addressing for stage in _stages(repo) if stage.addressing in names and _has_changed(stage)}


def first_uncached(files: list[Path]) -> Path | None:
    with _repository() as repo:
        for file in files:
            _, md5 = hash_file(str(file.absolute()), repo.fs, "md5", repo.state)
            if not repo.cache.local.exists(md5.value):
                return file
    return None


def restore(output: Path) -> None:
    """From the cache, if it has it."""
    with _repository() as repo:
        repo.checkout([str(output)], allow_missing=True)


def unused_in_cache(*, keep_commits: bool, keep_experiments: bool) -> list[Path]:
    with _repository() as repo:
        cache = repo.cache.local
        if not Path(cache.path).is_relative_to(repo.root_dir):  # a shared cache serves other projects too
            return []
        found = repo.used_objs(all_commits=keep_commits, all_experiments=keep_experiments, force=True, skip_failed=True)
        used = {item.value for items in found.values() for item in items}
        return [Path(cache.oid_to_path(name)) for name in cache.all() if name not in used]


def collect_garbage(*, keep_commits: bool, keep_experiments: bool) -> None:
    with _repository() as repo:
        repo.gc(
            workspace=True, all_commits=keep_commits, all_experiments=keep_experiments, force=True, skip_failed=True
        )


def experiment_names() -> list[str]:
    with _repository() as repo:
        return [name for group in repo.experiments.ls(all_commits=True).values() for name, _ in group]


def remove_experiments(names: list[str]) -> None:
    with _repository() as repo:
        repo.experiments.remove(names)


def is_whole(experiment: str) -> bool:
    """Whether the cache still has all that the experiment made, so that it can be applied."""
    with _repository() as repo, repo.switch(experiment):
        outputs = [output for output in repo.index.outs if output.use_cache and output.hash_info]
        return not any(output.changed_cache() for output in outputs)


def read_from(experiment: str, path: str) -> str:
    return dvc.api.read(path, rev=experiment)


@contextmanager
def _repository() -> Iterator[Any]:
    logging.getLogger("dvc").setLevel(logging.ERROR)  # it warns of each output that is not made yet
    try:
        with Repo() as repo:
            yield repo
    except DvcException as error:
        raise _as_ours(error) from None


def _stages(repo: Any) -> list[Any]:
    return [stage for stage in repo.index.stages if stage.cmd]


def _has_changed(stage: Any) -> bool:
    return stage.always_changed or stage.changed_stage() or any(item.status() for item in (*stage.deps, *stage.outs))


def _as_ours(error: BaseException) -> NmtflowError:
    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    message = " ".join(": ".join(map(str, causes)).split())
    is_busy = any(isinstance(cause, LockError) for cause in causes)
    return TransientError(message) if is_busy else NmtflowError(message)


class _FailureNoter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            note_failure(_as_ours(record.exc_info[1]))


if __name__ == "__main__":
    logging.getLogger("dvc").addHandler(_FailureNoter(logging.ERROR))
    sys.exit(main(sys.argv[1:]))
