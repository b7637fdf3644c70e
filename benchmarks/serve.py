"""`nmtflow serve` under 32 clients, against translating the same lines in bulk.

python -m benchmarks.serve MODEL_FOLDER SOURCE_TEXT [--next-model FOLDER]
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmtflow import Translator

CLIENTS = 32
WARM_UP_LINES = 64


@dataclass
class Answer:
    first_line: int
    translations: list[str]
    seconds: float


class Connection:
    """A bare HTTP client. The clients share the server's cores, and httpx would take a good part of one."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def call(self, route: str, parameters: dict[str, Any]) -> Any:
        body = json.dumps(parameters).encode()
        head = f"{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        self._writer.write(head.encode() + b"\r\n\r\n" + body)
        reply = (await self._reader.readuntil(b"\r\n\r\n")).decode()
        content = await self._reader.readexactly(int(re.findall(r"content-length: (\d+)", reply)[0]))
        if not reply.startswith("HTTP/1.1 200"):
            raise SystemExit(f"the server answered: {reply}{content.decode()}")
        return json.loads(content)

    def close(self) -> None:
        self._writer.close()


@contextmanager
def server(folder: Path) -> Iterator[int]:
    command = [sys.executable, "-m", "nmtflow", "serve", "--model", str(folder), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.findall(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[0])
        finally:
            process.terminate()


async def ask_all(port: int, languages: tuple[str, str], lines: list[str], per_request: int) -> list[Answer]:
    """Each client sends its next request as soon as it has the last answer."""
    unasked = iter(range(0, len(lines), per_request))
    direction = {"source": languages[0], "target": languages[1]}
    answers = []

    async def client() -> None:
        connection = Connection(*await asyncio.open_connection("127.0.0.1", port))
        for first in unasked:
            start = time.perf_counter()
            reply = await connection.call("POST /translate", direction | {"q": lines[first : first + per_request]})
            answers.append(Answer(first, reply["translatedText"], time.perf_counter() - start))
        connection.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return answers


async def served_version(port: int) -> str:
    connection = Connection(*await asyncio.open_connection("127.0.0.1", port))
    health = await connection.call("GET /health", {})
    connection.close()
    return health["models"][0]["version"]


def unexpected_lines(answers: list[Answer], *references: list[str]) -> int:
    """How many translations are not what one of the models gives for their line in bulk."""
    numbered = [entry for answer in answers for entry in enumerate(answer.translations, answer.first_line)]
    return len([text for number, text in numbered if all(text != bulk[number] for bulk in references)])


def point(link: Path, folder: Path) -> None:
    link.with_suffix(".new").symlink_to(folder.resolve())
    os.replace(link.with_suffix(".new"), link)


def retouched_copy(folder: Path, copy: Path) -> Path:
    """The same model under another version."""
    shutil.copytree(folder, copy, copy_function=shutil.copyfile)
    with (copy / "config.json").open("a") as config:
        config.write("\n")
    return copy


def measure(folder: Path, next_folder: Path, lines: list[str], link: Path) -> Iterator[tuple[str, Any]]:
    translator = Translator.load(folder)
    languages = translator.config.languages
    translator.translate(lines[:WARM_UP_LINES])
    start = time.perf_counter()
    bulk = translator.translate(lines)
    bulk_speed = len(lines) / (time.perf_counter() - start)
    yield "bulk", {"lines": len(lines), "lines_per_second": round(bulk_speed, 1)}
    next_bulk = Translator.load(next_folder).translate(lines)

    def summary(answers: list[Answer], seconds: float) -> dict[str, Any]:
        speed = sum(len(answer.translations) for answer in answers) / seconds
        percentiles = statistics.quantiles([answer.seconds for answer in answers], n=100)
        return {
            "lines_per_second": round(speed, 1),
            "share_of_bulk": round(speed / bulk_speed, 2),
            "median_ms": round(1000 * percentiles[49]),
            "p99_ms": round(1000 * percentiles[98]),
            "lines_unlike_bulk": unexpected_lines(answers, bulk, next_bulk),
        }

    point(link, folder)
    with server(link) as port:
        old_version = asyncio.run(served_version(port))
        for per_request in (1, 10):
            start = time.perf_counter()
            answers = asyncio.run(ask_all(port, languages, lines, per_request))
            yield f"{CLIENTS} clients, {per_request} a request", summary(answers, time.perf_counter() - start)

        point(link, next_folder)
        start = time.perf_counter()
        answers = []
        while asyncio.run(served_version(port)) == old_version:
            answers += asyncio.run(ask_all(port, languages, lines, 1))
        yield f"{CLIENTS} clients, 1 a request, through a change", summary(answers, time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--next-model", type=Path, help="the model to change to; by default a copy of the first")
    parser.add_argument("--lines", type=int, default=1500)
    options = parser.parse_args()
    lines = options.text.read_text(encoding="utf-8").splitlines()[: options.lines]
    with tempfile.TemporaryDirectory() as scratch:
        next_folder = options.next_model or retouched_copy(options.model, Path(scratch, "copy"))
        for label, result in measure(options.model, next_folder, lines, Path(scratch, "served")):
            print(label, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
