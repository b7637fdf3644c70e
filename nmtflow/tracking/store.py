"""The MLflow store: the server in MLFLOW_TRACKING_URI, or else a SQLite file in the project.

Only this module uses anything that MLflow keeps private: that file's tables, and how it is made.
"""

import logging
import os
import re
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from traceback import walk_tb
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock

from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, replacing, write_json
from nmtflow.layout import root, state

TRAINING_VIEW = "?workflowType=machine_learning"  # a link without it opens the view for generative AI
TRANSFER_SECONDS = 3600
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_ENVIRONMENT = {
    _TIMEOUT: "15",  # by default a call to a server that is down blocks for minutes
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}
log = logging.getLogger(__name__)


class StoreError(NmtflowError):
    """A failure of MLflow or its store."""


def local_folder() -> Path | None:
    return None if os.environ.get("MLFLOW_TRACKING_URI") else state() / "mlflow"


def tracking_uri() -> str:
    folder = local_folder()
    return (
        f"sqlite:///{folder / 'mlflow.db'}".replace("%", "%25").replace("?", "%3F")
        if folder
        else os.environ["MLFLOW_TRACKING_URI"]
    )


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def dashboard_note() -> Path:
    """Holds the address at which `nmtflow dashboard` last listened."""
    return state() / "dashboard.json"


def run_link(run: str) -> str:
    own = read_json(dashboard_note()) if dashboard_note().exists() else "http://127.0.0.1:5000"
    server = tracking_uri() if tracking_uri().startswith("http") else own
    return f"{without_credentials(server).rstrip('/')}/#/experiments/{connect()[1]}/runs/{run}{TRAINING_VIEW}"


def connect() -> tuple[Any, str]:
    """A client, and the id of the project's experiment."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    folder, note = local_folder(), state() / "tracking.json"
    (folder or state()).mkdir(parents=True, exist_ok=True)
    mlflow.set_tracking_uri(tracking_uri())
    if folder:
        os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow has just set it, but here it means a server
    with FileLock(state() / "tracking.lock"):  # two processes that create the database at once both fail
        known = read_json(note) if note.exists() else {"experiment": root().name, "root": str(root())}
        if folder:
            _open_own_store(folder)
        client = mlflow.MlflowClient()
        experiment = _experiment(client, os.environ.get("MLFLOW_EXPERIMENT_NAME", known["experiment"]), folder)
        if folder:
            _follow_move(folder, Path(known["root"]))
            known["root"] = str(root())
        write_json(note, known)
    return client, experiment


@contextmanager
def patiently() -> Iterator[None]:
    """For moving a model, which may take a slow server far longer than any other call."""
    usual = os.environ[_TIMEOUT]
    os.environ[_TIMEOUT] = str(max(int(usual), TRANSFER_SECONDS))
    try:
        yield
    finally:
        os.environ[_TIMEOUT] = usual


def is_passing(error: Any) -> bool:
    """Whether one of MLflow's errors may go away by itself. Those of a SQLite file do not."""
    return not local_folder() and (error.get_http_status_code() >= 500 or error.get_http_status_code() == 429)


def is_mlflow_failure(error: BaseException) -> bool:
    """Return False for a bug or an invalid input of nmtflow's own, even if MLflow was calling that code."""
    if isinstance(error, StoreError | sqlite3.Error):
        return True
    if isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] == "mlflow":
        return True  # stages also run where it is not installed
    if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
        return True  # the network or the disk
    # Artifact stores and database drivers have exception types of their own, so the innermost frame decides.
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_tb(error.__traceback__)]
    return [package for package in packages if package in ("mlflow", "nmtflow")][-1:] == ["mlflow"]


def local_path(address: str) -> Path:
    return Path(url2pathname(urlsplit(address).path))


def _experiment(client: Any, name: str, folder: Path | None) -> str:
    found = client.get_experiment_by_name(name)
    if not found:
        location = (folder / "artifacts").as_uri() if folder else None
        return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
    if found.lifecycle_stage == "deleted":
        client.restore_experiment(found.experiment_id)
    return found.experiment_id


def _open_own_store(folder: Path) -> None:
    """Left alone, MLflow would put the working folder's path into an SQL statement, and fail on some quotes."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if (folder / "mlflow.db").exists():
        _migrate(folder / "mlflow.db")
    SqlAlchemyStore(tracking_uri(), (folder / "artifacts").as_uri())


def _migrate(database: Path) -> None:
    """MLflow refuses a store that an older MLflow made. This one is the project's own, so it is brought up to date."""
    from mlflow.store.db.utils import _get_latest_schema_revision

    with closing(sqlite3.connect(database)) as store:
        try:
            [schema] = store.execute("SELECT version_num FROM alembic_version").fetchone()
        except sqlite3.OperationalError, TypeError:  # its making was cut short, and MLflow goes on with that
            return
        if schema == _get_latest_schema_revision():
            return
        backup = database.with_name(f"mlflow-{schema}.db")
        if not backup.exists():
            with replacing(backup) as draft, closing(sqlite3.connect(draft)) as copy:
                store.backup(copy)
    command = [sys.executable, "-m", "mlflow", "db", "upgrade", tracking_uri()]
    if subprocess.run(command, capture_output=True).returncode:
        raise StoreError(f"this MLflow cannot migrate {database}, which a newer one may have made: upgrade MLflow")
    log.info("MLflow's store was migrated to this version. It was first copied to %s", backup)


def _follow_move(folder: Path, old_root: Path) -> None:
    """MLflow stores artifacts' addresses whole, so they must be rewritten when the project has moved."""
    if old_root == root():
        return
    old = old_root / folder.relative_to(root())
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        for table, columns in _PATH_COLUMNS.items():
            for column in columns:
                statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                try:
                    database.execute(statement, (old.as_uri(), folder.as_uri()))
                except sqlite3.OperationalError as error:
                    raise StoreError(
                        f"this MLflow's store cannot follow a move ({error}): move back to {old_root}"
                    ) from None
