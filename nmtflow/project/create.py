"""Makes a project, and switches its preset."""

import itertools
import logging
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from nmtflow.corpus.lines import existing
from nmtflow.corpus.settings import Archive
from nmtflow.errors import NmtflowError
from nmtflow.files import replacing
from nmtflow.layout import CLEAN, PARAMS, RAW
from nmtflow.pretrained.settings import is_hub_name
from nmtflow.project.graph import PACKAGED_GRAPH, load_graph, own_stages
from nmtflow.project.outputs import files_at, in_the_way
from nmtflow.project.params import LANGUAGE_MODEL_PRESETS, Params, preset_names, preset_values, render
from nmtflow.project.pretrained import pinned
from nmtflow.project.releases import Release
from nmtflow.recipes.settings import with_auto_settings
from nmtflow.settings import assign, merged, parse

IGNORED = ("/.nmtflow/", "/data/", "/models/", "/reports/", "/dvc_plots/", "/params.*.yaml")
# With `copy` or `reflink` even as a fallback, DVC keeps each new output twice.
DVC_CONFIG = """\
[core]
    analytics = false
    check_update = false
[cache]
    type = hardlink
"""
_NO_PATH = re.compile(r"(https?|models|hf|generated):|word2vec$", re.IGNORECASE)
_ALREADY_ANCHORED = ("~", f"{RAW}/", f"{CLEAN}/")  # the last two are the pipeline's own
_PATH_SETTING = re.compile(
    r"(corpus\.(train|dev|test|more_tests\.[^.]+)|glossary)(\.\d+)?(\.path)?"
    r"|corpus\.archives\.\d+\.url|language_models\.[^.]+\.(train|dev|test)|train\.(start_from|seed_embeddings)"
    r"|(distillation|back_translation)\.(model|text(\.\d+)?)"
)
log = logging.getLogger(__name__)


def create_project(
    folder: Path,
    preset: str | None = None,
    languages: tuple[str, str] | None = None,
    texts: dict[str, list[str]] | None = None,
    assignments: Sequence[str] = (),
    minutes: float | None = None,
) -> None:
    """`texts` maps train, dev and test to paths as typed, from the working folder."""
    from nmtflow.corpus.preview import preview  # it needs NumPy, which other commands do without

    folder = folder.resolve()
    if taken := [name for name in (str(PARAMS), "dvc.yaml") if (folder / name).exists()]:
        raise NmtflowError(f"{folder} already has a {taken[0]}: name another folder, or use `nmtflow preset`")
    paths = {split: [_anchored(path, folder) for path in own] for split, own in (texts or {}).items() if own}
    assigned = partial(assign, assignments=assignments, adapt=partial(_with_anchored_paths, folder=folder))
    values = _values(preset, languages, paths)
    if minutes and preset in (*LANGUAGE_MODEL_PRESETS, "probes", "tutorial"):
        raise NmtflowError(f"--minutes chooses a Transformer's recipe; with the preset {preset}, set max_minutes")
    if minutes or ("train" in paths and not preset):
        values = with_auto_settings(values, minutes)
    values = assigned(values)
    params = parse(Params, values)
    for stage in own_stages(load_graph(PACKAGED_GRAPH), params):
        for output in stage.outputs:
            if files := files_at(folder / output):
                raise in_the_way(files[0], output)
    preview(params.corpus, params.clean, folder)
    whole_files = [path for own in paths.values() for path in own if preset in LANGUAGE_MODEL_PRESETS]
    for path in whole_files:
        if not Archive(url=path).is_remote and not existing(folder / Path(path).expanduser()):
            raise NmtflowError(f"no such file: {folder / path}")
    _pin_pretrained(values, params, folder)
    values = merged(values, _parents_sizes(params.train.start_from, folder))
    if params.recipe.chooses and "gflops" not in values.get("recipe", {}):
        from nmtflow.recipes.machine import measure_machine

        values = merged(values, {"recipe": measure_machine(params.train)})

    folder.mkdir(parents=True, exist_ok=True)
    (folder / PARAMS).write_text(render(values), encoding="utf-8")
    (folder / "dvc.yaml").write_bytes(PACKAGED_GRAPH.read_bytes())
    with (folder / ".gitignore").open("a") as ignore:
        if ignore.tell():
            ignore.write("\n")
        ignore.write("\n".join(IGNORED) + "\n")
    _run(folder, "git", "init", "--quiet")
    if not (folder / ".dvc").exists():
        _run(folder, sys.executable, "-m", "dvc", "init", "--quiet")
        (folder / ".dvc/config").write_text(DVC_CONFIG)
    Release.installed().save(folder)
    own_files = [
        name for name in (str(PARAMS), "dvc.yaml", ".gitignore", ".dvc", ".dvcignore") if (folder / name).exists()
    ]
    _run(folder, "git", "add", *own_files)
    _run(folder, "git", "commit", "--quiet", "-m", "Start an nmtflow project", *own_files)  # experiments need a commit


def switch_preset(name: str) -> None:
    text, current = render(preset_values(name)).encode(), PARAMS.read_bytes()
    if current != text and all(current != render(preset_values(other)).encode() for other in preset_names()):
        copy = next(path for n in itertools.count(1) if not (path := Path(f"params.{n}.yaml")).exists())
        copy.write_bytes(current)
        log.info("Your edited settings are kept in %s", copy)
    with replacing(PARAMS) as draft:
        draft.write_bytes(text)


def git_identity(folder: Path) -> dict[str, str]:
    """Environment that lets git commit for a user who has not told it their name."""
    if subprocess.run(["git", "config", "user.email"], cwd=folder, capture_output=True).returncode == 0:
        return {}
    identity = {"NAME": "nmtflow", "EMAIL": "nmtflow@localhost"}
    return {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}


def _pin_pretrained(values: dict[str, Any], params: Params, folder: Path) -> None:
    source, target = params.corpus.languages
    for section, key, languages in (
        ("train", "start_from", (source, target)),
        ("distillation", "model", (source, target)),
        ("back_translation", "model", (target, source)),
    ):
        if is_hub_name(name := getattr(getattr(params, section), key)):
            values[section][key] = pinned(name, languages, folder)


def _parents_sizes(start_from: str | None, folder: Path) -> dict[str, Any]:
    """They hold whatever the settings say, so the settings should say them."""
    parent = folder / Path(start_from or "").expanduser()
    if not start_from or not (parent / "config.json").is_file():
        return {}
    from nmtflow.hardware import pick_device
    from nmtflow.models.store import TranslatorConfig, load_model

    config, vocabulary, _ = load_model(parent, TranslatorConfig, pick_device("cpu"))
    return {} if config.pretrained else {"model": asdict(config.model), "vocab": {"size": len(vocabulary.target)}}


def _values(preset: str | None, languages: tuple[str, str] | None, paths: dict[str, list[str]]) -> dict[str, Any]:
    if preset in LANGUAGE_MODEL_PRESETS:
        if paths and sorted(map(len, paths.values())) != [1, 1, 1]:
            raise NmtflowError("a language model takes one file each for --train, --dev and --test")
        entry = {split: own[0] for split, own in paths.items()}
        return merged(preset_values(preset), {"language_models": {"text": entry}})
    if "train" not in paths:
        if paths or languages:
            raise NmtflowError("--langs, --dev and --test describe your own corpus: give --train too")
        return preset_values(preset or "phrasebook")
    corpus = {split: [{"path": path} for path in own] for split, own in paths.items()}
    recipe = preset_values(preset) if preset else {}
    return recipe | {"corpus": corpus | {"languages": languages or ("en", "fr")}}


def _anchored(path: str, folder: Path) -> str:
    """Relative if inside the project, which can then move; otherwise absolute."""
    if _NO_PATH.match(path):
        return path
    sides = [path] if Path(path).exists() or path.count(",") != 1 else path.split(",")
    places = [Path(os.path.abspath(os.path.expanduser(side.strip()))) for side in sides]
    return ",".join(str(place.relative_to(folder) if place.is_relative_to(folder) else place) for place in places)


def _with_anchored_paths(name: str, value: Any, folder: Path) -> Any:
    """The value of a `--set`, whose paths start from the working folder like those of `--train`."""
    if isinstance(value, dict):
        return {key: _with_anchored_paths(f"{name}.{key}", item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_anchored_paths(f"{name}.{number}", item, folder) for number, item in enumerate(value)]
    if isinstance(value, str) and _PATH_SETTING.fullmatch(name) and not value.startswith(_ALREADY_ANCHORED):
        return _anchored(value, folder)
    return value


def _run(folder: Path, *command: str) -> None:
    result = subprocess.run(command, cwd=folder, env=git_identity(folder) | os.environ, capture_output=True, text=True)
    if result.returncode:
        raise NmtflowError(f"`{' '.join(command)}` failed: {' '.join(result.stderr.split())}")
