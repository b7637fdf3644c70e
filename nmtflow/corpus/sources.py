"""From a source's `path` to its files, and to the names of those that are passed over."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nmtflow import layout
from nmtflow.corpus.formats import FORMATS, NOT_PLAIN, SUBTITLES, Files, read_pairs, why_unreadable
from nmtflow.corpus.lines import existing, kind_of, plain_name, tidy
from nmtflow.corpus.records import Block, Languages, NotParallel
from nmtflow.corpus.settings import CONTAINER, Source
from nmtflow.errors import NmtflowError
from nmtflow.layout import CLEAN, RAW

_ASIDE = re.compile(r"[._]|~\$|(readme|licen[cs]e|copying)\b", re.IGNORECASE)
CHECK_CODES = "check --langs or corpus.languages"
_PROJECT_FILES = [
    *(path for path in vars(layout).values() if isinstance(path, Path)),
    *map(Path, ("data/downloads.json", "dvc.lock", "dvc_plots", ".dvc", ".dvcignore", ".git", ".gitignore")),
]
log = logging.getLogger(__name__)


@dataclass
class Listing:
    files: list[Files] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # with the reason
    is_search: bool = False  # whether a folder or a pattern led to the files, and not their own names

    def read(self, files: Files, source: Source, languages: Languages, tolerant: bool = False) -> Iterator[Block]:
        """A file that a search found is skipped if it turns out to hold something else."""
        try:
            yield from read_pairs(files, source, languages, tolerant)
        except NotParallel as refusal:
            if not self.is_search:
                raise
            self.skipped[files[0]] = str(refusal).removeprefix(str(files[0])).lstrip(",: ")
            if all(other[0] in self.skipped for other in self.files):
                raise


def read_bilingual(path: str | Path, languages: Languages) -> list[tuple[str, str]]:
    """All the pairs of a file in any format, or of whatever else a source's `path` can name but an archive."""
    source = Source(path=str(path))
    listing = list_files(source.path, languages, Path())
    pairs = [
        (tidy(left.decode()), tidy(right.decode()))
        for files in listing.files
        for block in listing.read(files, source, languages)
        for left, right in zip(block.sources, block.targets, strict=True)
    ]
    for file, why in listing.skipped.items():
        log.warning("Skipped %s: %s", file, why)
    return pairs


def resolve(path: str, root: Path) -> Path:
    """The pipeline's own outputs are in the working folder, which for an experiment is not the project's root."""
    return Path(path) if any(map(Path(path).is_relative_to, (RAW, CLEAN))) else root / Path(path).expanduser()


def find_files(path: str, languages: Languages, root: Path) -> list[Files]:
    return list_files(path, languages, root).files


def plain_texts(path: str, root: Path) -> list[Path]:
    """The files of one language that a path, a folder or a pattern names."""
    files = _search(resolve(path.strip(), root), root, {})
    for file in files:
        kind = kind_of(file)
        if kind != ".txt" and (kind in (*FORMATS, *NOT_PLAIN) or CONTAINER.search(file.name)):
            raise NmtflowError(f"{file} is not plain text in one language: save it with a sentence on each line")
    return files


def list_files(path: str, languages: Languages, root: Path) -> Listing:
    whole = resolve(path, root)
    if file := existing(whole):
        if _side(file, languages):
            what = "subtitles in one language" if kind_of(file) == SUBTITLES else "one language"
            raise NmtflowError(f"{path} is {what}: name the prefix that both files share, or SRC_FILE,TGT_FILE")
        return Listing([(file,)])
    if path.count(",") == 1 and not whole.is_dir():
        skipped: dict[Path, str] = {}
        sources, targets = (_search(resolve(side.strip(), root), root, skipped) for side in path.split(","))
        if len(sources) != len(targets):
            raise NmtflowError(f"{path} names {len(sources)} source and {len(targets)} target files")
        return Listing(list(zip(sources, targets, strict=True)), skipped)
    siblings = sorted(whole.parent.glob(glob.escape(whole.name) + "[-._]*")) if whole.name else []
    if prefixed := [file for file in siblings if file.is_file() and _side(file, languages)[:1] == (str(whole),)]:
        return Listing(_paired(prefixed, languages, {}))
    if siblings and not whole.is_dir():
        found = ", ".join(file.name for file in siblings[:6])
        raise NmtflowError(f"no {path}.{languages[0]} and .{languages[1]}, but {found}: {CHECK_CODES}")
    listing = Listing(is_search=True)
    listing.files = _paired(_search(whole, root, listing.skipped), languages, listing.skipped)
    if not listing.files:
        kinds = ", ".join([f".{languages[0]} with .{languages[1]}", *FORMATS])
        found = "; ".join(f"{file.name}: {why}" for file, why in list(listing.skipped.items())[:6])
        raise NmtflowError(f"no parallel text in {path} ({found}): looked for {kinds}")
    return listing


def _search(pattern: Path, root: Path, skipped: dict[Path, str]) -> list[Path]:
    if file := existing(pattern):
        return [file]
    # A folder of text may hold the project too, whose own copies of that text are no source.
    outputs = {(root / name).resolve() for name in _PROJECT_FILES}
    outputs = {output for output in outputs if not pattern.resolve().is_relative_to(output)}
    found: set[Path] = set()

    def visit(path: Path) -> None:
        if any(map(path.resolve().is_relative_to, outputs)):
            return
        if _ASIDE.match(path.name):
            skipped[path] = "hidden, or a note about the files"
        elif path.is_file():
            found.add(path)
        elif path.is_dir() and not path.is_symlink():
            for child in sorted(path.iterdir()):
                visit(child)
        else:
            skipped[path] = "a link to a folder, or to nothing"

    matches = [pattern] if pattern.is_dir() else map(Path, sorted(glob.glob(os.fspath(pattern), recursive=True)))
    for match in matches:
        for path in sorted(match.iterdir()) if match.is_dir() else [match]:
            visit(path)
    if not found:
        raise NmtflowError(f"no such file, or no files in it: {pattern}")
    return sorted(found)


def _side(file: Path, languages: Languages) -> tuple[str, int] | tuple[()]:
    """What a one-language file's path shares with its partner's, and which side it is."""
    for side, language in enumerate(languages):
        pattern = rf"(.*?)(?:[-.](?:src|ref))?(?:^|[._]){re.escape(language)}(?:\.txt|\.sgml?|\.srt)?"
        match = re.fullmatch(pattern, plain_name(file), re.IGNORECASE)
        names_both = match and re.split("[._]", match[1].lower())[-1] == languages[1 - side].lower()
        if match and not (names_both and kind_of(file) == ".txt"):  # as `en_fr.txt` does
            return str(file.parent / match[1]), side
    return ()


def _paired(files: list[Path], languages: Languages, skipped: dict[Path, str]) -> list[Files]:
    groups: dict[str, list[list[Path]]] = {}
    found: list[Files] = []
    for file in files:
        if side := _side(file, languages):
            groups.setdefault(side[0], [[], []])[side[1]].append(file)
        elif CONTAINER.search(file.name) or CONTAINER.search(plain_name(file)):
            skipped[file] = "an archive inside a source; list it as a source of its own"
        elif kind_of(file) in FORMATS:
            found.append((file,))
        else:
            skipped[file] = why_unreadable(file)
    for sources, targets in groups.values():
        if len(sources) != 1 or len(targets) != 1:
            names = ", ".join(map(str, sources + targets))
            expected = f"one {languages[0]} file and one {languages[1]} file of that name"
            raise NmtflowError(f"{names}: expected {expected}; {CHECK_CODES}")
        found.append((sources[0], targets[0]))
    return sorted(found)
