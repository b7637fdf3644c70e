"""Stored JSON records. Each key is stated in its schema, so renaming a field does not change the file."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar

from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, write_json

VERSION_KEY = "format_version"


def stored_as(key: str) -> dict[str, str]:
    """Return the `metadata` of a schema's field. pydantic reads the alias."""
    return {"alias": key}


class Schema:
    """Base of a stored dataclass. Its fields have no defaults, so a missing key is an error like an unknown one."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}
    FORMAT_VERSION: ClassVar[int] = 1

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert `values` of an earlier `version` to the current one. A file without a version has version 0."""
        raise ValueError(f"{VERSION_KEY} is missing or invalid")


def encode_record(value: Any) -> Any:
    if is_dataclass(value):
        return {field.metadata["alias"]: encode_record(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: encode_record(item) for key, item in value.items()}
    return list(map(encode_record, value)) if isinstance(value, list | tuple) else value


def decode_record[Record: Schema](schema: type[Record], values: Any, origin: str | Path) -> Record:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        causes = {"missing": "is missing", "unexpected_keyword_argument": "is unknown"}
        cause = causes.get(first["type"], f"is invalid ({first['msg']})")
        raise NmtflowError(f"{origin} is damaged: the key {'.'.join(map(str, first['loc']))} {cause}") from None


def write_record(path: Path, record: Schema) -> None:
    write_json(path, {VERSION_KEY: record.FORMAT_VERSION} | encode_record(record))


def read_record[Record: Schema](path: Path, schema: type[Record]) -> Record:
    try:
        values = dict(read_json(path))
        version = values.pop(VERSION_KEY, 0)
        if version > schema.FORMAT_VERSION:
            raise NmtflowError(
                f"{path} has format {version}; this nmtflow reads up to {schema.FORMAT_VERSION}: upgrade it"
            )
        if version < schema.FORMAT_VERSION:
            values = schema.migrate(values, version)
    except (TypeError, ValueError) as error:
        raise NmtflowError(f"{path} is damaged: {error}") from None
    return decode_record(schema, values, path)
