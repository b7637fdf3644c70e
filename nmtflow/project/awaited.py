"""Models that are due to be replaced. The last finished one stays in use meanwhile, and commands say so."""

from pathlib import Path
from urllib.parse import quote, unquote

from nmtflow.layout import STATE

_MARKS = STATE / "awaited"  # in the working folder: an experiment has its own
NOTICE = "This is the last finished model. Its data or settings have changed, and the next one is not finished yet."


def set_awaited(model: Path, awaited: bool) -> None:
    mark = _MARKS / quote(model.as_posix(), safe="")
    if awaited:
        _MARKS.mkdir(parents=True, exist_ok=True)
        mark.touch()
    else:
        mark.unlink(missing_ok=True)


def is_awaited(place: Path, project: Path = Path()) -> bool:
    """Whether a model at or below `place` exists and is due to be replaced."""
    models = [Path(unquote(mark.name)) for mark in (project / _MARKS).glob("*")]
    return any(model.is_relative_to(place) and (project / model).exists() for model in models)
