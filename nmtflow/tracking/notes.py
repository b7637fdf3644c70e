"""What a run says of itself in MLflow: its description, and whether it is still alive."""

import json
import re
import socket
from collections.abc import Sequence
from typing import Any

import psutil

from nmtflow.parallel import is_alive

DESCRIPTION = "mlflow.note.content"
OWNER = "nmtflow.process"
KILLED = "Its process was killed. Running it again goes on from its last checkpoint."


def as_markdown(lines: Sequence[str]) -> str:
    """Each line a paragraph of plain text, whatever a file's name holds."""
    return "\n\n".join(re.sub(r"[\\`*_\[\]<>&#|~]", r"\\\g<0>", " ".join(line.split())) for line in lines)


def this_process() -> str:
    process = psutil.Process()
    return json.dumps([socket.gethostname(), process.pid, process.create_time()])


def end_orphans(client: Any, experiment: str) -> None:
    """A killed process cannot end its run. Only this machine's can be told from those that still work."""
    for run in client.search_runs([experiment], "attributes.status = 'RUNNING'"):
        host, pid, started = json.loads(run.data.tags.get(OWNER, "[null, 0, 0]"))
        if host == socket.gethostname() and not is_alive(pid, started):
            client.set_tag(run.info.run_id, DESCRIPTION, KILLED)
            client.set_terminated(run.info.run_id, "KILLED")
