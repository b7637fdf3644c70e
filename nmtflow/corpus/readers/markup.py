"""Streams the units of an XML file, in bounded memory."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from nmtflow.corpus.lines import open_bytes, utf8_chunks
from nmtflow.corpus.records import MAX_RECORD_BYTES
from nmtflow.errors import NmtflowError

Element = Any
# Trados embeds the original document as one text, which is past the parser's usual limit.
PARSER_OPTIONS: dict[str, Any] = {"huge_tree": True, "resolve_entities": "internal", "no_network": True}
MAX_DEPTH = 100
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# XML forbids these characters, but translation tools copy them from Word all the same.
_CONTROL = re.compile(rb"&#(?:x0*([0-8bcef]|1[0-9a-f])|0*([0-8]|1[124-9]|2\d|3[01]));", re.IGNORECASE)
_STAND_INS = {code: b" " for code in range(32) if code not in b"\t\n\r"} | {0x1E: b"-", 0x1F: b""}
_RAW_CONTROLS = bytes.maketrans(bytes(_STAND_INS), b"".join(stand_in or b"\x1f" for stand_in in _STAND_INS.values()))


def name_of(element: Element) -> str:
    """Without its namespace; "" for a comment."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def attribute(element: Element, name: str) -> str:
    """In whichever namespace."""
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), "")


def language_of(element: Element) -> str:
    return str(element.get(_XML_LANG) or element.get("lang", ""))


def root_name(path: Path, encoding: str) -> str:
    return next(name_of(element) for _, element in _events(path, encoding, None) if element is not None)


def stream_units(path: Path, encoding: str, *names: str) -> Iterator[Element]:
    """Each element of these names, whole and under its ancestors. It is forgotten when the next is asked for."""
    open_units = unit_bytes = 0
    for event, element in _events(path, encoding, [f"{{*}}{name}" for name in names]):
        if event == "start":
            open_units += 1
        elif event == "end":
            open_units, unit_bytes = open_units - 1, 0
            yield element
            element.clear()
            while element.getprevious() is not None and element.getparent() is not None:
                del element.getparent()[0]
        elif open_units:
            unit_bytes += int(event)
            if unit_bytes > MAX_RECORD_BYTES:
                raise NmtflowError(f"{path} has a <{names[0]}> of more than {MAX_RECORD_BYTES >> 20} MiB")


def _events(path: Path, encoding: str, tags: list[str] | None) -> Iterator[tuple[Any, Element]]:
    """The parser's events and, after those of each chunk, its size with None."""
    with open_bytes(path) as file:
        if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            encoding = "utf-16"
        recoded = None if encoding == "utf-8" else "utf-8"  # otherwise the file's own declaration holds
        parser = etree.XMLPullParser(("start", "end"), tag=tags, encoding=recoded, **PARSER_OPTIONS)
        try:
            for chunk in _without_controls(utf8_chunks(file, encoding, str(path))):
                parser.feed(chunk)
                yield from parser.read_events()
                yield len(chunk), None
            parser.close()
        except etree.XMLSyntaxError as error:
            raise invalid_xml(path, error) from None
        yield from parser.read_events()


def invalid_xml(path: Path, error: Exception) -> NmtflowError:
    kind = "TMX" if ".tmx" in path.name.lower() else "XML"
    return NmtflowError(f"{path} is not valid {kind}: {' '.join(str(getattr(error, 'msg', error)).split())}")


def _without_controls(chunks: Iterator[bytes]) -> Iterator[bytes]:
    def stand_in(reference: re.Match[bytes]) -> bytes:
        return _STAND_INS[int(reference[1], 16) if reference[1] else int(reference[2])]

    waiting = b""
    for number, chunk in enumerate(chunks):
        data = waiting + (chunk if number else chunk.lstrip())
        cut = data.rfind(b"&", -12)  # a reference may go on in the next chunk
        data, waiting = (data, b"") if cut < 0 else (data[:cut], data[cut:])
        yield _CONTROL.sub(stand_in, data).translate(_RAW_CONTROLS, b"\x1f")
    yield waiting
