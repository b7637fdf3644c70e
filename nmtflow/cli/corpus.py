"""Commands about a project's parallel text."""

import json
from typing import Annotated

from typer import Option, Typer

from nmtflow.errors import NmtflowError
from nmtflow.layout import DROPPED
from nmtflow.project.paths import enter_project

app = Typer()


@app.command()
def dropped(
    reason: Annotated[str | None, Option(help="Only those dropped for this reason, such as misaligned.")] = None,
    file: Annotated[str, Option(help="Only those from files whose path holds this text.")] = "",
    as_json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """List the training pairs that cleaning dropped, with file, line and reason."""
    from nmtflow.corpus.report import read_dropped
    from nmtflow.corpus.rules import REASONS

    if reason and reason not in REASONS[1:]:
        raise NmtflowError(f"--reason takes one of {', '.join(REASONS[1:])}")
    enter_project()
    if not DROPPED.exists():
        raise NmtflowError("the corpus has not been cleaned yet: run `dvc repro clean`")
    for pair in read_dropped(DROPPED):
        if reason not in (None, pair["reason"]) or file not in pair["file"]:
            continue
        if as_json:
            print(json.dumps(pair, ensure_ascii=False))
        else:
            print("{file}:{line}: {reason}\n  {source}\n  {target}".format_map(pair))
