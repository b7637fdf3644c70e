"""Times commands as a user would run them."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

WORK = Path(os.environ.get("BENCH_DIR", ".bench")).resolve()


@dataclass
class Measured:
    seconds: float
    peak_mb: int
    peak_heap_mb: int  # without mapped files, which the system can drop at will
    log: str


def peer_program(name: str) -> Path:
    return WORK / "peers" / "bin" / name


def measure(
    command: Sequence[str | Path], folder: Path, stdin: Path | None = None, until: Callable[[str], bool] | None = None
) -> Measured:
    """Wall time, output, and peak memory with all children. A server is ended once `until` accepts its log."""
    # A forced OpenBLAS kernel would slow the peers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    peak = heap = 0
    with tempfile.TemporaryFile("w+") as log, open(stdin or os.devnull) as source:
        start = time.perf_counter()
        process = psutil.Popen(command, cwd=folder, env=environment, stdin=source, stdout=log, stderr=log)
        for pause in itertools.chain([0.03] * 20, itertools.repeat(0.25)):
            with suppress(psutil.Error):
                sizes = [member.memory_info() for member in [process, *process.children(recursive=True)]]
                peak = max(peak, sum(size.rss for size in sizes))
                heap = max(heap, sum(size.rss - size.shared for size in sizes))
            with suppress(psutil.TimeoutExpired):
                code = process.wait(pause)
                break
            if until and until(os.pread(log.fileno(), 1 << 20, 0).decode()):
                code = 0
                break
        seconds = time.perf_counter() - start
        if process.poll() is None:
            members = [process, *process.children(recursive=True)]
            for member in members:
                member.kill()
            psutil.wait_procs(members, 5)
        log.seek(0)
        output = log.read()
    if code:
        print(output[-4000:], file=sys.stderr)
        raise subprocess.CalledProcessError(code, command)
    return Measured(round(seconds, 2), peak >> 20, heap >> 20, output)


def spread(values: Iterable[float]) -> dict[str, float]:
    ordered = sorted(values)
    return {"median": round(statistics.median(ordered), 3), "least": ordered[0], "most": ordered[-1]}


def find(data: Path | None, name: str) -> Path:
    if not data or not (found := sorted(data.rglob(name))):
        raise SystemExit(f"this benchmark needs {name}: name a folder that holds it with DATA=")
    return max(found, key=lambda file: file.stat().st_size).resolve()  # not a licence of the same name
