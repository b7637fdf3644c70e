"""LibreTranslate's parameters, which clients send as JSON, as a form or in the address."""

from collections.abc import AsyncGenerator, Iterable
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json
from starlette.formparsers import MultiPartException, MultiPartParser

from nmtflow.errors import NmtflowError
from nmtflow.serving.limits import MAX_ALTERNATIVES, MAX_BODY_BYTES, MAX_TEXTS, check_size

LanguageCode = Annotated[str, Field(max_length=35)]
_MAX_FIELDS = 2 * MAX_TEXTS


class DetectRequest(BaseModel):
    q: str | Annotated[list[str], Field(fail_fast=True)]

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class TranslateRequest(DetectRequest):
    source: LanguageCode
    target: LanguageCode
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] = 0


def validated[Asked: DetectRequest](kind: type[Asked], parameters: dict[str, Any]) -> Asked:
    # Clients send null or "" for what they leave unset.
    given = {name: value for name, value in parameters.items() if value not in (None, "") or name == "q"}
    try:
        asked = kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = fault["loc"][0]
        if fault["type"] == "missing":
            raise NmtflowError(f"missing {name} parameter") from None
        if name == "q":
            raise NmtflowError("q must be a text or a list of texts") from None
        raise NmtflowError(f"{name}: {fault['msg']}") from None
    check_size(asked.texts)
    return asked


async def read_parameters(request: Request) -> dict[str, Any]:
    body = await _read_body(request)
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        in_address = _read_form(request.scope["query_string"])
        if media_type.endswith("json"):
            return in_address | _read_json(body)
        if media_type == "multipart/form-data":
            return in_address | await _read_multipart(request, body)
        return in_address | _read_form(body)
    except (ValueError, MultiPartException) as fault:
        raise NmtflowError(f"the request is not valid JSON or form data in UTF-8: {fault}") from None


async def _read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the request is larger than {MAX_BODY_BYTES:,} bytes: send it in parts")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


def _read_json(body: bytes) -> dict[str, Any]:
    parameters = from_json(body.decode("utf-8-sig"))
    if not isinstance(parameters, dict):
        raise ValueError("expected an object")
    return parameters


def _read_form(encoded: bytes) -> dict[str, Any]:
    # Starlette's own reader takes unescaped UTF-8, as `curl -d q=é` sends it, for Latin-1.
    fields = parse_qsl(encoded.decode("utf-8-sig"), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS)
    return _collected(fields)


async def _read_multipart(request: Request, body: bytes) -> dict[str, Any]:
    async def chunks() -> AsyncGenerator[bytes]:
        yield body

    parser = MultiPartParser(request.headers, chunks(), max_files=0, max_fields=_MAX_FIELDS, max_part_size=len(body))
    form = await parser.parse()
    return _collected(form.multi_items())


def _collected(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A form's fields, in which a repeated `q` is a list."""
    fields = list(fields)
    texts = [value for name, value in fields if name == "q"]
    parameters = dict(fields)
    if len(texts) > 1:
        parameters["q"] = texts
    return parameters
