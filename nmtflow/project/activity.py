"""Which stages are running now, and how far they are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from nmtflow.files import read_json, write_json
from nmtflow.layout import state
from nmtflow.parallel import is_alive


def _note() -> Path:
    return state() / "running" / f"{os.getpid()}.json"


@contextmanager
def running(stage: str) -> Iterator[None]:
    write_json(_note(), {"stage": stage, "started": psutil.Process().create_time()})
    try:
        yield
    finally:
        _note().unlink(missing_ok=True)


def report_activity(**facts: Any) -> None:
    if _note().exists():
        write_json(_note(), read_json(_note()) | facts)


def running_stages() -> dict[str, dict[str, Any]]:
    """A killed stage leaves its note behind, so each is checked against its process."""
    found: dict[str, dict[str, Any]] = {}
    for note in (state() / "running").glob("*.json"):
        with suppress(FileNotFoundError):
            facts = read_json(note)
            if is_alive(int(note.stem), facts["started"]):
                found[facts["stage"]] = found.get(facts["stage"], {}) | facts
    return found
