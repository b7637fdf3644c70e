"""What a stage's result depends on, besides its code and other stages' results."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from nmtflow.corpus.lines import existing
from nmtflow.corpus.sources import resolve
from nmtflow.errors import NmtflowError
from nmtflow.layout import CLEAN, root
from nmtflow.project.params import Params
from nmtflow.settings import Settings

if TYPE_CHECKING:
    from nmtflow.training.settings import LoopSettings


@dataclass(kw_only=True)
class StageInputs(Settings):
    """A stage runs again when one of these fields, or one of its user's files, changes."""

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        """`key` is what follows the @ in a name such as `lm@text`."""
        raise NotImplementedError

    def user_files(self) -> list[Path]:
        """The files that it reads and that no stage writes."""
        return []


@dataclass(kw_only=True)
class TrainingInputs(StageInputs):
    """Of a stage that trains. It too runs again on any change, but trains again only on one that shapes its model."""

    predicts_tokens: ClassVar[bool] = True

    @property
    def stage(self) -> str:
        raise NotImplementedError

    @property
    def loop(self) -> LoopSettings:
        raise NotImplementedError

    @property
    def attempt(self) -> str:
        return self.loop.attempt

    def shaping(self) -> dict[str, Any]:
        """The stage's own settings that shape its model."""
        raise NotImplementedError

    def outputs(self) -> list[Path]:
        """With the model first."""
        raise NotImplementedError

    def sources(self) -> dict[str, Any]:
        """What identifies the user's files that it learns from, apart from those that earlier stages read."""
        return {}

    def prepared(self) -> str:
        """A fingerprint of the data that it would be trained on now."""
        return ""

    def keep_data(self, folder: Path) -> None:
        """Puts that data in a new run's folder."""


def user_file(path: str) -> Path:
    file = existing(resolve(path.strip(), root()))
    if not file:
        raise NmtflowError(f"params.yaml names {path}, but there is no such file")
    return file


def user_file_outside(output: Path, path: str) -> Path:
    file = user_file(path)
    if file.resolve().is_relative_to(root() / output):
        raise NmtflowError(f"the pipeline replaces {output}, so it cannot start from it: copy it elsewhere first")
    return file


def clean_file(split: str, language: str) -> Path:
    path = CLEAN / f"{split}.{language}"
    return existing(path) or path
