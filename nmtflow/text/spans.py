"""Spans are the parts of a line that must come through translation as they are.

While a line is worked on, each span is hidden behind a key: one code point from a plane that Unicode leaves
unassigned. Each role has its own plane, so a pattern can ask for, say, any closing tag.
"""

import re
from dataclasses import dataclass
from enum import Enum

from nmtflow.errors import NmtflowError

MOST_SPANS = 65_000  # in one line; a plane holds no more keys
_PLANE = 0x10000


class Role(Enum):
    """How a span behaves in its sentence. The value is the plane of its keys."""

    WORD = 4  # stands where a noun could: an address, a placeholder, a term
    NUMBER = 5
    OPEN = 6  # an opening tag
    CLOSE = 7
    SYMBOL = 8  # stands beside the words: an emoji, a line break
    FRAME = 9  # stands between sentences: a list mark, a paragraph's tag


# Tags and symbols leave the sentence around them as it would be without them.
ASIDES = (Role.OPEN, Role.CLOSE, Role.SYMBOL)


def keys_of(*roles: Role) -> str:
    """For use in a character class."""
    return "".join(f"{chr(role.value * _PLANE)}-{chr((role.value + 1) * _PLANE - 1)}" for role in roles)


ANY_KEY = keys_of(*Role)
KEY = re.compile(f"[{ANY_KEY}]")
_ROLE_OF_PLANE = {role.value: role for role in Role}


def role_of(key: str) -> Role:
    return _ROLE_OF_PLANE[ord(key) // _PLANE]


@dataclass(frozen=True)
class Span:
    role: Role
    text: str
    translation: str | None = None  # if it is not the text itself
    name: str = ""  # the same for an opening tag and its closing one
    in_order: bool = False  # an unnumbered placeholder cannot pass another
    # A model may well get a number or a term right, and more fluently, so it first gets to see those that have a
    # pattern: the ways in which it may write them.
    pattern: str | None = None
    required: bool = True  # a short number may be spelt out

    @property
    def output(self) -> str:
        return self.text if self.translation is None else self.translation


class Spans(dict[str, Span]):
    """The spans of one line, by key."""

    def hide(self, span: Span) -> str:
        if len(self) >= MOST_SPANS:
            raise NmtflowError(f"a line has more than {MOST_SPANS:,} tags, numbers and the like: break it into lines")
        key = chr(span.role.value * _PLANE + len(self))
        self[key] = span
        return key

    def reveal(self, text: str) -> str:
        """Puts back the source's own text."""
        return KEY.sub(lambda key: self[key[0]].text, text) if self else text
