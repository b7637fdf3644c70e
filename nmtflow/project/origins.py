"""What a model is made from, in a form that can be compared across versions of nmtflow."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from typing import Any, Self

from nmtflow.schemas import Schema, stored_as


@dataclass
class Origin(Schema):
    """Settings and checksums by their dotted names."""

    values: dict[str, Any] = field(metadata=stored_as("values"))
    at_default: list[str] = field(metadata=stored_as("at_default"))

    @classmethod
    def of(cls, sections: Mapping[str, Any]) -> Self:
        origin = cls({}, [])
        for name, value in sections.items():
            origin._add(name, value, _default_of_section(value))
        return origin

    def differences(self, later: Origin) -> set[str]:
        """A setting that a later version added, or removed, differs only if it is not at its default."""
        added = later.values.keys() - self.values.keys()
        changed = {name for name, value in later.values.items() if self.values.get(name, value) != value}
        removed = self.values.keys() - later.values.keys()  # also by a change that switches a section off
        return changed | added.difference(later.at_default) or removed.difference(self.at_default)

    def _add(self, name: str, value: Any, default: Any) -> None:
        if is_dataclass(value):
            unshaping = value.unshaping()  # type: ignore[union-attr]
            for part in fields(value):
                if part.name not in unshaping:
                    self._add(f"{name}.{part.name}", getattr(value, part.name), _default(part))
            return
        if value == default:
            self.at_default.append(name)
        items = dict(enumerate(value)) if isinstance(value, list) else value
        if isinstance(items, dict) and any(map(is_dataclass, items.values())):
            for key, item in items.items():
                self._add(f"{name}.{key}", item, MISSING)
            value = list(items)
        self.values[name] = json.loads(json.dumps(value))


def _default(part: Field) -> Any:
    return part.default if part.default_factory is MISSING else part.default_factory()


def _default_of_section(value: Any) -> Any:
    """A section that is not a group of settings, such as a list of files, is off when it is empty."""
    return MISSING if value else value
