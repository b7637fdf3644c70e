"""Translators in MLflow's model registry."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from nmtflow.errors import NmtflowError, TransientError
from nmtflow.files import fingerprint, model_fingerprint, read_json, replacing
from nmtflow.layout import root, state
from nmtflow.tracking.settings import PromotionSettings
from nmtflow.tracking.store import (
    StoreError,
    connect,
    is_passing,
    local_folder,
    local_path,
    patiently,
    without_credentials,
)

KEPT_COPIES = 3
KEPT_CHAMPIONS = 4  # the present one, and three to go back to
CHAMPION = "champion"
FINGERPRINT = "nmtflow.fingerprint"
VERDICT = "nmtflow.verdict"  # display text
STATUS = "nmtflow.status"
# Stored data, not messages: 0.2 and 0.3.0 set no STATUS, and began a champion's VERDICT with one of these.
_LEGACY_PROMOTED_PREFIXES = ("the first champion", "the new champion")


class VersionStatus(StrEnum):
    """The values of the STATUS tag."""

    PROMOTED = "promoted"
    REJECTED = "rejected"
    ROLLED_BACK = "rolled_back"


class NotRegistered(StoreError):
    pass


class StoreUnavailable(StoreError, TransientError):
    pass


@contextmanager
def registry() -> Iterator[tuple[Any, str]]:
    """A client and the experiment, with MLflow's failures as one line."""
    from mlflow.exceptions import MlflowException

    try:
        yield connect()
    except MlflowException as error:
        message = f"MLflow: {without_credentials(error.message)[:300]}"
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise NotRegistered(f"{message} (`nmtflow run` registers a model; `dvc repro` does not)") from None
        raise (StoreUnavailable if is_passing(error) else StoreError)(message) from None


def logged_model(folder: Path, run: str | None) -> str:
    """The address of this translator as a pyfunc model, which is logged unless it already has been."""
    import mlflow

    from nmtflow.tracking.mlmodel import save_pyfunc

    mark = model_fingerprint(folder)
    with registry() as (client, experiment):
        for model in client.search_logged_models([experiment], f"tags.`{FINGERPRINT}` = '{mark}'"):
            if model.status == "READY":
                return str(model.model_uri)
        model = client.create_logged_model(experiment, _model_name(client, folder, run), run, {FINGERPRINT: mark})
        with TemporaryDirectory(dir=state()) as draft, patiently():
            save_pyfunc(folder, Path(draft))
            client.log_model_artifacts(model.model_id, draft)
        client.finalize_logged_model(model.model_id, "READY")
        if run:
            client.log_outputs(run, [mlflow.entities.LoggedModelOutput(model.model_id, 0)])
        return str(model.model_uri)


def _model_name(client: Any, folder: Path, run: str | None) -> str:
    name = client.get_run(run).info.run_name if run else "-".join(read_json(folder / "config.json")["languages"])
    return re.sub(r"""[/:%"']""", " ", name).replace(".", "_")  # MLflow refuses these


def fetch_model(address: str) -> Path:
    """The folder of `models:/NAME@ALIAS` or `models:/NAME/VERSION`, downloaded once."""
    import mlflow

    name, by_alias, alias = address.removeprefix("models:/").partition("@")
    with registry() as (client, _):
        if not by_alias and "/" not in name:
            raise NmtflowError(f"{address}: expected models:/NAME@ALIAS or models:/NAME/VERSION")
        found = (
            client.get_model_version_by_alias(name, alias)
            if by_alias
            else client.get_model_version(*name.rsplit("/", 1))
        )
        folder = state() / "registry" / fingerprint(found.source)
        with FileLock(state() / "registry.lock"):
            if not folder.exists():
                with replacing(folder, folder=True) as draft, patiently():
                    mlflow.artifacts.download_artifacts(f"models:/{found.name}/{found.version}", dst_path=str(draft))
                for older in sorted(folder.parent.iterdir(), key=lambda copy: copy.stat().st_mtime)[:-KEPT_COPIES]:
                    shutil.rmtree(older)
    return folder / "artifacts" / "translator"


def locate_model(name: str) -> Path:
    """A folder, or the local copy of a registered model."""
    return fetch_model(name) if name.startswith("models:") else root() / Path(name).expanduser()


def spare_models(current: Path, parent: str | None) -> Iterator[tuple[Any, Path]]:
    """The local store's models, with their folders, but for the current one, its parent, and recent champions."""
    folder = local_folder()
    if not folder or not folder.exists():
        return
    with registry() as (client, experiment):
        kept = set()
        for model in client.search_registered_models(max_results=1000):
            aliased = [client.get_model_version(model.name, number) for number in model.aliases.values()]
            versions = client.search_model_versions(f"name = '{model.name}'")
            parents = [version for version in versions if parent == f"models:/{model.name}/{version.version}"]
            kept |= {version.source for version in [*aliased, *parents, *champions(versions)[:KEPT_CHAMPIONS]]}
        mark = model_fingerprint(current) if current.exists() else None
        for model in client.search_logged_models([experiment], max_results=1000):
            if model.model_uri not in kept and model.tags.get(FINGERPRINT, mark) != mark:
                yield model, local_path(model.artifact_location)


def champions(versions: list[Any]) -> list[Any]:
    """Return the `versions` that were promoted and not rolled back, the newest first."""
    return sorted(filter(_is_promoted, versions), key=lambda version: int(version.version), reverse=True)


def _is_promoted(version: Any) -> bool:
    if STATUS not in version.tags:
        return bool(version.tags.get(VERDICT, "").startswith(_LEGACY_PROMOTED_PREFIXES))
    if (status := version.tags[STATUS]) not in VersionStatus:
        raise NmtflowError(
            f"models:/{version.name}/{version.version} has the unknown {STATUS} {status}: upgrade nmtflow"
        )
    return VersionStatus(status) is VersionStatus.PROMOTED


def registered_name(settings: PromotionSettings, languages: Sequence[str]) -> str:
    with registry() as (client, experiment):
        project = client.get_experiment(experiment).name
    return settings.name or re.sub(r"[^\w.-]+", "-", "-".join([project, *languages]))


def forget_model(model: Any, directory: Path) -> None:
    """The logged model is deleted last, so that the next `prune` finds what a killed one left."""
    with registry() as (client, _):
        for version in client.search_model_versions(f"tags.`{FINGERPRINT}` = '{model.tags[FINGERPRINT]}'"):
            if version.source == model.model_uri:  # an interrupted upload has the fingerprint of the complete one
                client.delete_model_version(version.name, version.version)
        client.finalize_logged_model(model.model_id, "FAILED")  # `logged_model` reuses only a READY one
        for copy in (directory, state() / "registry" / fingerprint(model.model_uri)):
            shutil.rmtree(copy, ignore_errors=True)
        client.delete_logged_model(model.model_id)
