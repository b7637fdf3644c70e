"""A pretrained model as the command line names it: to translate with, or to start a project from."""

from pathlib import Path

from nmtflow.files import read_json
from nmtflow.layout import PARAMS
from nmtflow.pretrained.hub import fetch_pretrained, local_folder
from nmtflow.pretrained.settings import HubName
from nmtflow.settings import load_yaml


def pretrained_folder(name: str) -> Path:
    """Unless its name gives languages, it translates those of the project that holds the working folder."""
    return fetch_pretrained(name, _project_languages())


def pinned(name: str, languages: tuple[str, str], project: Path) -> str:
    """The name as a new project records it: with the hub's commit, or with a path that holds from the project."""
    typed = HubName.parse(name)
    config = read_json(fetch_pretrained(name, languages) / "config.json")
    folder = local_folder(typed, Path())
    if folder is None:
        return str(typed._replace(revision=config["pretrained"]["revision"]))
    return str(typed._replace(place=str(folder.relative_to(project) if folder.is_relative_to(project) else folder)))


def _project_languages() -> tuple[str, str] | None:
    here = Path.cwd()
    params = next((place / PARAMS for place in (here, *here.parents) if (place / PARAMS).is_file()), None)
    match params and load_yaml(params.read_bytes(), str(params)):
        case {"corpus": {"languages": [str(source), str(target)]}}:
            return source, target
    return None
