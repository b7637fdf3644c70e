"""The files of a corpus, each with the source that names it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nmtflow.corpus.formats import Files
from nmtflow.corpus.records import Block, Languages
from nmtflow.corpus.settings import Source
from nmtflow.corpus.sources import Listing, list_files
from nmtflow.layout import RAW


@dataclass(eq=False)
class CorpusFile:
    """One file with both languages, or one for each."""

    files: Files
    source: Source
    origin: int  # the source's place in its list
    listing: Listing
    languages: Languages
    root: Path

    @property
    def name(self) -> str:
        return ",".join(shown(file, self.root) for file in self.files)

    @property
    def is_skipped(self) -> bool:
        return self.files[0] in self.listing.skipped

    def blocks(self, tolerant: bool) -> Iterator[Block]:
        return self.listing.read(self.files, self.source, self.languages, tolerant)

    def tagged(self, lines: list[bytes]) -> list[bytes]:
        tag = f"<{self.source.tag}> ".encode()
        return [tag + line for line in lines] if self.source.tag else lines


def corpus_files(sources: list[Source], languages: Languages, root: Path) -> list[CorpusFile]:
    listings = [list_files(source.located, languages, root) for source in sources]
    return [
        CorpusFile(files, source, origin, listing, languages, root)
        for origin, (source, listing) in enumerate(zip(sources, listings, strict=True))
        for files in listing.files
    ]


def skipped_files(files: list[CorpusFile]) -> dict[str, str]:
    """What their sources passed over, and why. Complete once they have been read."""
    by_listing = {id(file.listing): file for file in files}
    return {
        shown(path, file.root): why
        for file in by_listing.values()
        for path, why in sorted(file.listing.skipped.items())
    }


def shown(path: Path, root: Path) -> str:
    """From the project if it lies there, and without the compression that unpacking added."""
    name = str(path.relative_to(root) if path.is_relative_to(root) else path)
    name = name.removesuffix(".zst") if path.is_relative_to(RAW) else name
    return name.encode(errors="surrogateescape").decode(errors="replace")
