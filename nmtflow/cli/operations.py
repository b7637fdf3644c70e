"""Commands that run the pipeline through Prefect and show it in MLflow."""

import sys
from typing import Annotated

from typer import Argument, Option, Typer

from nmtflow.cli.options import enter_current_project
from nmtflow.layout import root
from nmtflow.project.paths import enter_project

app = Typer()
Targets = Annotated[list[str] | None, Argument(metavar="[STAGE]...", help="With what they need. [default: all]")]


@app.command()
def run(stages: Targets = None) -> None:
    """Run the pipeline as a Prefect flow. Then register the model, and promote it if it is better."""
    from nmtflow.pipelines.settled import settled_summary

    enter_current_project()
    if not stages and (summary := settled_summary()):
        print("\n".join(summary), file=sys.stderr)  # where a flow's log goes
        return
    from nmtflow.pipelines.flow import run_once

    run_once(str(root()), stages or [])


@app.command()
def schedule(
    cron: Annotated[str | None, Option(metavar="EXPR", help="Such as '0 2 * * *'.")] = None,
    interval: Annotated[float | None, Option(min=1, metavar="SECONDS")] = None,
    timezone: Annotated[str | None, Option(help="Such as Europe/Paris. [default: this machine's]")] = None,
    work_pool: Annotated[str | None, Option(help="Leave the runs to this pool's workers, and return.")] = None,
    port: Annotated[int, Option(help="For the local Prefect server, if none is configured.")] = 4200,
) -> None:
    """Run the pipeline on a schedule, until stopped."""
    from nmtflow.pipelines.schedule import serve_schedule

    enter_current_project()
    serve_schedule(cron, interval, timezone, work_pool, port)


@app.command()
def rollback(
    to: Annotated[int | None, Option(min=1, metavar="VERSION", help="[default: the champion before]")] = None,
) -> None:
    """Make an earlier model, or any registered one, the champion."""
    from nmtflow.project.params import load_params
    from nmtflow.tracking.promotion import roll_back
    from nmtflow.tracking.registry import registered_name

    enter_project()
    params = load_params()
    print(roll_back(registered_name(params.promotion, params.corpus.languages), to))


@app.command()
def sweep(grid: Annotated[list[str], Argument(metavar="KEY=VALUE,VALUE...")]) -> None:
    """Rank every combination of settings on dev. Each is a DVC experiment."""
    from nmtflow.pipelines.sweep import run_sweep

    enter_current_project()
    print(run_sweep(grid))


@app.command()
def dashboard(
    port: int = 5000,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in, without a password.")] = "127.0.0.1",
) -> None:
    """Open the project's runs in MLflow's UI."""
    from nmtflow.tracking.dashboard import serve_dashboard

    enter_project()
    serve_dashboard(host, port)
