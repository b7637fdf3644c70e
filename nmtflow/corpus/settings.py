import codecs
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import unquote, urlsplit

from annotated_types import Ge, Le, Lt

from nmtflow.layout import RAW
from nmtflow.settings import Count, Positive, Settings, Shorthand, check_file_names

PHRASEBOOK = "generated:phrasebook.tar"
CONTAINER = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)


def _is_remote(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


@dataclass(kw_only=True)
class Archive(Settings):
    url: str
    sha256: str | None = None
    size: Count | None = None
    members: list[str] = field(default_factory=lambda: ["*"])

    def __post_init__(self) -> None:
        if self.is_remote and "@" in urlsplit(self.url).netloc:
            raise ValueError("a url with a password would be recorded in dvc.lock: keep it in ~/.netrc")
        if self.sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            raise ValueError("sha256 takes 64 hexadecimal digits")

    @property
    def is_remote(self) -> bool:
        return _is_remote(self.url)

    @property
    def name(self) -> str:
        path = unquote(urlsplit(self.url).path) if self.is_remote or self.url == PHRASEBOOK else self.url
        return PurePosixPath(path).name

    @property
    def unpacked(self) -> str:
        """Its folder, or for a single file its name, under `data/raw`."""
        return CONTAINER.sub("", self.name)


@dataclass(kw_only=True)
class Source(Settings):
    path: str
    encoding: str = "utf-8"
    columns: tuple[Count | str, Count | str] | None = None
    separator: str | None = None
    header: bool | None = None
    quoted: bool | None = None
    weight: Annotated[Positive, Le(1000)] = 1.0
    tag: str | None = None

    def __post_init__(self) -> None:
        try:
            self.encoding = codecs.lookup(self.encoding).name
        except LookupError:
            raise ValueError(f"unknown encoding {self.encoding!r}") from None
        if self.separator in ("\\t", "tab"):
            self.separator = "\t"
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError("separator takes one character")
        if self.tag is not None and not re.fullmatch(r"[\w-]+", self.tag):
            raise ValueError("a tag takes letters, digits, - and _")

    @property
    def is_archive(self) -> bool:
        return bool(CONTAINER.search(self.path)) or _is_remote(self.path)

    @property
    def is_unpacked(self) -> bool:
        """Whether the `extract` stage makes its files."""
        return PurePosixPath(self.located).is_relative_to(RAW)

    @property
    def located(self) -> str:
        """Where the text is once archives have been unpacked."""
        return f"{RAW}/{Archive(url=self.path).unpacked}" if self.is_archive else self.path


OneSource = Annotated[Source, Shorthand(lambda value: {"path": value} if isinstance(value, str) else value)]
Sources = Annotated[list[OneSource], Shorthand(lambda value: [value] if isinstance(value, str | dict) else value or [])]


@dataclass(kw_only=True)
class CorpusSettings(Settings):
    languages: tuple[str, str] = ("en", "fr")
    synthetic: bool = False
    archives: list[Archive] = field(default_factory=list)
    train: Sources = field(default_factory=list)
    dev: Sources = field(default_factory=list)
    test: Sources = field(default_factory=list)
    more_tests: dict[str, OneSource] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.languages[0].lower() == self.languages[1].lower():
            raise ValueError("the two languages need different codes")
        check_file_names(*self.languages, *self.more_tests)
        if taken := {"train", "dev", "test"} & set(self.more_tests):
            raise ValueError(f"more_tests cannot be called {taken.pop()}")
        if not self.train:
            raise ValueError("train lists no source of parallel text")
        names = [archive.unpacked for archive in self.all_archives()]
        if clash := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two archives would unpack to {RAW}/{clash}: rename one")

    def held_out(self) -> dict[str, list[Source]]:
        return {"dev": self.dev, "test": self.test} | {name: [source] for name, source in self.more_tests.items()}

    def sources(self) -> list[Source]:
        return [*self.train, *self.dev, *self.test, *self.more_tests.values()]

    def all_archives(self) -> list[Archive]:
        named = dict.fromkeys(source.path for source in self.sources() if source.is_archive)
        return self.archives + [Archive(url=path) for path in named]

    def tags(self) -> list[str]:
        return sorted({f"<{source.tag}>" for source in self.train if source.tag})


@dataclass(kw_only=True)
class CleanSettings(Settings):
    max_characters: Count = 1000
    max_ratio: Annotated[float, Ge(1)] | None = 3.0
    drop_duplicates: bool = True
    drop_copies: bool = True
    drop_overlap: bool = True
    drop_misaligned: bool = True
    language_filter: bool = False
    holdout_share: Annotated[Positive, Lt(0.5)] = 0.02
    holdout_pairs: Count = 2000
