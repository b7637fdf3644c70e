"""Brings `dvc.yaml` and `params.yaml` up to date in place, with the user's stages, edits and comments."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from nmtflow.errors import NmtflowError
from nmtflow.files import replacing
from nmtflow.layout import GRAPH, PARAMS
from nmtflow.project.graph import path_of
from nmtflow.project.params import Params, load_params
from nmtflow.project.releases import ANY_ENTRY, Release
from nmtflow.settings import flattened, load_yaml

_PATH_LISTS = ("deps", "outs", "metrics", "plots")
_ENTRY = re.compile(r"^(language_models|probes)\.[^.]+\.")


class _SpeltNull(RoundTripRepresenter):
    """Writes `null`, as `nmtflow init` does, where ruamel would leave a blank."""


_SpeltNull.add_representer(type(None), SafeRepresenter.represent_none)


def upgraded_graph(before: Release, now: Release) -> str:
    """A merge in which the user's side wins wherever both changed the same thing."""
    text = GRAPH.read_text(encoding="utf-8")
    if text in (before.graph, now.graph):
        return now.graph
    if before.graph == now.graph:
        return text
    old, new = load_yaml(before.graph, str(GRAPH)), load_yaml(now.graph, str(GRAPH))
    own = load_yaml(text, str(GRAPH))["stages"]
    for name in new["stages"].keys() - old["stages"].keys():
        if name in own and own[name].get("cmd") != new["stages"][name].get("cmd"):
            raise NmtflowError(f"nmtflow now has a stage called {name}: give yours in dvc.yaml another name")
    _leave_out_what_needs(old["stages"].keys() - own.keys(), old["stages"], new["stages"])
    yaml = _round_trip(RoundTripRepresenter)
    yaml.indent(mapping=2, sequence=4, offset=2)
    graph = yaml.load(text)
    _merge(graph, old, new)
    return _dumped(yaml, graph)


def upgraded_params(before: Release) -> str:
    """Spells out the settings that are missing. One that the user left to its default keeps the default of before."""
    text = PARAMS.read_text(encoding="utf-8")
    yaml = _round_trip()
    values = yaml.load(text)
    added = list(_fill(values, load_params().as_written(), "", before))
    return _dumped(yaml, values) if added else text


def outdated_defaults(params: Params, before: Release, now: Release) -> dict[str, Any]:
    """Today's defaults of the settings that the project has at their defaults of before."""
    outdated = {}
    for name, value in flattened(params.as_written()).items():
        general = _general_name(name)
        if general in before.defaults and value == before.defaults[general] != now.defaults.get(general, value):
            outdated[name] = now.defaults[general]
    return outdated


def set_in_params(path: list[str], value: Any) -> None:
    yaml = _round_trip()
    values = place = yaml.load(PARAMS.read_text(encoding="utf-8"))
    for key in path[:-1]:
        place[key] = place.get(key) or {}
        place = place[key]
    place[path[-1]] = value
    rewrite(PARAMS, _dumped(yaml, values))


def rewrite(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _round_trip(representer: type[RoundTripRepresenter] = _SpeltNull) -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.Representer = representer
    return yaml


def _dumped(yaml: YAML, values: Any) -> str:
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


def _general_name(name: str) -> str:
    return _ENTRY.sub(rf"\1.{ANY_ENTRY}.", name)


def _fill(values: Any, complete: dict[str, Any], prefix: str, before: Release) -> Iterator[str]:
    for key, value in complete.items():
        name = prefix + key
        if isinstance(value, dict) and value and values.get(key) is None:
            values[key] = {}
        if key not in values:
            values[key] = before.defaults.get(_general_name(name), value)
            yield name
        elif isinstance(value, dict) and isinstance(values[key], dict):
            yield from _fill(values[key], value, f"{name}.", before)


def _leave_out_what_needs(deleted: set[str], old: dict[str, Any], new: dict[str, Any]) -> None:
    """A new stage cannot run if the user has deleted one that it reads from."""
    gone = {path_of(item) for name in deleted for kind in ("outs", "metrics") for item in old[name].get(kind, [])}
    for name in new.keys() - old.keys():
        if gone.intersection(new[name].get("deps", [])):
            del new[name]


def _merge(own: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    for key in old.keys() - new.keys():
        if own.get(key) == old[key]:
            del own[key]
    for key, value in new.items():
        if key in old and old[key] == value:
            continue
        if key not in own:
            if key not in old:
                own[key] = value
        elif isinstance(own[key], dict) and isinstance(value, dict):
            _merge(own[key], old.get(key, {}), value)
        elif key in _PATH_LISTS:
            _merge_paths(own[key], old.get(key, []), value)
        elif own[key] == old.get(key):
            own[key] = value


def _merge_paths(own: list[Any], old: list[Any], new: list[Any]) -> None:
    """In place, because the comments are attached to the list."""
    paths = _options_by_path(own)
    _merge(paths, _options_by_path(old), _options_by_path(new))
    for number in reversed(range(len(own))):
        if path_of(own[number]) not in paths:
            del own[number]
    for number, (path, options) in enumerate(paths.items()):
        item = {path: options} if options else path
        if number == len(own):
            own.append(item)
        elif own[number] != item:
            own[number] = item


def _options_by_path(items: list[Any]) -> dict[str, Any]:
    return {path_of(item): {} if isinstance(item, str) else item[path_of(item)] for item in items}
