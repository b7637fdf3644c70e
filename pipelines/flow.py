"""The pipeline as a Prefect flow: one task for each stage that DVC lists."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect import flow, get_client, get_run_logger, runtime, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.states import Cancelled, Completed, Crashed, State

from nmtflow.corpus.lines import read_lines
from nmtflow.errors import NmtflowError, TransientError
from nmtflow.files import read_json, write_json
from nmtflow.layout import REPORTS, TRANSLATOR, state
from nmtflow.pipelines.dvc_process import run_dvc
from nmtflow.project.dvc_access import changed_stages, stage_needs
from nmtflow.project.held_out import held_out_file
from nmtflow.project.params import load_params
from nmtflow.project.paths import enter_project
from nmtflow.project.releases import require_upgraded
from nmtflow.project.summary import score_lines
from nmtflow.settings import suggest
from nmtflow.tracking.promotion import Candidate, promote
from nmtflow.tracking.registry import registered_name
from nmtflow.tracking.store import run_link

RETRY_SECONDS = [5.0, 30.0, 120.0]


class _NoTraceback(logging.Filter):
    """Prefect logs every failure with its traceback, but this error type says all in one line."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], NmtflowError):
            record.exc_info = None
        return True


for _name in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_name).addFilter(_NoTraceback())


def _is_transient(_task: Any, _run: Any, ending: Any) -> bool:
    return isinstance(ending.data, TransientError)


retrying_task = task(
    retries=len(RETRY_SECONDS),
    retry_delay_seconds=RETRY_SECONDS,
    retry_condition_fn=_is_transient,
    cache_policy=NO_CACHE,
)


def _reproduce(name: str) -> State | None:
    try:
        if changed_stages(name):  # asking here saves starting DVC for each fresh stage
            run_dvc(["repro", "--single-item", name], get_run_logger())
        else:
            get_run_logger().info("Up to date")
    except KeyboardInterrupt, TerminationSignal:  # which Prefect would call a crash
        return Cancelled(message="Stopped; the next run goes on from here")
    return None


def _promote() -> str:
    params, run = load_params(), read_json(REPORTS / "train.json")["mlflow_run"]
    languages = params.corpus.languages
    sources, references = (read_lines(held_out_file("dev", code)) for code in languages)
    candidate = Candidate(TRANSLATOR, run, list(zip(sources, references, strict=True)), not params.corpus.dev)
    verdict = promote(registered_name(params.promotion, languages), candidate, params.promotion, params.evaluate)
    get_run_logger().info("%s", verdict)
    return verdict + (f"\n\n[The run in MLflow]({run_link(run)})" if run else "")


@flow(name="nmtflow")
def pipeline(project: str, stages: list[str] | None = None) -> Any:
    """Brings the stages up to date, then registers the translator and promotes it if it is better."""
    enter_project(Path(project))
    with only_run() as alone:
        if not alone:
            return Completed(name="Skipped", message="An earlier run is still going")
        require_upgraded()
        load_params()  # names a wrong setting more clearly than DVC's reading of dvc.yaml would
        done: dict[str, Any] = {}
        for name, needed in _plan(stages or []).items():
            stage_task = retrying_task(_reproduce).with_options(name=name, task_run_name=name)
            done[name] = stage_task(name, wait_for=[done[other] for other in needed], return_state=True)
            if done[name].is_cancelled():
                return Cancelled(message=f"Stopped during {name}; the next run goes on from there")
            done[name].result()
        verdict = (
            retrying_task(_promote).with_options(name="promote", task_run_name="promote")()
            if "evaluate" in done
            else ""
        )
        with suppress(NmtflowError):  # no stage that scores was asked for
            scores = "\n".join(score_lines())
            get_run_logger().info("%s", scores)
            create_markdown_artifact(f"```\n{scores}\n```\n\n{verdict}", key="summary")
    return None


def run_once(project: str, stages: list[str]) -> None:
    load_params()
    _plan(stages)
    ending = pipeline(project, stages, return_state=True)
    if ending.is_cancelled():
        raise KeyboardInterrupt
    ending.result()
    if ending.name == "Skipped":
        raise NmtflowError("another run of this project is still going")


@contextmanager
def only_run() -> Iterator[bool]:
    """A file lock, not Prefect's concurrency limit, whose lease is lost when the server restarts."""
    lock, note = FileLock(state() / "flow.lock"), state() / "flow-run.json"
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield False
        return
    try:
        if note.exists():  # the lock was free, so if the last run still looks alive it was killed
            with get_client(sync_client=True) as client, suppress(ObjectNotFound):
                condition = client.read_flow_run(last := read_json(note)).state
                if condition and not condition.is_final():
                    client.set_flow_run_state(last, Crashed(message="Its process ended"), force=True)
        write_json(note, runtime.flow_run.id)
        yield True
    finally:
        lock.release()


def _plan(targets: list[str]) -> dict[str, list[str]]:
    """The targets and what they need, in order. `probe` stands for every `probe@...`."""
    needs = stage_needs()
    for target in set(targets) - set(needs) - {name.partition("@")[0] for name in needs}:
        raise NmtflowError(f"no stage {target}; {suggest(target, needs)}")
    wanted = {name for name in needs if not targets or name in targets or name.partition("@")[0] in targets}
    for name in reversed(needs):
        wanted.update(needs[name] if name in wanted else ())
    return {name: needed for name, needed in needs.items() if name in wanted}
