"""The output is only a list of checksums: DVC would copy the archives themselves into its cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nmtflow.corpus.settings import PHRASEBOOK, Archive
from nmtflow.files import write_json
from nmtflow.layout import root, state
from nmtflow.project.params import Params
from nmtflow.stages.inputs import StageInputs, user_file


@dataclass(kw_only=True)
class Inputs(StageInputs):
    archives: list[Archive]

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        return cls(archives=params.corpus.all_archives())

    def user_files(self) -> list[Path]:
        local = [archive for archive in self.archives if not archive.is_remote and archive.url != PHRASEBOOK]
        return [user_file(archive.url) for archive in local]


def run(inputs: Inputs) -> None:
    from nmtflow.corpus.download import Downloads

    downloads = Downloads(root(), state())
    downloads.check_space(inputs.archives)
    checksums = {archive.name: downloads.fetch(archive)[1] for archive in inputs.archives}
    write_json(Path("data/downloads.json"), checksums)
