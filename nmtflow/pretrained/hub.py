"""`hf:NAME` and `hf:FOLDER`. Each is converted once, into an ordinary model folder in the user's cache."""

import logging
import os
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from nmtflow.errors import NmtflowError, TransientError, require
from nmtflow.files import fingerprint
from nmtflow.pretrained.settings import HubName

log = logging.getLogger(__name__)
CONVERSION_VERSION = 1
_REPOSITORY = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_SMALL_FILES = ["*config.json", "tokenizer.json", "*vocab.json", "special_tokens_map.json", "*.spm", "*.model"]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nmtflow" / "pretrained"


def fetch_pretrained(name: str, languages: tuple[str, str] | None = None, root: Path = Path()) -> Path:
    """The model's folder. Languages in its name come before `languages`, and a relative path starts from `root`."""
    wanted = HubName.parse(name)
    languages = wanted.languages or languages
    local = local_folder(wanted, root)
    place = str(local or wanted.place)

    def folder_for(version: Any) -> Path:
        return cache_folder() / f"{Path(place).name}-{fingerprint(CONVERSION_VERSION, place, version, languages)}"

    folder = folder_for(_file_stamps(local) if local else wanted.revision)
    if folder.exists():
        return folder.resolve()
    require("transformers")
    from nmtflow.pretrained.convert import convert

    log.info("Preparing %s, which is needed only once", name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / "converting.lock"), _faults_as_one_line(name):
        if folder.exists():  # another process has just made it
            return folder.resolve()
        if local:
            convert(local, local.name, fingerprint(*_files(local)), languages, folder)
            return folder
        snapshot = _download(wanted)
        of_commit = folder_for(snapshot.name)
        if not of_commit.exists():
            convert(snapshot, place, snapshot.name, languages, of_commit)
        if folder != of_commit:  # a branch or a tag stays at this commit
            folder.unlink(missing_ok=True)
            folder.symlink_to(of_commit.name)
        return of_commit


def local_files(name: str, root: Path) -> list[Path]:
    """None, for a model on the hub."""
    folder = local_folder(HubName.parse(name), root)
    return _files(folder) if folder else []


def local_folder(name: HubName, root: Path) -> Path | None:
    folder = root / Path(name.place).expanduser()
    if folder.is_dir():
        return folder.resolve()
    if not _REPOSITORY.fullmatch(name.place):
        raise NmtflowError(f"{name}: there is no such folder")
    return None


def _download(name: HubName) -> Path:
    """The snapshot's folder, whose name is its commit. One that is already here is used without the network."""
    from huggingface_hub import errors

    try:
        return _snapshot(name, offline=True)
    except errors.LocalEntryNotFoundError:
        pass
    try:
        return _snapshot(name, offline=False)
    except errors.LocalEntryNotFoundError:
        raise TransientError("it is not downloaded yet, and Hugging Face cannot be reached") from None
    except errors.RevisionNotFoundError:
        raise NmtflowError(f"it has no revision {name.revision}") from None
    except errors.RepositoryNotFoundError:
        raise NmtflowError("there is no such folder or public model; for a private one, set HF_TOKEN") from None


def _snapshot(name: HubName, offline: bool) -> Path:
    from huggingface_hub import errors, snapshot_download

    from nmtflow.pretrained.convert import read_config

    def fetch(revision: str | None, patterns: list[str]) -> Path:
        folder = snapshot_download(
            name.place, revision=revision, allow_patterns=patterns, ignore_patterns="*/*", local_files_only=offline
        )
        return Path(folder)

    folder = fetch(name.revision, _SMALL_FILES)
    read_config(folder / "config.json")  # refuses an unsupported model before its weights are fetched
    for weights in ("model*.safetensors", "pytorch_model*.bin"):
        fetch(folder.name, [weights, weights + ".index.json"])
        if any(folder.glob(weights)):
            return folder
    raise errors.LocalEntryNotFoundError("no weights") if offline else NmtflowError("it has no weights for PyTorch")


@contextmanager
def _faults_as_one_line(name: str) -> Iterator[None]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NmtflowError as fault:
        raise type(fault)(f"{name}: {fault}") from None
    except Exception as fault:  # three libraries read the files, each with errors of its own
        if _is_programming_error(fault):
            raise
        cause = " ".join(str(fault).split())[:200]
        raise NmtflowError(f"{name}: cannot be read ({type(fault).__name__}: {cause})") from fault


def _is_programming_error(error: Exception) -> bool:
    """Return True for a wrong name or call in nmtflow's own code, which must not be blamed on the model's files."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_ours = frame.f_globals.get("__name__", "").startswith("nmtflow.")
    return is_ours and isinstance(error, AttributeError | ImportError | NameError | TypeError)


def _files(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.iterdir()))


def _file_stamps(folder: Path) -> list[tuple[str, int, int]]:
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in _files(folder)]
