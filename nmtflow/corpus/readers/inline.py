"""The text of a TMX or XLIFF segment, for training. Each inline code becomes a space, nothing or a mark."""

import html
import re
from collections.abc import Mapping
from typing import NamedTuple

from nmtflow.corpus.readers.markup import MAX_DEPTH, Element, attribute, name_of

WRAPPERS = ("g", "pc", "hi", "mrk")  # these hold text; all other codes hold the original document's markup
OPENERS, CLOSERS = ("bpt", "bx", "sc"), ("ept", "ex", "ec")
_FORMATTING_CODES = (*OPENERS, *CLOSERS, "it", "ut", "sm", "em")
_BREAK_KIND = re.compile(r"(?:x-|xlf:)?(?:lb|pb|cb|br|tab|(?:line|page)?-?break|soft-?return|newline)", re.IGNORECASE)
_BREAK = re.compile(
    r"""</?(?:\w+:)?(?:br|cr|hr|p|li|div|t[dhr]|h[1-6]|tab|line-?break|soft-?break)\b
    | \\(?:line|par|tab|page)\b | ^(?:\\[nrt]|\s)+$ | <mq:ch\ val="(?:\s|&\#x?0*(?:9|10|13|a|d);)""",
    re.IGNORECASE | re.VERBOSE,
)
_FORMATTING = re.compile(
    r"</?(?:[abiu]|em|strong|span|font|su[bp]|cf|bookmark\w*)\b[^<>]*>|\{?\\[a-z][^{}]*\}?|[{}]", re.IGNORECASE
)
_ENTITY = re.compile(r"&#?\w+;")


class TooDeep(Exception):
    pass


class Code(NamedTuple):
    """A code that stands for content, such as a variable or an image."""

    identity: str


def is_deleted(element: Element) -> bool:
    """A tracked deletion, by Trados or memoQ."""
    return element.get("mtype") == "x-sdl-deleted" or attribute(element, "tctype") == "del"


def has_words(element: Element) -> bool:
    """Whether it holds any text besides its codes."""
    return any(isinstance(part, str) and part.strip() for part in _parts(element, {}, 0))


def pair_texts(source: Element, target: Element, originals: Mapping[str, str]) -> tuple[str, str]:
    """`originals` has, by id, the markup of codes that do not hold it themselves.

    A mark is `<x1/>`, numbered alike on both sides.
    """
    numbers: dict[Code, int] = {}

    def spelled(part: str | Code) -> str:
        return part if isinstance(part, str) else f"<x{numbers.setdefault(part, len(numbers) + 1)}/>"

    source_text = "".join(map(spelled, _parts(source, originals, 0)))
    return source_text, "".join(map(spelled, _parts(target, originals, 0)))


def _parts(element: Element, originals: Mapping[str, str], depth: int) -> list[str | Code]:
    if depth > MAX_DEPTH:
        raise TooDeep(f"line {element.sourceline}: inline codes are nested more than {MAX_DEPTH} deep")
    parts: list[str | Code] = [element.text or ""]
    for child in element:
        if name_of(child) not in WRAPPERS:
            parts.append(_meaning(child, originals))
        elif not is_deleted(child):
            parts += _parts(child, originals, depth + 1)
        parts.append(child.tail or "")
    return parts


def _meaning(code: Element, originals: Mapping[str, str]) -> str | Code:
    name = name_of(code)
    if not name:
        return ""
    if name == "cp":  # a character that XML forbids
        return " "
    identity = code.get("x") or code.get("id") or ""
    equivalent = code.get("equiv-text") or code.get("equiv") or ""
    original = code.text or originals.get(code.get("dataRef") or identity) or equivalent
    kind = code.get("ctype") or code.get("subType") or code.get("type") or ""
    if _BREAK_KIND.fullmatch(kind) or _BREAK.search(original):
        return " "
    if _ENTITY.fullmatch(original) and html.unescape(original) != original:
        return html.unescape(original)
    if name in _FORMATTING_CODES or _FORMATTING.fullmatch(original.strip()):
        return ""
    return Code(original or identity)
