"""nmtflow's stages as a `dvc.yaml` lists them, read without DVC, which takes a second to import."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmtflow.layout import GRAPH
from nmtflow.project.params import Params
from nmtflow.settings import load_yaml

# A link to the checkout's dvc.yaml, under a name that DVC does not take for a second pipeline.
PACKAGED_GRAPH = Path(__file__).with_name("graph.yaml")
FIRST_STAGE = "configure"
_COMMAND = re.compile(r"\bnmtflow stage (\w+(?:@(?:\$\{key\}|[\w-]+))?)")
_VARIABLE = re.compile(r"\$\{(key|item\.\w+)\}")


@dataclass
class Stage:
    name: str  # as `nmtflow stage` takes it: `clean`, or `lm@text`
    dependencies: list[Path]
    outputs: list[Path]

    def reads_from(self, other: Stage) -> bool:
        return any(path.is_relative_to(output) for path in self.dependencies for output in other.outputs)


def load_graph(path: Path = GRAPH) -> dict[str, Any]:
    return load_yaml(path.read_bytes(), str(path)) or {}


def own_stages(graph: dict[str, Any], params: Params) -> list[Stage]:
    """Those that run `nmtflow stage`, with each `foreach` spelt out. The user's own stages are DVC's business."""
    return [stage for definition in graph.get("stages", {}).values() for stage in _spelt_out(definition, params)]


def upstream(stage: Stage, stages: list[Stage]) -> list[Stage]:
    """The stages whose results reach this one, directly or not."""
    found = [stage]
    for later in found:
        found += [other for other in stages if other not in found and later.reads_from(other)]
    return found[1:]


def path_of(item: str | dict[str, Any]) -> str:
    """An output is a path, or a mapping from one to its options."""
    return item if isinstance(item, str) else next(iter(item))


def _spelt_out(definition: dict[str, Any], params: Params) -> Iterator[Stage]:
    body = definition.get("do", definition)
    command = _COMMAND.search(str(body.get("cmd", "")))
    if not command:
        return
    section = str(definition.get("foreach", "")).strip("${}")
    entries = getattr(params, section, {}) if section else {"": None}
    outputs = [*body.get("outs", []), *body.get("metrics", []), *body.get("plots", [])]
    for key, entry in entries.items():
        yield Stage(
            _filled(command[1], key, entry),
            [Path(_filled(path, key, entry)) for path in body.get("deps", [])],
            [Path(_filled(path_of(output), key, entry)) for output in outputs],
        )


def _filled(template: str, key: str, entry: Any) -> str:
    def value(variable: re.Match[str]) -> str:
        return key if variable[1] == "key" else str(getattr(entry, variable[1].removeprefix("item."), ""))

    return _VARIABLE.sub(value, template)
