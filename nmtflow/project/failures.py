"""How a flow learns why a stage or DVC failed: from a note in a file that it names, not from their logs."""

import os
from contextlib import suppress
from pathlib import Path

from nmtflow.errors import NmtflowError, TransientError
from nmtflow.files import read_json, write_json

VARIABLE = "NMTFLOW_FAILURE_NOTE"


def note_failure(error: Exception) -> None:
    """Only the first counts: a stage knows the cause better than DVC, which fails after it."""
    note = os.environ.get(VARIABLE)
    if note and not Path(note).exists():
        with suppress(OSError):  # a full disk may be the very cause
            write_json(Path(note), {"message": str(error), "may_pass": isinstance(error, TransientError)})


def noted_failure(note: Path) -> NmtflowError | None:
    if not note.exists():
        return None
    failure = read_json(note)
    kind = TransientError if failure["may_pass"] else NmtflowError
    return kind(failure["message"])
