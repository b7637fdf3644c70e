"""A stage's output folders are replaced whole, so a user's file in one of them must stop the pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nmtflow.errors import NmtflowError
from nmtflow.files import checksum, fingerprint, read_json, replacing, write_json
from nmtflow.layout import STATE


@contextmanager
def output_folder(path: Path) -> Iterator[Path]:
    """A draft of a stage's folder. Its files are noted, so that they are known as ours even without DVC's cache."""
    with replacing(path, folder=True) as draft:
        yield draft
        _write_note(path, draft)


def claim(folder: Path) -> None:
    """Notes the files that are in an output folder as ours."""
    _write_note(folder, folder)


def refuse_to_lose(outputs: list[Path]) -> None:
    """Stop if one of the folders holds a file that no stage wrote and that DVC's cache does not have."""
    for folder in filter(Path.is_dir, outputs):
        made = read_json(_note(folder)) if _note(folder).exists() else {}
        files = {file: made.get(file.relative_to(folder).as_posix(), []) for file in files_at(folder)}
        unstamped = [file for file, noted in files.items() if noted[:2] != _stamp(file)]
        unlinked = [file for file in unstamped if file.lstat().st_nlink == 1]
        if unknown := [file for file in unlinked if files[file][2:] != [checksum(file)]]:
            from nmtflow.project.dvc_access import first_uncached

            if stray := first_uncached(unknown):
                raise in_the_way(stray, folder)
        if unstamped:  # DVC put them there
            claim(folder)


def in_the_way(file: Path, output: Path) -> NmtflowError:
    return NmtflowError(
        f"{file} would be lost, because the pipeline deletes and writes {output}. "
        "Move it elsewhere, such as a folder text/, or delete it"
    )


def files_at(path: Path) -> list[Path]:
    """Without the empty and hidden ones, which editors, file managers and drafts leave."""
    files = [file for file in [path, *sorted(path.rglob("*"))] if file.is_file() and file.stat().st_size]
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]


def _note(folder: Path) -> Path:
    return STATE / "made" / f"{fingerprint(folder.as_posix())}.json"  # in the working folder: an experiment has its own


def _write_note(output: Path, folder: Path) -> None:
    made = {file.relative_to(folder).as_posix(): [*_stamp(file), checksum(file)] for file in files_at(folder)}
    write_json(_note(output), made)


def _stamp(file: Path) -> list[int]:
    return [file.stat().st_size, file.stat().st_mtime_ns]
