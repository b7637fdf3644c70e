"""One MLflow run. Tracking never stalls or fails the work: if MLflow is away, there is one warning."""

import json
import logging
import os
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from nmtflow.files import fingerprint, link
from nmtflow.layout import root
from nmtflow.settings import flattened
from nmtflow.tracking.notes import DESCRIPTION, OWNER, as_markdown, end_orphans, this_process
from nmtflow.tracking.store import connect, is_mlflow_failure, without_credentials

FLUSH_SECONDS = 5
CURVES = ["loss", "dev_loss", "perplexity", "dev_perplexity", "dev_chrf"]
CURVES += ["learning_rate", "gradient_norm", "tokens_per_second"]
STOPPED = "Stopped before its end. Running it again goes on from its last checkpoint."
_FIRST_SECTION = "Curves"  # MLflow shows metrics with such a prefix above all others
_PARENT = "mlflow.parentRunId"
_VARIANT = "nmtflow.variant"
log = logging.getLogger(__name__)


class Run:
    def __init__(self, name: str, earlier_id: str | None = None, tags: Mapping[str, str] | None = None) -> None:
        """Goes on with the earlier run if this store has it."""
        self.id: str | None = None
        self._warned, self._away = False, False
        self._logged_params: dict[str, str] = {}
        self._logged_steps: set[int] = set()
        self._waiting: list[tuple[str, float, int, int]] = []
        self._closing = threading.Event()
        self._sender = threading.Thread(target=self._send_regularly, daemon=True)
        with self._tolerating():
            self.client, self.experiment = connect()
            found = earlier_id and self.client.search_runs([self.experiment], f"attributes.run_id = '{earlier_id}'")
            if found:
                self.id, self._logged_params = earlier_id, found[0].data.params
                self._logged_steps = {point.step for point in self.client.get_metric_history(self.id, "loss")}
                self.client.update_run(self.id, "RUNNING")
            else:
                self.id = self.client.create_run(
                    self.experiment, tags=_origin() | dict(tags or {}), run_name=name
                ).info.run_id
            self.client.set_tag(self.id, OWNER, this_process())
            end_orphans(self.client, self.experiment)

    def __enter__(self) -> Run:
        self._resumed_at = max(self._logged_steps, default=0)
        self._sender.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: Any) -> None:
        self._closing.set()
        self._sender.join()
        if kind is KeyboardInterrupt:
            self.describe([STOPPED])
        elif kind:
            self.describe([f"Failed: {without_credentials(str(error)) or kind.__name__}"[:2000]])
        if self.id:
            with self._tolerating():
                self._send()
                status = "FINISHED" if kind is None else "KILLED" if kind is KeyboardInterrupt else "FAILED"
                self.client.set_terminated(self.id, status)

    def listen(self, step: int, figures: Mapping[str, float]) -> None:
        """A listener for the loop. A resumed run repeats some steps, which are not logged twice."""
        if step not in self._logged_steps:
            self._logged_steps.add(step)
            self.metrics({name: figures[name] for name in CURVES if name in figures}, step)
            self.metrics({f"{_FIRST_SECTION}/{name}": figures[name] for name in CURVES[:2] if name in figures}, step)

    def metrics(self, figures: Mapping[str, Any], step: int = 0) -> None:
        numbers = {name: value for name, value in flattened(figures).items() if isinstance(value, int | float)}
        self._waiting += [(name, value, int(time.time() * 1000), step) for name, value in numbers.items() if self.id]

    def facts(self, values: Mapping[str, Any]) -> None:
        """Figures that are measured once. As metrics, each would be a chart of one bar."""
        if self._usable:
            from mlflow.entities import RunTag

            with self._tolerating():
                self.client.log_batch(self.id, tags=[RunTag(name, text) for name, text in _texts(values).items()])

    def rename(self, name: str) -> None:
        if self._usable:
            with self._tolerating():
                self.client.update_run(self.id, name=name)

    def describe(self, lines: Sequence[str], page: str | None = None) -> None:
        """`page` is one of the run's files, which is linked first."""
        if self._usable:
            first = (
                f"[Open {page}](#/experiments/{self.experiment}/runs/{self.id}/artifacts/{page})\n\n" if page else ""
            )
            with self._tolerating():
                self.client.set_tag(self.id, DESCRIPTION, first + as_markdown(lines))

    def params(self, values: Mapping[str, Any]) -> None:
        """MLflow refuses a second value for a parameter, so one that differs on a rerun becomes a tag."""
        if self._usable:
            from mlflow.entities import Param, RunTag

            texts, changed = _texts(values), self._contradicted(values)
            params = [Param(name, text) for name, text in texts.items() if name not in changed]
            with self._tolerating():
                self.client.log_batch(self.id, params=params, tags=[RunTag(name, texts[name]) for name in changed])

    @contextmanager
    def with_params(self, values: Mapping[str, Any]) -> Iterator[Run]:
        """This run or, if it has other values for these, a child that has them: a score belongs beside its settings."""
        changed = self._contradicted(values)
        if not changed:
            self.params(values)
            yield self
            return
        tags, earlier = {_PARENT: str(self.id), _VARIANT: fingerprint(self.id, changed)}, None
        with self._tolerating():
            found = self.client.search_runs([self.experiment], f"tags.`{_VARIANT}` = '{tags[_VARIANT]}'")
            earlier = found[0].info.run_id if found else None
        with Run(" ".join(f"{name}={text}" for name, text in changed.items()), earlier, tags) as child:
            child.params(values)
            yield child

    def data(self, digests: Mapping[str, str]) -> None:
        """Lineage: each file's path with its checksum."""
        if self._usable:
            from mlflow.entities import Dataset, DatasetInput

            sets = [Dataset(path, digest[:32], "local", json.dumps({"uri": path})) for path, digest in digests.items()]
            with self._tolerating():
                self.client.log_inputs(self.id, list(map(DatasetInput, sets)))

    def files(self, *paths: Path) -> None:
        """Logs fresh copies: DVC's outputs are read-only, and MLflow could not replace such a file on a rerun."""
        if self._usable:
            with self._tolerating(), TemporaryDirectory() as folder:
                for path in paths:
                    link(path, Path(folder, path.name), copy=True)
                self.client.log_artifacts(self.id, folder)

    def table(self, name: str, columns: Mapping[str, list[str]]) -> None:
        if self._usable:
            with self._tolerating():
                self.client.log_dict(self.id, {"columns": list(columns), "data": []}, name)  # log_table appends
                self.client.log_table(self.id, dict(columns), name)

    def model(self, folder: Path, scores: Mapping[str, float], step: int) -> None:
        if self._usable:
            from nmtflow.tracking.registry import logged_model

            with self._tolerating():
                from mlflow.entities import Metric

                model = logged_model(folder, self.id).removeprefix("models:/")
                now = int(time.time() * 1000)
                self.client.log_batch(self.id, [Metric(*score, now, step, model_id=model) for score in scores.items()])

    @property
    def _usable(self) -> bool:
        return self.id is not None and not self._away

    def _contradicted(self, values: Mapping[str, Any]) -> dict[str, str]:
        return {name: text for name, text in _texts(values).items() if self._logged_params.get(name, text) != text}

    def _send_regularly(self) -> None:
        process, sample = psutil.Process(), 0
        while self.id and not self._closing.wait(FLUSH_SECONDS):
            usage = {
                "cpu_utilization_percentage": psutil.cpu_percent(),
                "process_memory_megabytes": process.memory_info().rss / 1e6,
            }
            if sample % 3 == 0 and not self._away:
                self.metrics({f"system/{name}": value for name, value in usage.items()}, self._resumed_at + sample)
            sample += 1
            with self._tolerating():
                self._send()

    def _send(self) -> None:
        """What could not be sent waits for the next try."""
        from mlflow.entities import Metric

        while batch := self._waiting[:1000]:
            self.client.log_batch(self.id, [Metric(*entry) for entry in batch])
            del self._waiting[: len(batch)]
            self._away = False

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_mlflow_failure(error):
                raise
            if not self._warned:
                log.warning("MLflow failed, and the work goes on without it: %s", without_credentials(str(error))[:200])
            self._warned = self._away = True


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value)[:500] for name, value in flattened(values).items()}


def _origin() -> dict[str, str]:
    commit = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], cwd=root(), capture_output=True, text=True)
    tags = {
        "mlflow.source.name": "nmtflow",
        "mlflow.source.git.commit": commit.stdout.strip(),
        _PARENT: os.environ.get("NMTFLOW_PARENT_RUN", ""),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME", ""),
    }
    return {name: value for name, value in tags.items() if value}
