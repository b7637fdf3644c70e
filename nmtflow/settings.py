"""Checks plain values against the settings dataclasses, which live beside the code that they steer."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, get_args, get_type_hints
from urllib.parse import urlsplit

from annotated_types import Ge, Gt, Lt

from nmtflow.errors import NmtflowError

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
Amount = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Lt(1)]

_URL = re.compile(r"\s*[a-z][a-z0-9+.-]*://", re.IGNORECASE)
# An allowlist: any other query parameter may be a credential, whatever its name.
_PUBLIC_QUERY = re.compile(
    r"(download|dl|raw|inline)(=(true|false|0|1))?|(format|output|export)=(csv|tsv|txt|json|xlsx|ods|zip|download)"
    r"|(v|version|sequence)=\d{1,3}(\.\d{1,3})*|isAllowed=y|ref_type=(heads|tags)|ref=(main|master)"
    r"|f=[\w./-]+\.(zip|gz|tgz|tar|xz|bz2|zst|tmx|tsv|txt)",  # OPUS
    re.IGNORECASE,
)


class Settings:
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    @classmethod
    def __get_pydantic_core_schema__(cls, kind: Any, schema_of: Any) -> Any:
        """A section with nothing under it, which YAML reads as null, takes its defaults."""
        return Shorthand(lambda value: {} if value is None else value).__get_pydantic_core_schema__(kind, schema_of)

    def unshaping(self) -> set[str]:
        """The names of the settings here that do not shape a trained model."""
        return set()


@dataclass(frozen=True)
class Shorthand:
    """In `Annotated`: spells out a short form before it is checked. Only checking pays for importing pydantic."""

    expand: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, kind: Any, schema_of: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self.expand, schema_of(kind))


Texts = Annotated[list[str], Shorthand(lambda value: [value] if isinstance(value, str) else value or [])]


def check_file_names(*names: str) -> None:
    for name in names:
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"{name!r} becomes part of a file name: use letters, digits, - and _")


def refuse_secrets(value: Any) -> None:
    """Settings are copied into dvc.lock, commits and MLflow."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            refuse_secrets(item)
    elif isinstance(value, str) and _URL.match(value):
        url = urlsplit(value.strip())
        parameters = filter(None, [*url.query.split("&"), *url.path.split(";")[1:], url.fragment])
        if "@" in url.netloc or not all(map(_PUBLIC_QUERY.fullmatch, parameters)):
            raise ValueError(
                f"the URL on {url.hostname} has a password, or a query parameter that may be a credential, and would "
                "be recorded in dvc.lock and git: keep a password in ~/.netrc, or download the file and name its path"
            )


def parse[S](kind: type[S], values: Any, origin: str = "settings") -> S:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        faults = error.errors()
        fault = next((f for f in faults if f["type"] == "unexpected_keyword_argument"), faults[0])
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "unexpected_keyword_argument":
            raise NmtflowError(f"{origin}: unknown setting {name}; {_hint(kind, fault['loc'])}") from None
        may_hold_secret = isinstance(fault["input"], dict) or "://" in str(fault["input"])
        found = "" if may_hold_secret else f", not {fault['input']!r}"
        if fault["input"] in ("None", "none"):
            found += " (write null for no value)"
        cause = fault["msg"].removeprefix("Value error, ")
        raise NmtflowError(f"{origin}: {name + ': ' if name else ''}{cause}{found}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    nearest = get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(choices)}"


def nested_settings(hint: Any) -> Any:
    """The dataclass inside a type such as `list[Source]`, if any."""
    return hint if is_dataclass(hint) else next(filter(None, map(nested_settings, get_args(hint))), None)


def _hint(top: Any, location: tuple[int | str, ...]) -> str:
    """The sections that have a setting of this very name, or else the nearest name where it stands."""
    kind, key = top, str(location[-1])
    for part in location[:-1]:
        kind = nested_settings(get_type_hints(kind).get(str(part))) or kind
    known = [field.name for field in fields(kind)]
    sections = {name: hint for name, hint in get_type_hints(top).items() if is_dataclass(hint)}
    homes = [f"{name}.{key}" for name, section in sections.items() if key in get_type_hints(section)]
    return f"did you mean {' or '.join(homes)}?" if homes else suggest(key, known)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_mappings = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_mappings else value
    return result


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        flat.update(flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value})
    return flat


def load_yaml(text: str | bytes, origin: str) -> Any:
    """YAML 1.2, as DVC reads it: `1e-5` is a number and `no` is Norwegian."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise NmtflowError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def setting_value(key: str, text: str) -> Any:
    is_single_mark = len(text) == 1 and not text.isalnum()  # a separator such as `|` means itself
    return text if is_single_mark else load_yaml(text, key)


def assign(
    values: dict[str, Any], assignments: Iterable[str], adapt: Callable[[str, Any], Any] = lambda _, value: value
) -> dict[str, Any]:
    """Apply `KEY=VALUE` texts in place. A number in a key picks from a list: `corpus.train.0.weight=2`."""
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise NmtflowError(f"--set takes KEY=VALUE, not {assignment!r}")
        *parents, last = key.split(".")
        place: Any = values
        try:
            for part in parents:
                place = place[int(part)] if isinstance(place, list) else place.setdefault(part, {})
            place[int(last) if isinstance(place, list) else last] = adapt(key, setting_value(key, text))
        except AttributeError, IndexError, TypeError, ValueError:
            raise NmtflowError(f"--set {key}: there is no such setting") from None
    return values
