"""Options and streams that several commands share."""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nmtflow.project.awaited import NOTICE, is_awaited

Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]
InputFile = Annotated[Path | None, Argument(metavar="[FILE]", help="Read this instead of standard input.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Temperature = Annotated[float, Option(help="When sampling, lower is safer and higher is wilder.")]
TopK = Annotated[int | None, Option(help="Sample among this many likeliest tokens.")]
TopP = Annotated[float, Option(help="Sample among the likeliest tokens that hold this much probability.")]


def enter_current_project() -> None:
    """For the commands that need the project's graph and records to be this version's."""
    from nmtflow.project.paths import enter_project
    from nmtflow.project.releases import require_upgraded
    from nmtflow.stages.adoption import adopt_old_results

    enter_project()
    require_upgraded()
    adopt_old_results()


def model_folder(name: str | None, default: Path) -> Path:
    """A folder as typed, a registered or pretrained model, or the default in the project around the working folder."""
    if name is None:
        here = Path.cwd()
        project = next((place for place in (here, *here.parents) if (place / default).exists()), Path())
        if is_awaited(default, project):
            _say_once(NOTICE)
        return project / default
    if name.startswith("hf:"):
        from nmtflow.project.pretrained import pretrained_folder

        return pretrained_folder(name)
    if not name.startswith("models:"):
        return Path(name)
    import os
    from contextlib import chdir

    from nmtflow.project.paths import enter_project
    from nmtflow.tracking.registry import fetch_model

    with chdir("."):
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            enter_project()
        return fetch_model(name)


@cache
def _say_once(notice: str) -> None:
    print(notice, file=sys.stderr)


def input_blocks(file: Path | None = None) -> Iterator[list[str]]:
    """The lines of a file or, as they arrive, of standard input; on a terminal, after a prompt."""
    from nmtflow.corpus.lines import read_blocks

    def prompt() -> None:
        if not file and sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)

    prompt()
    for lines in read_blocks(file or sys.stdin.buffer):  # type: ignore[arg-type]
        for start in range(0, len(lines), 2048):
            yield [line.decode() for line in lines[start : start + 2048]]
            sys.stdout.flush()
        prompt()


def print_json(value: Any) -> None:
    import json

    print(json.dumps(value, indent=2, ensure_ascii=False))
