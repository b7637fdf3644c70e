"""Commands that make a project and say where it stands."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Option, Typer, confirm

from nmtflow.cli.options import Assignments, enter_current_project
from nmtflow.project.paths import enter_project

app = Typer()
PATH_HELP = "A file of both languages, a prefix of two, SRC_FILE,TGT_FILE, a folder, a glob, an archive or a URL."
Texts = Annotated[list[str] | None, Option(metavar="PATH", help=PATH_HELP)]


def _two_codes(codes: tuple[str, str] | None) -> tuple[str, str] | None:
    if codes and codes[1].startswith("-"):
        raise BadParameter("give two codes with a space between them, as in --langs en fr")
    return codes


Languages = Annotated[tuple[str, str] | None, Option(metavar="SRC TGT", help="[default: en fr]", callback=_two_codes)]


@app.command(context_settings={"allow_extra_args": True})
def init(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR")],
    preset: Annotated[str | None, Option(help="Without it: phrasebook, or with --train a chosen recipe.")] = None,
    langs: Languages = None,
    train: Texts = None,
    dev: Texts = None,
    test: Texts = None,
    minutes: Annotated[float | None, Option(min=0.01, help="Choose the recipe for this much training.")] = None,
    assignments: Assignments = None,
) -> None:
    """Make a project, from a preset or your own text."""
    from nmtflow.project.create import create_project
    from nmtflow.project.params import LANGUAGE_MODEL_PRESETS

    if context.args:
        context.fail(f"{context.args[0]} belongs to no option. Join two files as SRC_FILE,TGT_FILE, and quote a glob")
    texts = {"train": train or [], "dev": dev or [], "test": test or []}
    create_project(folder, preset, langs, texts, assignments or [], minutes)
    target = " lm@text" if preset in LANGUAGE_MODEL_PRESETS else " probe" if preset == "probes" else ""
    print(f"Made a project. Next: cd {shlex.quote(str(folder))} && dvc repro{target}")


@app.command()
def preset(name: str) -> None:
    """Switch params.yaml to a preset. An edited one is kept as a copy."""
    from nmtflow.project.create import switch_preset

    enter_current_project()
    switch_preset(name)


@app.command()
def upgrade() -> None:
    """Bring an older project's dvc.yaml and params.yaml up to date, keeping its results and your edits."""
    from nmtflow.pipelines.upgrade import upgrade_project

    enter_project()
    print("\n".join(upgrade_project()))


@app.command()
def status() -> None:
    """Show which stages are fresh, stale or running."""
    from nmtflow.project.status import stage_states
    from nmtflow.stages.snapshots import current_snapshots, requests_in

    enter_current_project()
    snapshots = current_snapshots()
    for stage, condition in stage_states(snapshots, requests_in(snapshots)).items():
        print(f"{stage:20} {condition}")


@app.command()
def retrain(stage: Annotated[str, Argument(help="train, lm@NAME or probe@NAME.")] = "train") -> None:
    """Ask for a fresh model, though its data and settings are the same. The next run trains it."""
    from nmtflow.pipelines.upgrade import ask_for_retraining

    enter_current_project()
    print(ask_for_retraining(stage))


@app.command()
def report() -> None:
    """Print the latest scores and some translations."""
    from nmtflow.project.summary import sample_lines, score_lines

    enter_project()
    print("\n".join([*score_lines(), *sample_lines()]))


@app.command()
def prune(
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
    experiments: Annotated[bool, Option("--experiments", help="Also DVC's experiments, such as trials.")] = False,
    commits: Annotated[bool, Option("--commits", help="Also the cached outputs of earlier commits.")] = False,
) -> None:
    """Free disk. Shows first what would go."""
    from nmtflow.project.params import load_params
    from nmtflow.project.prune import disposables, dispose, nothing_running
    from nmtflow.stages.snapshots import current_snapshots, requests_in

    enter_current_project()
    with nothing_running():
        items = disposables(load_params(), requests_in(current_snapshots()), experiments=experiments, commits=commits)
        for item in items:
            print(f"{item.size / 1e6:10,.1f} MB  {item.what}")
        if not items:
            print("Nothing to prune.")
        elif yes or (sys.stdin.isatty() and confirm("Delete all this?")):
            dispose(items)
            print(f"Freed {sum(item.size for item in items) / 1e6:,.1f} MB.")
        else:
            print("Nothing was deleted; --yes deletes it.")


@app.command(hidden=True)
def stage(name: str) -> None:
    """Run one stage, as dvc.yaml does."""
    from nmtflow.stages.runner import run_stage

    run_stage(name)
