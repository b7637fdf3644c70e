"""The translators that a server offers, each replaced when its folder or its alias holds a new model."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import ascii_letters
from typing import NamedTuple

from nmtflow import Translator
from nmtflow.corpus.tags import closest, language_tag
from nmtflow.errors import NmtflowError
from nmtflow.files import fingerprint

log = logging.getLogger(__name__)
POLL_SECONDS = 2.0
_WARM_UP = [f"The first translation loads kernel {letter}." for letter in ascii_letters]


class Direction(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source} to {self.target}"


class ServedModel:
    """`locate` gives the folder that the model's name stands for at the moment."""

    def __init__(self, locate: Callable[[], Path], device: str = "auto") -> None:
        self._locate = locate
        self._device = device
        self._last_fault = ""
        folder = locate()
        self._file_stamps = _file_stamps(folder)
        self.translator, self.version = self._load(folder)
        self.direction = _direction(self.translator)

    def refresh(self) -> None:
        """Take up a new model, if there is one that works. Requests under way finish with the old one."""
        try:
            self._replace_if_changed()
        except Exception as fault:  # neither a half-copied folder nor a registry that is down may end the service
            if str(fault) != self._last_fault:
                log.warning("Keeping the current model for %s: %s", self.direction, fault)
            self._last_fault = str(fault)
        else:
            self._last_fault = ""

    def _replace_if_changed(self) -> None:
        folder = self._locate()
        stamps = _file_stamps(folder)
        if stamps == self._file_stamps:
            return
        self._file_stamps = stamps  # so that a damaged model is read once, and again only when it changes
        translator, version = self._load(folder)
        if _direction(translator) != self.direction:
            raise NmtflowError(f"the new one translates {_direction(translator)}; restart the server to offer that")
        self.translator = translator
        self.version = version
        log.info("Now translating %s with model %s", self.direction, version)

    def _load(self, folder: Path) -> tuple[Translator, str]:
        translator = Translator.load(folder, self._device)
        version = fingerprint(folder / "config.json")
        translator.translate(_WARM_UP)
        return translator, version


class Models:
    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.by_direction: dict[Direction, ServedModel] = {}
        for model in models:
            if model.direction in self.by_direction:
                raise NmtflowError(f"two models translate {model.direction}: serve one of them on another port")
            self.by_direction[model.direction] = model
        self.languages = list(dict.fromkeys(tag for direction in self.by_direction for tag in direction))

    def targets(self, source: str) -> list[str]:
        return [direction.target for direction in self.by_direction if direction.source == source]

    def sources(self, target: str) -> list[str]:
        """The languages that can be translated into a client's `target`."""
        sources = {direction.source for direction in self.by_direction}
        return sorted(source for source in sources if closest(target, self.targets(source)))

    def find(self, source: str, target: str) -> ServedModel | None:
        """The model for a client's language codes."""
        our_source = closest(source, self.sources(target))
        if our_source is None:
            return None
        our_target = closest(target, self.targets(our_source))
        assert our_target is not None
        return self.by_direction[Direction(our_source, our_target)]

    def __str__(self) -> str:
        return ", ".join(map(str, self.by_direction))

    @contextmanager
    def kept_fresh(self) -> Iterator[None]:
        stopped = threading.Event()

        def poll() -> None:
            while not stopped.wait(POLL_SECONDS):
                for model in self.by_direction.values():
                    model.refresh()

        poller = threading.Thread(target=poll, name="model-poller")
        poller.start()
        try:
            yield
        finally:
            stopped.set()
            poller.join()


def _direction(translator: Translator) -> Direction:
    return Direction(*map(language_tag, translator.config.languages))


def _file_stamps(folder: Path) -> dict[str, tuple[int, int]]:
    statuses = {file.name: file.stat() for file in folder.glob("*")}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in statuses.items()}
