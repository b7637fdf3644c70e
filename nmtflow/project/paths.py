"""Finds the project."""

import os
from pathlib import Path

from nmtflow.errors import NmtflowError
from nmtflow.layout import GRAPH, PARAMS


def enter_project(start: Path = Path()) -> None:
    """Change to the project that holds `start`."""
    start = start.resolve()
    for folder in (start, *start.parents):
        if (folder / GRAPH).is_file() and (folder / PARAMS).is_file():
            os.chdir(folder)
            return
    raise NmtflowError(f"{start} is not in an nmtflow project: change to one, or make one with `nmtflow init DIR`")
